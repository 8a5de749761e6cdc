//! The device that kernels are chosen for.

use std::sync::Arc;

use vonnx_gpu::{Capabilities, Profile, Tier};
use vonnx_ir::DType;

use crate::source::Dialect;
use crate::tuning::Tuning;

#[derive(Clone, Debug)]
pub struct Target {
    pub capabilities: Capabilities,
    /// The device's tier, after the user's cap.
    pub tier: Tier,
    pub(crate) tuning: Arc<Tuning>,
}

impl Target {
    pub fn new(capabilities: &Capabilities, cap: Option<Tier>) -> Target {
        let tier = cap.map_or(capabilities.tier, |cap| cap.min(capabilities.tier));
        Target { capabilities: capabilities.clone(), tier, tuning: Arc::default() }
    }

    pub fn profile(&self) -> &Profile {
        &self.capabilities.profile
    }

    pub(crate) fn dialect(&self) -> Dialect {
        Dialect { unrolls: self.profile().unrolls, workarounds: self.profile().workarounds }
    }

    /// The M, N and K of a cooperative matrix product, if inputs of this type may use the matrix units.
    pub fn fragment(&self, input: DType) -> Option<[u32; 3]> {
        let has_type = input == DType::F16 || (input == DType::BF16 && self.capabilities.bf16_fragments);
        let usable = self.tier >= Tier::Coopmat && has_type;
        // Fragments are addressed in 16-byte steps of shared memory.
        self.capabilities.fragment.filter(|shape| usable && shape.iter().all(|size| size % 8 == 0))
    }

    /// How many loop iterations a thread may take in all, with room to spare.
    pub fn max_iterations(&self) -> u64 {
        if self.profile().workarounds.ends_long_loops { 50_000 } else { u64::MAX }
    }

    /// A grid of at least `workgroups`, within the device's limits.
    /// A shader numbers its workgroup `x + y * gl_NumWorkGroups.x` and returns if that is past the end.
    pub fn fold_grid(&self, workgroups: u64) -> Result<[u32; 3], String> {
        let [max_x, max_y, _] = self.capabilities.max_workgroups.map(u64::from);
        let y = workgroups.div_ceil(max_x).max(1);
        if y > max_y || workgroups >= 1 << 31 {
            return Err(format!("{workgroups} workgroups are more than one dispatch can hold"));
        }
        Ok([workgroups.div_ceil(y) as u32, y as u32, 1])
    }
}

/// Which axis of a constant K x N matrix has stride 1. The other's stride is a multiple of 8 elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightOrder {
    KContiguous,
    NContiguous,
}

/// The order in which the kernels of `target` read weights fastest.
pub fn weight_order(target: &Target, dtype: DType) -> WeightOrder {
    // Matrix units take runs along K; a register tile takes runs along N.
    if target.fragment(dtype).is_some() { WeightOrder::KContiguous } else { WeightOrder::NContiguous }
}
