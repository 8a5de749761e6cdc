//! A device for tests that run nothing.

use vonnx_ir::Features;
use vonnx_ir::trace::{Loader, Script, Weight};
use vonnx_ir::{DType, HostTensor};

/// It has every feature, and matrix units.
pub struct NoDevice;

impl Loader for NoDevice {
    fn features(&self) -> Features {
        Features {
            f64: true,
            largest_head: 512,
            decodes: true,
            fuses: true,
            multiplies_bytes: true,
            ..Features::default()
        }
    }

    fn sums_innermost(&self, dtype: DType) -> bool {
        dtype == DType::F16
    }

    fn evaluate(&self, _: Script, _: Vec<Weight>) -> Option<Vec<HostTensor>> {
        None
    }
}
