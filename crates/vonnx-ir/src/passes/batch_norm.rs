//! A BatchNormalization with constant parameters gets its scale over its deviation, which took a kernel in each run.

use super::links::{Links, int};
use super::{Change, Pass};
use crate::miss::{Match, Mismatch};
use crate::{DType, HostTensor};

pub(super) const PASS: Pass = Pass { name: "factors of a batch norm", anchors: &["BatchNormalization"], find };

fn find(links: &Links, index: usize) -> Match<Change> {
    let norm = &links.graph.nodes[index];
    let infers = int(norm, "training_mode", 0) == 0 && int(norm, "spatial", 1) == 1 && norm.outputs.len() == 1;
    let is_single = norm.input_id(0).is_some_and(|id| links.graph.value(id).dtype != Some(DType::F64));
    let vector = |at: usize| floats(links.constant(norm.input_id(at)).filter(|_| infers && is_single)?);
    let (Some(scales), Some(variances), Ok(epsilon)) = (vector(1), vector(4), norm.float("epsilon", 1e-5)) else {
        return Err(Mismatch::Unrelated);
    };
    if scales.len() != variances.len() {
        return Err(Mismatch::Unrelated);
    }
    let factor = |(scale, variance): (&f32, f32)| scale / (variance + epsilon as f32).sqrt();
    let factors = Vec::from_iter(scales.iter().zip(variances).map(factor));
    Ok(Box::new(move |graph, _| {
        let factors = graph.add_vector(DType::F32, &factors, 0);
        let norm = &mut graph.nodes[index];
        (norm.op_type, norm.is_internal, norm.inputs[1]) = ("ShiftAndScale".into(), true, Some(factors));
        norm.inputs.truncate(4);
    }))
}

fn floats(vector: &HostTensor) -> Option<Vec<f32>> {
    (vector.shape().len() == 1 && vector.dtype() != DType::BF16).then(|| vector.floats())?
}
