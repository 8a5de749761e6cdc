//! Compares a result with its reference. Every element must be finite, and a sample of them must be right.

use half::{bf16, f16};
use vonnx_ir::{DType, HostTensor};

use crate::model::{Known, noise};

/// The reference takes up to a millisecond for each.
const SAMPLES: usize = 200;

pub struct Samples {
    shape: Vec<usize>,
    expected: Vec<(usize, f64)>,
}

impl Samples {
    /// Both corners, where tiles are cut, and random places between them.
    pub fn of(result: &Known) -> Samples {
        let places = (2..SAMPLES).map(|sample| (noise(0, sample) >> 24) as usize % result.count());
        let expected = [0, result.count() - 1].into_iter().chain(places).map(|at| (at, result.at(at))).collect();
        Samples { shape: result.shape.clone(), expected }
    }

    /// The largest error, over the sum of that element's size and the typical size.
    pub fn compare(&self, result: &HostTensor) -> Result<f64, String> {
        if result.shape() != self.shape {
            return Err(format!("the result's shape is {:?}, not {:?}", result.shape(), self.shape));
        }
        // Operands and results are rounded a few times each.
        let (limit, decode): (f64, fn(u64) -> f64) = match result.dtype() {
            DType::F16 => (5e-3, |bits| f16::from_bits(bits as u16).into()),
            DType::BF16 => (3e-2, |bits| bf16::from_bits(bits as u16).into()),
            DType::I32 | DType::I64 => (0.0, |bits| bits as f64),
            _ => (5e-5, |bits| f32::from_bits(bits as u32).into()),
        };
        let actual = |at: usize| result.bits_at(at).map_or(f64::NAN, decode);
        if let Some(at) = (0..result.count()).find(|at| !actual(*at).is_finite()) {
            return Err(format!("element {at} of {:?} is {}", self.shape, actual(at)));
        }
        let typical = (self.expected.iter().map(|(_, value)| value * value).sum::<f64>() / SAMPLES as f64).sqrt();
        self.expected.iter().try_fold(0f64, |largest, &(at, value)| {
            let error = (actual(at) - value).abs() / (value.abs() + typical);
            match error <= limit {
                true => Ok(largest.max(error)),
                false => Err(format!("element {at} of {:?} is {:.6}, not {value:.6}", self.shape, actual(at))),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Model;

    #[test]
    fn a_wrong_corner_a_wrong_stripe_and_one_nan_are_each_noticed() {
        let known = Model::new(DType::F32).weight(&[64, 64], 1.0);
        let compare = |spoil: fn(usize) -> f64| {
            let bytes: Vec<u8> = (0..4096).flat_map(|at| ((known.at(at) + spoil(at)) as f32).to_le_bytes()).collect();
            Samples::of(&known).compare(&HostTensor::new(DType::F32, vec![64, 64], bytes.into()).unwrap())
        };
        assert_eq!(compare(|_| 0.0), Ok(0.0));
        assert!(compare(|at| if at == 4095 { 1e-3 } else { 0.0 }).unwrap_err().starts_with("element 4095"));
        assert!(compare(|at| if at % 16 == 5 { 1e-3 } else { 0.0 }).is_err());
        assert_eq!(compare(|at| if at == 77 { f64::NAN } else { 0.0 }).unwrap_err(), "element 77 of [64, 64] is NaN");
    }
}
