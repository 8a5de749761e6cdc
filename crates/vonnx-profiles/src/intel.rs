//! Intel's GPUs. The tiles follow what Mesa's compiler reports of their registers; no timings have been taken.
//!
//! A subgroup has a fixed number of registers, so narrow subgroups and small tiles are what keeps kernels from spilling.

use crate::kernels::{Attention, Product, tile};
use crate::{Identity, Profile, Workarounds, nvidia};

pub const VENDOR_ID: u32 = 0x8086;

pub const PROFILE: Profile = Profile {
    name: "intel",
    subgroup_size: 16,
    product: &Product {
        portable_tiles: &[
            tile([64, 32, 32], [8, 4], 2, 2),
            tile([32, 32, 64], [4, 4], 4, 2),
            tile([16, 32, 128], [4, 4], 8, 1),
            tile([32, 32, 16], [4, 4], 1, 2),
        ],
        coopmat_tiles: &[
            tile([128, 128, 32], [32, 32], 1, 1),
            tile([64, 64, 32], [32, 32], 1, 2),
            tile([128, 16, 64], [32, 16], 1, 1),
            tile([16, 16, 512], [16, 16], 8, 1),
        ],
        ..nvidia::PRODUCT
    },
    attention: &Attention {
        portable_tiles: &[[32, 32], [32, 64], [16, 64]],
        coopmat_tiles: &[[32, 16, 1, 1], [32, 16, 1, 2]],
        ..nvidia::ATTENTION
    },
    workarounds: Workarounds { approximate_division: true, ..Workarounds::NONE },
    ..nvidia::PROFILE
};

pub fn profile(device: &Identity) -> Profile {
    let is_before_xe2 = device.smallest_subgroup < 16;
    Profile {
        workarounds: Workarounds {
            slow_matrix_units: is_before_xe2,
            slow_sparse_buffers: is_before_xe2,
            ..PROFILE.workarounds
        },
        ..PROFILE
    }
}
