//! AMD's GPUs. The tiles follow what Mesa's compiler reports of their registers, and what ggml and ncnn have found
//! fastest in their own kernels. No timings have been taken.

use crate::kernels::{Attention, Gemv, Product, tile};
use crate::{Driver, Identity, Profile, Workarounds, nvidia};

pub const VENDOR_ID: u32 = 0x1002;

pub const PROFILE: Profile = Profile {
    name: "amd",
    product: &Product {
        // Without matrix units ggml's largest tile is 64 x 64, and it and ncnn give a thread 4 x 4 sums.
        portable_tiles: &[
            tile([64, 64, 32], [8, 4], 1, 1),
            tile([64, 64, 16], [4, 4], 1, 1),
            tile([64, 32, 32], [8, 4], 2, 2),
            tile([32, 32, 64], [4, 4], 4, 2),
            tile([16, 32, 128], [4, 4], 8, 1),
            tile([32, 32, 16], [4, 4], 1, 2),
        ],
        // A subgroup's part of 64 x 64 takes all 256 registers, and spills in convolutions. The first tile is ggml's too.
        coopmat_tiles: &[
            tile([128, 128, 32], [64, 32], 1, 1),
            tile([128, 16, 64], [32, 16], 1, 1),
            tile([64, 64, 32], [32, 32], 1, 2),
            tile([64, 64, 64], [32, 32], 1, 1),
            tile([64, 32, 128], [32, 32], 2, 1),
            tile([16, 16, 512], [16, 16], 8, 1),
        ],
        halo_tiles: &[tile([256, 32, 16], [64, 32], 1, 1)],
        winograd_tiles: &[tile([32, 32, 8], [8, 8], 16, 1)],
        packed_tiles: &[
            tile([128, 64, 16], [8, 8], 1, 1),
            tile([64, 64, 16], [8, 4], 1, 2),
            tile([32, 32, 64], [4, 4], 4, 1),
        ],
        // A dot product issues as often as a product of floats, and not half as often as on NVIDIA's GPUs.
        packed: nvidia::PRODUCT.portable,
        // From GCN to RDNA4, a compute unit has at least 256 KiB of registers, and 64 KiB of shared memory.
        unit_registers: 65536.0,
        unit_shared_bytes: 65536.0,
        ..nvidia::PRODUCT
    },
    attention: &Attention {
        // On RDNA2, a tile of 64 x 64 leaves each SIMD 2 subgroups, and one of 32 x 32 leaves it 8.
        portable_tiles: &[[32, 32], [32, 64], [16, 64]],
        coopmat_tiles: &[[64, 32, 1, 1], [64, 64, 1, 1], [64, 16, 1, 2], [32, 16, 1, 4]],
        // On RDNA3 both halves of a subgroup hold all of an operand, so the queries take twice NVIDIA's registers.
        most_coopmat_registers: 150.0,
        most_values: 128,
        ..nvidia::ATTENTION
    },
    // ggml shares a row among 64 threads at most, where NVIDIA's GPUs gain from more.
    gemv: Gemv {
        along_k: &[[[2, 64, 1]; 2], [[4, 64, 1]; 2], [[8, 64, 1]; 2]],
        quantized: &[[[4, 64, 1], [8, 64, 1]], [[4, 64, 1], [8, 64, 1]], [[8, 64, 1]; 2]],
        integer_dot: &[[[4, 64, 4], [8, 64, 4]], [[4, 64, 4], [8, 64, 4]], [[4, 64, 4], [8, 32, 4]]],
        ..nvidia::SHARED_FRAGMENTS
    },
    workarounds: Workarounds { approximate_division: true, ..Workarounds::NONE },
    ..nvidia::PROFILE
};

/// On GCN, ggml gains from twice the columns for quantised weights.
const GCN_GEMV: Gemv = Gemv {
    quantized: &[[[8, 64, 1]; 2]; 3],
    integer_dot: &[[[8, 64, 4]; 2], [[8, 64, 4]; 2], [[4, 64, 4]; 2]],
    ..PROFILE.gemv
};

/// With AMD's own drivers, ggml does without the largest tile of the matrix units.
const OWN_DRIVERS_PRODUCT: Product =
    Product { coopmat_tiles: PROFILE.product.coopmat_tiles.split_at(1).1, ..*PROFILE.product };

pub fn profile(device: &Identity) -> Profile {
    // Only GCN has no subgroups of 32.
    let is_gcn = device.smallest_subgroup == 64;
    let is_before_rdna3 = !device.has_mixed_dot_products;
    let workarounds = Workarounds {
        // RDNA2 fuses, but the identity does not tell it from RDNA1.
        unfused_fma: is_before_rdna3,
        slow_subnormals: is_gcn,
        slow_matrix_units: is_before_rdna3 && device.driver != Driver::Radv,
        misreports_features: device.driver != Driver::Radv,
        ..PROFILE.workarounds
    };
    let product = if device.driver == Driver::Radv { PROFILE.product } else { &OWN_DRIVERS_PRODUCT };
    Profile { workarounds, product, gemv: if is_gcn { GCN_GEMV } else { PROFILE.gemv }, ..PROFILE }
}
