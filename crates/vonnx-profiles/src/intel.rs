//! Intel's GPUs. The tiles follow what Mesa's compiler reports of their registers, and what ggml has found
//! fastest in its own kernels. No timings have been taken.
//!
//! A subgroup has 128 registers. In the narrowest subgroups, of 8 lanes or from Xe2 on of 16, each holds one float for
//! each lane. So a thread has half the room that it has on AMD's and NVIDIA's GPUs.

use crate::kernels::{Attention, Decode, Gemv, Product, tile};
use crate::{Identity, Profile, Workarounds, nvidia};

pub const VENDOR_ID: u32 = 0x8086;

pub const PROFILE: Profile = Profile {
    name: "intel",
    subgroup_size: 8,
    product: &Product {
        portable_tiles: &[
            tile([128, 64, 16], [8, 4], 1, 1),
            // For convolutions in f32, whose operands take the most registers.
            tile([64, 64, 8], [8, 4], 1, 2),
            tile([32, 32, 64], [4, 4], 4, 2),
            tile([16, 32, 128], [4, 4], 8, 1),
            tile([32, 32, 16], [4, 4], 1, 2),
        ],
        packed_tiles: &[
            tile([128, 64, 16], [8, 4], 1, 1),
            tile([64, 64, 16], [4, 4], 1, 1),
            tile([32, 32, 64], [4, 4], 4, 1),
        ],
        winograd_tiles: &[tile([16, 16, 8], [4, 4], 16, 1), tile([32, 16, 8], [4, 4], 16, 1)],
        depthwise_tiles: &[tile([64, 32, 256], [4, 4], 1, 1), tile([16, 32, 256], [1, 4], 1, 1)],
        coopmat_tiles: &[
            tile([256, 128, 32], [32, 32], 1, 1),
            tile([64, 64, 32], [16, 32], 1, 1),
            tile([32, 32, 128], [16, 16], 4, 1),
        ],
        // The least, which is Gen12's: 16 execution units of 7 subgroups, and 64 KiB.
        unit_registers: 114_688.0,
        unit_shared_bytes: 65536.0,
        most_registers: 45,
        matvec_rows: 2,
        ..nvidia::PRODUCT
    },
    attention: &Attention {
        portable_tiles: &[[32, 32], [16, 32]],
        // The kernel for matrix units spills even with heads of 40.
        coopmat_tiles: &[],
        most_values: 64,
        ..nvidia::ATTENTION
    },
    // The subgroups' findings are all loaded before they are merged, so more subgroups take more registers. With fewer,
    // each thread prepares too much of a new token's head of 256.
    decode: Decode {
        most_subgroups: 12,
        lane_sums: 16,
        chunks_ahead: 2,
        wide_chunks_ahead: 2,
        ..nvidia::PROFILE.decode
    },
    // ggml shares a row among 64 threads only in a narrow product, and takes twice NVIDIA's columns for quantised weights.
    gemv: Gemv {
        along_k: &[[[2, 64, 1], [2, 32, 2]], [[4, 64, 1], [4, 32, 2]], [[4, 64, 1], [4, 32, 2]]],
        quantized: &[[[8, 64, 1], [8, 32, 2]], [[4, 64, 1], [4, 32, 2]], [[4, 64, 1], [4, 32, 2]]],
        integer_dot: &[[[8, 64, 4], [8, 32, 4]], [[4, 64, 4], [4, 32, 4]], [[4, 64, 4], [4, 32, 4]]],
        most_sums: 16,
        // Even the narrowest spill.
        fragments: [&[]; 2],
        ..nvidia::PROFILE.gemv
    },
    workarounds: Workarounds { approximate_division: true, spills_unrolled_fragments: true, ..Workarounds::NONE },
    ..nvidia::PROFILE
};

pub fn profile(device: &Identity) -> Profile {
    let is_before_xe2 = device.smallest_subgroup < 16;
    Profile {
        workarounds: Workarounds {
            slow_matrix_units: is_before_xe2,
            slow_sparse_buffers: is_before_xe2,
            misreports_features: device.mesa_version.is_none(),
            ..PROFILE.workarounds
        },
        ..PROFILE
    }
}
