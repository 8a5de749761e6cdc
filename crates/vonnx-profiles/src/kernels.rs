//! The part of a profile that each family of kernels reads. Rates are those of one compute unit.

/// Tiled matrix products and convolutions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    pub portable_tiles: &'static [ProductTile],
    /// K counts words of packed inputs.
    pub packed_tiles: &'static [ProductTile],
    /// M counts blocks of 2 x 2 pixels, K counts channels, and the slices are the 16 positions of a block.
    pub winograd_tiles: &'static [ProductTile],
    /// A part is a strip of pixels by four channels, and K is the most weights in a filter.
    pub depthwise_tiles: &'static [ProductTile],
    /// For fragments of 16 x 16 x 16. Other fragments scale them, which keeps the registers of a thread the same.
    pub coopmat_tiles: &'static [ProductTile],
    /// Each has one part down, of 32 columns, and a K of 64.
    pub streamed_tiles: &'static [ProductTile],
    /// Each slice takes a multiple of 64 along K.
    pub unstaged_tiles: &'static [ProductTile],
    /// K is the longest sum, in runs of 32. Four subgroups take turns at parts of the rows.
    pub stationary_tiles: &'static [ProductTile],
    /// M is the rows of a turn, which is one part high. K is the longest sum, in runs of 64.
    pub persistent_tiles: &'static [ProductTile],
    /// A part is one or two fragments high and as wide as the tile, which has all the columns. K is the same in all.
    pub chained_tiles: &'static [ProductTile],
    pub coopmat2_tiles: &'static [ProductTile],
    /// For f32. It takes three products of f16, so it pays only where matrix units are far faster than that.
    pub f16x2_tiles: &'static [ProductTile],
    /// The same, with B cut ahead. Parts have 32 columns, and K is 32.
    pub precut_tiles: &'static [ProductTile],
    /// For convolutions of stride 1 on matrix units. M counts pixels in rows of 16, and K is the channels of one fragment.
    pub halo_tiles: &'static [ProductTile],
    /// The same, where N and K are the channels of two fragments, and a part has them all.
    pub diagonal_tiles: &'static [ProductTile],
    /// M counts the pixels of a turn in rows of 16, and is one part high. K is the most channels, which slices share out.
    pub rolling_tiles: &'static [ProductTile],
    /// M counts the pixels of a turn, and K is the most channels: 32 or 64.
    pub sliding_tiles: &'static [ProductTile],
    /// M counts the pixels of a turn in rows of 64, and is one part high. N is 16 or 32 channels, in parts of 4.
    pub toeplitz_tiles: &'static [ProductTile],
    pub portable: ProductRates,
    pub packed: ProductRates,
    pub winograd: ProductRates,
    pub coopmat: ProductRates,
    pub halo: ProductRates,
    pub diagonal: ProductRates,
    pub f16x2: ProductRates,
    pub precut: ProductRates,
    pub streamed: ProductRates,
    pub unstaged: ProductRates,
    pub stationary: ProductRates,
    pub persistent: ProductRates,
    pub rolling: ProductRates,
    pub toeplitz: ProductRates,
    pub coopmat2: ProductRates,
    pub matvec: ProductRates,
    /// The elements that are loaded in a cycle by each of the two kernels whose threads each go through K alone.
    pub direct_per_cycle: f32,
    pub depthwise_per_cycle: f32,
    /// What a product costs there in a group of several inputs, which also loads a weight for every few.
    pub grouped_slowdown: f32,
    /// The cycles that such a thread waits for each load.
    pub load_latency: f32,
    /// The cycles of the dispatch that adds up a split product's parts, however few they are.
    pub dispatch_latency: f32,
    pub merged_sums_per_cycle: f32,
    pub cut_bytes_per_cycle: f32,
    /// The 32-bit registers of a compute unit.
    pub unit_registers: f32,
    /// Its shared memory, which bounds the workgroups that it holds as its registers do.
    pub unit_shared_bytes: f32,
    /// With more registers of sums, prefetched operands and patches' places than this, a thread spills.
    pub most_registers: u32,
    /// The same for `halo` with another filter than 3 x 3. Where it is 0, those run as implicit products.
    pub most_halo_registers: u32,
    /// The rows that the larger `matvec` tile takes.
    pub matvec_rows: u32,
    /// A unit with fewer threads than this cannot work at its full rate.
    pub busy_threads: f32,
}

/// The work of one workgroup, and how it is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProductTile {
    /// Rows, columns, and the step along K.
    pub size: [u32; 3],
    /// The rows and columns of one thread or, on matrix units, one subgroup.
    pub part: [u32; 2],
    /// How many sets of parts share out each step.
    pub slices: u32,
    /// Steps held in shared memory: 1 or 2, or 0 where the kernel stages nothing itself.
    pub stages: u32,
}

pub(crate) const fn tile(size: [u32; 3], part: [u32; 2], slices: u32, stages: u32) -> ProductTile {
    ProductTile { size, part, slices, stages }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProductRates {
    pub products_per_cycle: f32,
    /// The cost of bringing an operand to a thread's or a subgroup's registers, in products. Where B is held, that of
    /// bringing it there, in plain loads.
    pub operand_cost: f32,
    pub loaded_bytes_per_cycle: f32,
    /// What loading costs in addition, in plain loads: for patches, element by element, and for dequantising.
    pub surcharges: [f32; 3],
    pub results_per_cycle: f32,
    pub step_latency: f32,
    pub tile_latency: f32,
    /// How much of its own work a workgroup waits for, besides its latencies.
    pub exposed: f32,
}

/// Attention for many queries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// Queries and keys. One of these must fit every head into 16 KiB of shared memory, as 32 x 32 does.
    pub portable_tiles: &'static [[u32; 2]],
    /// Queries, keys, bands and slices, for fragments of 16 x 16 x 16. Other fragments scale the queries.
    pub coopmat_tiles: &'static [[u32; 4]],
    pub places_tiles: &'static [[u32; 4]],
    /// Queries and keys, for f32. It takes six products of bf16, so it pays only where matrix units are far faster than that.
    pub bf16x3_tiles: &'static [[u32; 2]],
    pub portable: AttentionRates,
    pub bf16x3: AttentionRates,
    pub coopmat: AttentionRates,
    pub places: AttentionRates,
    /// For each product in the portable kernel's unrolled loops. A large model evicts their code between its layers.
    pub fetch_latency: f32,
    /// With more registers of data than this, a thread of the `places` kernel spills some.
    pub spills_from: f32,
    /// The same for the coopmat kernel, which spills so badly then that the tile is not used.
    pub most_coopmat_registers: f32,
    /// The widest values whose sums stay in a subgroup's registers. Wider ones are shared out among slices, or else
    /// among workgroups.
    pub most_values: u64,
    pub resident_threads: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionRates {
    pub products_per_cycle: f32,
    pub scores_per_cycle: f32,
    pub loaded_per_cycle: f32,
    pub results_per_cycle: f32,
    /// The cycles that a step waits for each column that it loads.
    pub column_latency: f32,
}

/// Attention for one token, over a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decode {
    /// A workgroup has this many threads, unless they would be more than `most_subgroups`.
    pub threads: u32,
    pub most_subgroups: u32,
    /// A lane holds this many sums, and as many elements of queries, unless one row has more.
    pub lane_sums: u64,
    /// The chunks of 16 bytes that a lane loads before it uses any.
    pub chunks_ahead: u64,
    /// The same for few rows of wide heads, which leave few keys to a step and so would need many splits.
    pub wide_chunks_ahead: u64,
    /// The workgroups that a compute unit holds at once.
    pub resident_workgroups: u64,
    /// More parts take longer to merge than they save.
    pub most_splits: u64,
    /// The scores for each compute unit from which matrix units gain.
    pub fragments_from: u64,
}

/// Products of a few rows with a matrix of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gemv {
    /// If one shape serves every product. Otherwise it comes from the tables, and tuning tries its neighbours.
    pub only_shape: Option<GemvShape>,
    /// A product of at most this many columns is narrow. It takes more threads to have all its loads in flight.
    pub narrow_columns: u64,
    /// For floats that run along K.
    pub along_k: &'static GemvShapes,
    /// For floats that run along N. A thread's columns are a chunk of each matrix, and a pair counts as wide.
    pub across_k: &'static GemvShapes,
    /// For quantised weights with inputs that stay floats.
    pub quantized: &'static GemvShapes,
    pub integer_dot: &'static GemvShapes,
    /// A thread takes fewer rows if its sums would be more than this.
    pub most_sums: u32,
    /// From this many rows on, quantised weights go to the matrix units.
    pub fragments_from: u64,
    /// For that, with up to 8 rows and with more. The first that fits and fills the device is taken.
    pub fragments: [&'static [FragmentShape]; 2],
}

/// A thread's columns, the threads along K, and the sets of those.
pub type GemvShape = [u32; 3];
/// A subgroup's columns, the subgroups along K, the sets of those, and the units of a column that are loaded at a time.
pub type FragmentShape = [u32; 4];
/// For 1, 2 and 4 rows, the shape for a narrow product and that for a wide one.
pub type GemvShapes = [[GemvShape; 2]; 3];
