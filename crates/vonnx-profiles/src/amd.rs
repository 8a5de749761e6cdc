//! AMD's GPUs. The tiles follow what Mesa's compiler reports of their registers; no timings have been taken.

use crate::kernels::Attention;
use crate::{Driver, Identity, Profile, Workarounds, nvidia};

pub const VENDOR_ID: u32 = 0x1002;

pub const PROFILE: Profile = Profile {
    name: "amd",
    // On RDNA2, a tile of 64 x 64 leaves each SIMD 2 subgroups, and one of 32 x 32 leaves it 8.
    attention: &Attention { portable_tiles: &[[32, 32], [32, 64], [16, 64]], ..nvidia::ATTENTION },
    workarounds: Workarounds { approximate_division: true, ..Workarounds::NONE },
    ..nvidia::PROFILE
};

pub fn profile(device: &Identity) -> Profile {
    let is_before_rdna3 = !device.has_mixed_dot_products;
    let workarounds = Workarounds {
        // RDNA2 fuses, but the identity does not tell it from RDNA1.
        unfused_fma: is_before_rdna3,
        // Only GCN has no subgroups of 32.
        slow_subnormals: device.smallest_subgroup == 64,
        slow_matrix_units: is_before_rdna3 && device.driver != Driver::Radv,
        ..PROFILE.workarounds
    };
    Profile { workarounds, ..PROFILE }
}
