//! Drivers that compute on the CPU. lavapipe is the one that is tested, and the others get its workarounds too.
//!
//! A CPU gains nothing from a choice of tiles or from unrolling, and takes seconds to compile each kernel.

use crate::kernels::{Attention, Decode, Gemv, Product, tile};
use crate::{Driver, Identity, Profile, Workarounds, nvidia};

pub const PROFILE: Profile = Profile {
    name: "software",
    starting_rate: 2_500_000_000,
    compute_units: 1,
    budget_tenths: 10,
    subgroup_size: 32,
    // The device needs the core that spinning would take.
    polls: false,
    prefetches_weights: false,
    unrolls: false,
    always_uses_dot_products: true,
    matrix_speedup: 1,
    product: &Product {
        portable_tiles: &[tile([32, 64, 16], [8, 8], 1, 1)],
        packed_tiles: &[tile([32, 64, 8], [8, 8], 1, 1)],
        winograd_tiles: &[tile([16, 16, 4], [8, 8], 16, 1)],
        depthwise_tiles: &[tile([32, 32, 256], [2, 4], 1, 1)],
        coopmat_tiles: &[tile([64, 64, 32], [32, 32], 1, 1)],
        coopmat2_tiles: &[],
        halo_tiles: &[tile([128, 32, 16], [32, 32], 1, 1)],
        chained_tiles: &[tile([128, 64, 32], [32, 64], 1, 1)],
        diagonal_tiles: &[tile([128, 32, 32], [32, 32], 1, 1)],
        rolling_tiles: &[tile([64, 32, 32], [64, 32], 2, 1)],
        most_halo_registers: u32::MAX,
        ..nvidia::PRODUCT
    },
    attention: &Attention {
        portable_tiles: &[[32, 32]],
        coopmat_tiles: &[[64, 32, 1, 1]],
        places_tiles: &[],
        ..nvidia::ATTENTION
    },
    decode: Decode { most_subgroups: 4, chunks_ahead: 2, wide_chunks_ahead: 2, ..nvidia::PROFILE.decode },
    gemv: Gemv {
        only_shape: Some([2, 8, 2]),
        fragments_from: 8,
        fragments: [&[[8, 2, 2, 1]]; 2],
        ..nvidia::PROFILE.gemv
    },
    workarounds: Workarounds {
        unfused_fma: true,
        truncates_to_f16: true,
        loads_after_loops: true,
        ends_long_loops: true,
        ..Workarounds::NONE
    },
};

pub fn profile(device: &Identity) -> Profile {
    let workarounds = Workarounds { approximate_division: device.driver != Driver::Lavapipe, ..PROFILE.workarounds };
    let compute_units = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    Profile { compute_units, workarounds, ..PROFILE }
}
