//! NVIDIA's GPUs. The rates are fitted to the `sweep`, `gemv` and `decoding` examples on an NVIDIA H200.
//!
//! They are the only rates that have been measured, so the other profiles start from them.

use crate::kernels::{Attention, AttentionRates, Decode, Gemv, Product, ProductRates, tile};
use crate::{Identity, Profile, Workarounds};

pub const VENDOR_ID: u32 = 0x10de;

pub const PROFILE: Profile = Profile {
    name: "nvidia",
    starting_rate: 25_000_000_000,
    compute_units: 8,
    budget_tenths: 8,
    subgroup_size: 32,
    polls: true,
    prefetches_weights: true,
    unrolls: true,
    always_uses_dot_products: false,
    matrix_speedup: 4,
    product: &Product {
        halo_tiles: &[
            tile([512, 64, 16], [64, 64], 1, 1),
            tile([256, 64, 16], [64, 32], 1, 1),
            // Many images are a multiple of 14 high.
            tile([448, 64, 16], [112, 32], 1, 1),
            tile([224, 64, 16], [112, 32], 1, 1),
            tile([224, 32, 16], [112, 16], 1, 1),
            tile([512, 32, 16], [128, 32], 1, 1),
            tile([256, 32, 16], [64, 32], 1, 1),
            tile([256, 16, 16], [64, 16], 1, 1),
        ],
        diagonal_tiles: &[tile([256, 32, 32], [64, 32], 1, 1)],
        most_halo_registers: 240,
        // One of these heights usually fills the last wave of workgroups.
        streamed_tiles: &[
            tile([96, 256, 64], [96, 32], 1, 2),
            tile([128, 128, 64], [128, 32], 1, 2),
            tile([112, 128, 64], [112, 32], 1, 2),
            tile([96, 128, 64], [96, 32], 1, 2),
            tile([80, 128, 64], [80, 32], 1, 2),
            tile([64, 128, 64], [64, 32], 1, 2),
            tile([48, 128, 64], [48, 32], 1, 2),
            tile([48, 192, 64], [48, 32], 1, 2),
        ],
        stationary_tiles: &[
            tile([256, 128, 32], [32, 32], 1, 1),
            tile([256, 128, 64], [32, 32], 1, 1),
            tile([256, 96, 96], [32, 32], 1, 1),
            tile([512, 64, 224], [32, 32], 1, 1),
        ],
        persistent_tiles: &[
            tile([64, 128, 64], [64, 32], 1, 2),
            tile([64, 128, 128], [64, 32], 1, 2),
            tile([32, 128, 192], [32, 32], 1, 2),
            tile([32, 128, 256], [32, 32], 1, 2),
            tile([16, 256, 384], [16, 32], 1, 2),
        ],
        rolling_tiles: &[
            tile([48, 64, 64], [48, 16], 1, 2),
            tile([48, 32, 64], [48, 16], 1, 2),
            tile([48, 32, 128], [48, 16], 2, 1),
            // For the 2 x 2 filters of phases.
            tile([64, 64, 64], [64, 32], 1, 2),
            // For last layers.
            tile([48, 16, 64], [48, 16], 2, 1),
            tile([32, 16, 128], [32, 16], 2, 1),
            // For the first layers of images and of videos.
            tile([64, 64, 8], [64, 32], 1, 2),
            tile([32, 64, 24], [32, 16], 1, 2),
        ],
        sliding_tiles: &[
            tile([128, 32, 32], [32, 32], 1, 2),
            tile([64, 32, 32], [16, 32], 1, 2),
            tile([64, 64, 64], [32, 32], 1, 2),
        ],
        toeplitz_tiles: &[tile([192, 16, 16], [192, 4], 1, 1)],
        // Wider ones would hold only 16 rows in a subgroup, and were no faster than two kernels.
        chained_tiles: &[tile([128, 64, 32], [32, 64], 1, 1), tile([128, 96, 32], [32, 96], 1, 1)],
        unstaged_tiles: &[
            tile([32, 32, 256], [32, 32], 4, 0),
            tile([32, 32, 1024], [32, 32], 8, 0),
            tile([16, 32, 1536], [16, 32], 12, 0),
            tile([32, 64, 512], [32, 64], 8, 0),
            tile([16, 16, 2304], [16, 16], 12, 0),
        ],
        ..PRODUCT
    },
    attention: &ATTENTION,
    decode: Decode {
        threads: 256,
        most_subgroups: 64,
        lane_sums: 32,
        chunks_ahead: 4,
        wide_chunks_ahead: 6,
        resident_workgroups: 2,
        most_splits: 64,
        fragments_from: 900,
    },
    gemv: Gemv {
        only_shape: None,
        narrow_columns: 4096,
        along_k: &[[[2, 256, 1]; 2], [[4, 256, 1]; 2], [[8, 256, 1]; 2]],
        across_k: &[[[0, 128, 8], [0, 64, 8]], [[0, 32, 8]; 2], [[0, 32, 8]; 2]],
        quantized: &[[[4, 256, 1], [8, 256, 1]], [[4, 256, 1], [8, 256, 1]], [[8, 64, 1]; 2]],
        integer_dot: &[[[4, 128, 4], [8, 256, 2]], [[4, 128, 4], [8, 64, 4]], [[4, 64, 4], [8, 32, 4]]],
        most_sums: 64,
        fragments_from: 2,
        fragments: [
            &[[32, 2, 8, 1], [32, 4, 4, 1], [32, 8, 2, 1], [16, 8, 1, 2], [16, 4, 1, 1]],
            &[[64, 2, 2, 1], [32, 2, 4, 1], [32, 4, 2, 1], [16, 8, 2, 1], [16, 4, 2, 1], [32, 1, 2, 1]],
        ],
    },
    workarounds: Workarounds {
        approximate_division: true,
        misdivides_by_constants: true,
        slow_rounding_control: true,
        ..Workarounds::NONE
    },
};

/// For GPUs whose fragments are filled through shared memory. That pays once `integer_dot` would read the weights twice.
pub const SHARED_FRAGMENTS: Gemv = Gemv {
    fragments_from: 5,
    fragments: [&[[16, 2, 8, 1], [16, 2, 4, 1], [16, 4, 2, 1]], &[[32, 1, 4, 1], [16, 2, 4, 1], [16, 2, 2, 1]]],
    ..PROFILE.gemv
};

/// The A100, H100 and their like. Their matrix units are 8 to 16 times as fast as their f32, and a GeForce's 2 to 4 times.
pub const DATACENTRE: Profile = Profile {
    name: "nvidia-datacentre",
    product: &Product {
        f16x2_tiles: &[
            tile([128, 128, 32], [64, 32], 1, 1),
            tile([96, 128, 32], [48, 32], 1, 1),
            tile([128, 64, 32], [64, 32], 1, 1),
            tile([64, 64, 32], [32, 32], 1, 1),
        ],
        precut_tiles: &[
            tile([48, 128, 32], [48, 32], 1, 2),
            tile([32, 128, 32], [32, 32], 1, 2),
            tile([64, 64, 32], [32, 32], 1, 2),
        ],
        ..*PROFILE.product
    },
    attention: &Attention { bf16x3_tiles: &[[64, 32], [128, 32]], ..ATTENTION },
    ..PROFILE
};

/// Of the GPUs with matrix units, only those for datacentres hold 64 subgroups in a compute unit.
pub fn profile(device: &Identity) -> Profile {
    if device.resident_subgroups >= 64 { DATACENTRE } else { PROFILE }
}

pub const PRODUCT: Product = Product {
    portable_tiles: &[
        tile([128, 64, 16], [8, 8], 1, 1),
        tile([64, 64, 32], [8, 4], 1, 1),
        tile([64, 32, 32], [8, 4], 2, 2),
        tile([32, 32, 64], [4, 4], 4, 2),
        tile([16, 32, 128], [4, 4], 8, 1),
        tile([32, 32, 16], [4, 4], 1, 2),
    ],
    packed_tiles: &[
        tile([128, 64, 16], [8, 4], 1, 1),
        tile([64, 64, 16], [8, 4], 1, 2),
        tile([64, 32, 32], [8, 4], 2, 1),
        tile([32, 32, 64], [4, 4], 4, 2),
    ],
    winograd_tiles: &[tile([32, 64, 8], [8, 16], 16, 1)],
    // Many images are a multiple of 7 wide.
    depthwise_tiles: &[
        tile([128, 32, 256], [8, 4], 1, 1),
        tile([112, 32, 256], [7, 4], 1, 1),
        tile([224, 32, 256], [14, 4], 1, 1),
        tile([16, 32, 256], [1, 4], 1, 1),
    ],
    coopmat_tiles: &[
        tile([128, 128, 64], [64, 64], 1, 1),
        // Where that would leave the last wave of workgroups half empty, this usually fills it.
        tile([96, 128, 64], [48, 64], 1, 1),
        // For few columns.
        tile([192, 64, 64], [48, 64], 1, 1),
        tile([128, 96, 64], [32, 96], 1, 1),
        tile([128, 16, 64], [32, 16], 1, 1),
        // For short sums, and for patches that are gathered.
        tile([64, 64, 32], [32, 32], 1, 2),
        tile([128, 32, 32], [32, 32], 1, 1),
        // Small products wait for memory once a step, so the smaller the tile, the longer its step.
        tile([64, 64, 64], [32, 32], 1, 1),
        tile([64, 32, 128], [32, 32], 2, 1),
        tile([32, 32, 256], [32, 32], 4, 1),
        tile([16, 16, 512], [16, 16], 8, 1),
    ],
    // By tensor loads, and through shared memory for operands that those cannot read.
    coopmat2_tiles: &[tile([128, 128, 64], [64, 64], 1, 0), tile([128, 128, 64], [64, 64], 1, 1)],
    streamed_tiles: &[],
    unstaged_tiles: &[],
    stationary_tiles: &[],
    persistent_tiles: &[],
    rolling_tiles: &[],
    sliding_tiles: &[],
    toeplitz_tiles: &[],
    chained_tiles: &[],
    halo_tiles: &[],
    diagonal_tiles: &[],
    f16x2_tiles: &[],
    precut_tiles: &[],
    portable: PORTABLE,
    packed: ProductRates {
        products_per_cycle: 78.4,
        operand_cost: 0.17,
        loaded_bytes_per_cycle: 88.6,
        surcharges: [0.08, 7.8, 1.4],
        results_per_cycle: 4.5,
        step_latency: 535.0,
        tile_latency: 1640.0,
        exposed: 0.24,
    },
    winograd: ProductRates {
        products_per_cycle: 197.0,
        operand_cost: 0.18,
        loaded_bytes_per_cycle: 18.9,
        surcharges: [0.0, 0.0, 0.0],
        results_per_cycle: 23.7,
        step_latency: 670.0,
        tile_latency: 1860.0,
        exposed: 1.66,
    },
    halo: HALO,
    toeplitz: ProductRates {
        products_per_cycle: 1200.0,
        results_per_cycle: 12.0,
        step_latency: 200.0,
        tile_latency: 2500.0,
        ..HALO
    },
    // It leaves out half the products, and loads twice as much of each pixel at once.
    diagonal: ProductRates { products_per_cycle: 5430.0, surcharges: [0.0, 0.0, 0.0], results_per_cycle: 8.0, ..HALO },
    f16x2: ProductRates {
        products_per_cycle: 1140.0,
        operand_cost: 50.0,
        loaded_bytes_per_cycle: 48.0,
        surcharges: [0.34, 1.6, 0.0],
        results_per_cycle: 2.7,
        step_latency: 116.0,
        tile_latency: 4100.0,
        exposed: 1.0,
    },
    precut: ProductRates {
        products_per_cycle: 436.0,
        operand_cost: 0.42,
        loaded_bytes_per_cycle: 44.0,
        surcharges: [0.0, 1.0, 0.0],
        results_per_cycle: 7.7,
        step_latency: 3.0,
        tile_latency: 3200.0,
        exposed: 1.38,
    },
    coopmat: COOPMAT,
    streamed: ProductRates {
        products_per_cycle: 3300.0,
        operand_cost: 47.0,
        loaded_bytes_per_cycle: 133.0,
        surcharges: [0.01, 0.0, 0.61],
        results_per_cycle: 5.7,
        step_latency: 300.0,
        tile_latency: 1520.0,
        exposed: 0.99,
    },
    unstaged: ProductRates {
        products_per_cycle: 5000.0,
        operand_cost: 25.0,
        loaded_bytes_per_cycle: 70.0,
        surcharges: [0.2, 0.0, 0.0],
        results_per_cycle: 6.6,
        step_latency: 190.0,
        tile_latency: 2300.0,
        exposed: 1.16,
    },
    stationary: ProductRates {
        loaded_bytes_per_cycle: 265.0,
        surcharges: [0.05, 20.0, 0.0],
        results_per_cycle: 5.9,
        tile_latency: 6400.0,
        exposed: 0.02,
        ..COOPMAT
    },
    persistent: PERSISTENT,
    rolling: ProductRates {
        products_per_cycle: 1480.0,
        operand_cost: 2.0,
        loaded_bytes_per_cycle: 60.0,
        tile_latency: 2400.0,
        ..PERSISTENT
    },
    coopmat2: ProductRates { surcharges: [0.05, 8.4, 0.0], results_per_cycle: 1.5, step_latency: 1300.0, ..COOPMAT },
    matvec: ProductRates {
        products_per_cycle: 1000.0,
        operand_cost: 27.5,
        loaded_bytes_per_cycle: 69.0,
        surcharges: [0.0, 8.5, 0.0],
        results_per_cycle: 40.0,
        step_latency: 700.0,
        tile_latency: 2400.0,
        exposed: 0.5,
    },
    direct_per_cycle: 3.0,
    depthwise_per_cycle: 30.0,
    grouped_slowdown: 2.0,
    load_latency: 300.0,
    dispatch_latency: 4700.0,
    merged_sums_per_cycle: 3.7,
    cut_bytes_per_cycle: 8.0,
    unit_registers: 65536.0,
    // The rates were fitted with registers as the only bound.
    unit_shared_bytes: f32::INFINITY,
    most_registers: u32::MAX,
    most_halo_registers: 0,
    matvec_rows: 4,
    busy_threads: 128.0,
};

const PORTABLE: ProductRates = ProductRates {
    products_per_cycle: 133.0,
    operand_cost: 0.18,
    loaded_bytes_per_cycle: 48.0,
    surcharges: [0.04, 1.8, 0.3],
    results_per_cycle: 8.4,
    step_latency: 250.0,
    tile_latency: 2260.0,
    exposed: 0.92,
};

const PERSISTENT: ProductRates = ProductRates {
    products_per_cycle: 1150.0,
    operand_cost: 3.0,
    loaded_bytes_per_cycle: 100.0,
    surcharges: [0.0; 3],
    results_per_cycle: 8.2,
    step_latency: 300.0,
    tile_latency: 700.0,
    exposed: 0.0,
};

const HALO: ProductRates = ProductRates {
    products_per_cycle: 2715.0,
    operand_cost: 14.3,
    loaded_bytes_per_cycle: 50.0,
    // Filters come from the cache, and pixels from memory.
    surcharges: [3.2, 0.0, 0.0],
    results_per_cycle: 6.4,
    step_latency: 170.0,
    tile_latency: 5000.0,
    exposed: 0.45,
};

const COOPMAT: ProductRates = ProductRates {
    products_per_cycle: 2700.0,
    operand_cost: 30.0,
    loaded_bytes_per_cycle: 64.0,
    surcharges: [0.05, 8.4, 1.36],
    results_per_cycle: 7.1,
    step_latency: 480.0,
    tile_latency: 2600.0,
    exposed: 0.76,
};

pub const ATTENTION: Attention = Attention {
    portable_tiles: &[[32, 32], [64, 64], [32, 64], [16, 64]],
    coopmat_tiles: &[[64, 32, 1, 1], [64, 64, 1, 1], [32, 16, 1, 1], [32, 16, 1, 2]],
    places_tiles: &[
        [64, 64, 1, 1],
        [128, 64, 1, 1],
        [128, 128, 1, 1],
        [64, 32, 1, 1],
        [128, 32, 1, 1],
        [32, 16, 1, 1],
        [128, 64, 2, 1],
        [64, 16, 1, 2],
        [32, 16, 1, 4],
    ],
    bf16x3_tiles: &[],
    bf16x3: AttentionRates {
        products_per_cycle: 173.0,
        scores_per_cycle: 48.0,
        loaded_per_cycle: 3.6,
        results_per_cycle: 1.0,
        column_latency: 5.2,
    },
    portable: AttentionRates {
        products_per_cycle: 100.0,
        scores_per_cycle: 4.7,
        loaded_per_cycle: 3.8,
        results_per_cycle: 50.0,
        column_latency: 11.0,
    },
    coopmat: AttentionRates {
        products_per_cycle: 6300.0,
        scores_per_cycle: 2.9,
        loaded_per_cycle: 320.0,
        results_per_cycle: 2.0,
        column_latency: 5.8,
    },
    places: AttentionRates {
        products_per_cycle: 4800.0,
        scores_per_cycle: 5.0,
        loaded_per_cycle: 220.0,
        results_per_cycle: 1.5,
        column_latency: 6.3,
    },
    fetch_latency: 14.0,
    spills_from: 200.0,
    most_coopmat_registers: f32::INFINITY,
    most_values: 160,
    resident_threads: 512.0,
};
