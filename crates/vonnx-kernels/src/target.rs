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
    /// The user lets short runs of f16 products be summed in f16.
    pub rounds_runs: bool,
    /// What a kernel [prepares](crate::Prepares) of a weight may be kept, so runs do not pay for it.
    pub keeps_prepared: bool,
    pub(crate) tuning: Arc<Tuning>,
}

/// How one instruction multiplies the inputs in a 32-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    /// Four bytes, into a sum in int32.
    ByteDots = 1,
    /// Two f16 values, into a sum in f32.
    HalfDots,
    /// Two f16 values, into two sums in f16. Those are added to a sum in f32 after at most 16 products each.
    HalfRuns,
}

impl Target {
    pub fn new(capabilities: &Capabilities, cap: Option<Tier>) -> Target {
        let tier = cap.map_or(capabilities.tier, |cap| cap.min(capabilities.tier));
        Target {
            capabilities: capabilities.clone(),
            tier,
            rounds_runs: false,
            keeps_prepared: false,
            tuning: Arc::default(),
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.capabilities.profile
    }

    pub(crate) fn dialect(&self) -> Dialect {
        Dialect { unrolls: self.profile().unrolls, workarounds: self.profile().workarounds }
    }

    /// The M, N and K of a cooperative matrix product, if inputs of this type may use the matrix units.
    pub fn fragment(&self, input: DType) -> Option<[u32; 3]> {
        let able = &self.capabilities;
        let shape = match input {
            DType::F16 => able.fragment,
            DType::BF16 => able.fragment.filter(|_| able.bf16_fragments),
            DType::I8 => able.byte_fragment.filter(|_| able.byte_dot_products),
            _ => None,
        };
        // Fragments are addressed in steps of 8 or 16 bytes of shared memory.
        shape.filter(|shape| self.tier >= Tier::Coopmat && shape.iter().all(|size| size % 8 == 0))
    }

    /// Whether it is known which lane holds which element of a fragment, and lanes can exchange them.
    pub(crate) fn knows_places(&self) -> bool {
        self.capabilities.sum_order.is_some() && self.capabilities.subgroup_shuffle
    }

    /// How inputs of this type are multiplied several at a time, if they get no matrix units.
    pub fn packing(&self, input: DType) -> Option<Packing> {
        let able = &self.capabilities;
        match input {
            _ if self.fragment(input).is_some() => None,
            DType::I8 if able.byte_dot_products => Some(Packing::ByteDots),
            DType::F16 if able.half_dot_products => Some(Packing::HalfDots),
            DType::F16 if able.f16_arithmetic && self.rounds_runs => Some(Packing::HalfRuns),
            _ => None,
        }
    }

    /// Whether products of bytes are faster as integers than as f16.
    pub fn multiplies_bytes(&self) -> bool {
        self.fragment(DType::I8).is_some() || (self.packing(DType::I8).is_some() && self.fragment(DType::F16).is_none())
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
    // Matrix units and dot products take runs along K; a register tile of floats takes runs along N.
    let takes_runs = target.fragment(dtype).is_some() || target.packing(dtype).is_some();
    if takes_runs { WeightOrder::KContiguous } else { WeightOrder::NContiguous }
}
