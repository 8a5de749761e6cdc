//! The parameters that are compiled into a product's shader. Sizes are not among them.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{FragmentOrder, Shader};
use vonnx_ir::DType;

use super::cut::Cut;
use super::halo::Taps;
use super::persistent::MOST_REACH;
use super::problem::Loads;
use super::tile::STATIONARY_SUBGROUPS;
use super::{Family, Product, Tile};
use crate::matrix::{Access, chunk_length};
use crate::source::{Dialect, Source};
use crate::{Blocks, Epilogue, Packing, Rectifier, ShaderCache, Target, loader};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    /// This is the second phase of a split product.
    merges: bool,
    /// Whether K is split, unless the shader serves both ways.
    is_split: Option<bool>,
    tile: Tile,
    dtype: DType,
    patches: bool,
    upsamples: bool,
    is_volume: bool,
    ends_halfway: bool,
    is_phased: bool,
    /// Whether it rectifies its pixels, and if so whether that leaks.
    leaks: Option<bool>,
    /// A kernel that takes pixels by blocks meets a dilation.
    is_dilated: bool,
    /// A good part of the filters' rows meets only padding.
    skips_padding: bool,
    /// Patches are gathered from an image whose rows are contiguous.
    is_planar: bool,
    /// In the depthwise kernel: the inputs of a group, its outputs for each, and its [shared taps](super::Conv::shared_taps).
    group: u32,
    multiplier: u32,
    shared_taps: [u32; 2],
    /// In the kernels that stage pixels once for all taps.
    taps: Taps,
    diagonal: u32,
    packing: Option<Packing>,
    /// Sums go from the lanes that hold them straight to the result.
    from_places: bool,
    /// Precut pieces go straight to the lanes that hold them.
    by_places: bool,
    by_row: bool,
    /// For each matrix of bytes: whether it is unsigned, and whether it has zero points.
    bytes: [[bool; 2]; 2],
    takes_whole_steps: bool,
    takes_whole_taps: bool,
    a: Loads,
    b: Loads,
    /// How deep its rows are held, and how its right matrix is loaded.
    feeder: Option<(u32, Access)>,
    blocks: Option<Blocks>,
    paired: bool,
    column_step: u32,
    /// Weights are dequantised two at a time.
    half_arithmetic: bool,
    /// A power of two that divides N.
    result_alignment: u32,
    threads: u32,
    shared_chunks: u32,
    slab_rows: Option<u32>,
    /// The fragment's shape and the subgroup size.
    matrix_units: Option<([u32; 3], u32)>,
    dialect: Dialect,
}

impl Variant {
    pub fn of(product: &Product, target: &Target, tile: Tile) -> Variant {
        let widest_store = if tile.family == Family::Coopmat2 { 8 } else { 4 };
        let fragment = tile.family.fragment(target, product.dtype);
        let depthwise = product.patches.filter(|_| tile.family == Family::Depthwise);
        let takes_steps =
            tile.stages > 0 && !matches!(tile.family, Family::Stationary | Family::Toeplitz) && !tile.family.holds_b();
        let gathers = product.a_loads.access == Access::Gather && takes_steps && !tile.family.steps_by_channels();
        let lists_taps = matches!(
            tile.family,
            Family::Halo | Family::Diagonal | Family::Rolling | Family::Sliding | Family::Toeplitz
        );
        let order = if tile.family == Family::Toeplitz {
            target.capabilities.fragment_order
        } else {
            target.capabilities.sum_order
        };
        let taps = product
            .patches
            .as_ref()
            .filter(|_| lists_taps)
            .map(if tile.family.holds_b() { Taps::unfolded } else { Taps::of })
            .unwrap_or_default();
        // A vocoder has each filter with several dilations, and those share a shader.
        let is_dilated = product.patches.is_some_and(|conv| conv.dilations != [1, 1] || taps.is_folded);
        let mut dialect = target.dialect();
        dialect.unrolls &= fragment.is_none() || !dialect.workarounds.spills_unrolled_fragments;
        Variant {
            merges: false,
            is_split: None,
            tile,
            dtype: product.dtype,
            patches: product.patches.is_some(),
            upsamples: product.patches.is_some_and(|conv| conv.upsampled_size.is_some()),
            is_volume: product.patches.is_some_and(|conv| conv.planes.is_some()),
            ends_halfway: product.patches.is_some_and(|conv| conv.ends_halfway),
            is_phased: product.patches.is_some_and(|conv| conv.is_phased),
            leaks: product.rectifier().map(|rectifier| rectifier != Rectifier::Relu),
            is_dilated: tile.family.steps_by_channels() && is_dilated,
            skips_padding: takes_steps
                && product.has_whole_runs()
                && product.bytes.is_none_or(|[a, _]| a.pads_with_zeros())
                && product.patches.is_some_and(|conv| conv.has_tall_padding())
                // Precut pieces are fetched by whole steps.
                && (tile.family != Family::Precut || product.takes_whole_taps(target, &tile)),
            is_planar: gathers && product.patches.is_some_and(|conv| conv.input_strides[2] == 1),
            group: depthwise.map_or(0, |conv| conv.in_channels / conv.groups) as u32,
            multiplier: depthwise.map_or(1, |conv| conv.out_channels / conv.in_channels) as u32,
            shared_taps: depthwise.map_or([1, 1], |conv| conv.shared_taps()),
            taps,
            diagonal: product.diagonal,
            from_places: product.has_known_places(target, &tile),
            by_places: tile.family == Family::Precut && Cut::is_by_places(target),
            by_row: order == Some(FragmentOrder::ByRow),
            packing: target.packing(product.dtype).filter(|_| tile.family == Family::Packed),
            bytes: product.bytes.unwrap_or_default().map(|bytes| [bytes.is_unsigned, bytes.zero_points.is_some()]),
            takes_whole_steps: product.takes_whole_steps(target, &tile),
            takes_whole_taps: product.takes_whole_taps(target, &tile),
            a: product.a_loads,
            b: product.b_loads,
            feeder: product.feeder.map(|feeder| (feeder.held_depth(), feeder.b_loads.access)),
            blocks: product.right.blocks,
            paired: product.right.second.is_some(),
            column_step: product.right.column_step(),
            half_arithmetic: product.dtype == DType::F16
                && target.capabilities.f16_arithmetic
                && target.capabilities.byte_arithmetic,
            result_alignment: if product.n.is_multiple_of(widest_store) { widest_store as u32 } else { 1 },
            threads: tile.threads(target),
            shared_chunks: tile.shared_chunks(product, target),
            slab_rows: tile.family.stores_by_slabs().then(|| tile.slab_rows(product, target)),
            matrix_units: fragment.map(|fragment| (fragment, target.capabilities.subgroup_size)),
            dialect,
        }
    }

    /// The same for only one of the two ways, which takes the driver a tenth less time to compile.
    pub fn only(self, is_split: bool) -> Variant {
        Variant { is_split: Some(is_split), ..self }
    }

    /// Merging reads no operand, so one shader serves every kind of them.
    pub fn merging(product: &Product, target: &Target) -> Variant {
        let (a, b) = (Loads::GATHER, Loads::GATHER);
        let plain = Variant { blocks: None, half_arithmetic: false, ..Variant::of(product, target, Tile::DIRECT) };
        let (dtype, bytes) = (if product.bytes.is_some() { DType::I8 } else { DType::F32 }, Default::default());
        Variant {
            merges: true,
            dtype,
            bytes,
            patches: false,
            upsamples: false,
            is_volume: false,
            ends_halfway: false,
            is_phased: false,
            leaks: None,
            diagonal: 0,
            feeder: None,
            a,
            b,
            ..plain
        }
    }

    pub fn shader(self, epilogue: &Arc<Epilogue>) -> Arc<Shader> {
        static SHADERS: LazyLock<ShaderCache<(Variant, Arc<Epilogue>)>> = LazyLock::new(ShaderCache::default);
        SHADERS.get((self, epilogue.clone()), || self.build(epilogue))
    }

    fn build(&self, epilogue: &Epilogue) -> Arc<Shader> {
        let tile = &self.tile;
        let mut source = Source::new(self.dtype, epilogue.output, self.dialect);
        source
            .define("TILE_M", tile.m)
            .define("TILE_N", tile.n)
            .define("TILE_K", tile.k)
            .define("PART_M", tile.part[0])
            .define("PART_N", tile.part[1])
            .define("SLICES", tile.slices)
            .define("STAGES", tile.stages)
            .define("AHEAD", tile.ahead)
            .define("THREADS", self.threads)
            .define("SHARED_CHUNKS", self.shared_chunks)
            .define("MAY_SPLIT", self.is_split != Some(false))
            .define("MAY_BE_WHOLE", self.is_split != Some(true))
            .define("PATCHES", self.patches)
            .define("UPSAMPLES", self.upsamples)
            .define("VOLUME", self.is_volume)
            .define("ENDS_HALFWAY", self.ends_halfway)
            .define("PHASED", self.is_phased)
            .define("RECTIFIES", self.leaks.is_some())
            .define("LEAKS", self.leaks == Some(true))
            .define("DILATED", self.is_dilated)
            .define("SKIPS_PADDING", self.skips_padding)
            .define("FROM_PLACES", self.from_places)
            .define("BY_ROW", self.by_row)
            .define("COSTLY_EPILOGUE", epilogue.is_costly)
            .define("PLANAR", self.is_planar)
            .define("DOWN", tile.strip()[0])
            .define("GROUP", self.group)
            .define("MULTIPLIER", self.multiplier)
            .define("ACROSS", self.shared_taps[0])
            .define("STEP", self.shared_taps[1])
            .define("TAPS_DOWN", self.taps.down)
            .define("TAPS_ACROSS", self.taps.across)
            .define("STEP_DOWN", self.taps.step_down)
            .define("DIAGONAL", self.diagonal)
            .define("FOLDED", self.taps.is_folded)
            .define("BYTE_DOTS", Packing::ByteDots as u32)
            .define("HALF_DOTS", Packing::HalfDots as u32)
            .define("HALF_RUNS", Packing::HalfRuns as u32)
            .define("PACKING", self.packing.map_or(0, |packing| packing as u32))
            .define("A_UNSIGNED", self.bytes[0][0])
            .define("A_HAS_ZERO", self.bytes[0][1])
            .define("B_UNSIGNED", self.bytes[1][0])
            .define("B_HAS_ZERO", self.bytes[1][1])
            .define("A_ALONG_K", self.a.along_k)
            .define("B_ALONG_K", self.b.along_k)
            .define("A_ACCESS", self.a.access as u32)
            .define("B_ACCESS", self.b.access as u32)
            .define("WHOLE_STEPS", self.takes_whole_steps)
            .define("WHOLE_TAPS", self.takes_whole_taps)
            .define_if("F16X2", tile.family.takes_pieces())
            .define("PRECUT", tile.family == Family::Precut)
            .define("BY_PLACES", self.by_places)
            .define("CHAINED", self.feeder.is_some())
            .define("HOLDS_B", tile.family.holds_b())
            .define("PAIRED", self.paired)
            .define("COLUMN_STEP", self.column_step)
            .define("RESULT_ALIGNMENT", self.result_alignment);
        loader::define(self.blocks, &mut source);
        if let Some(blocks) = self.blocks {
            let most = if tile.family == Family::Streamed { tile.k / 4 } else { tile.k.min(32) };
            source.define("UNIT", loader::unit(blocks, most)).define("HALF_ARITHMETIC", self.half_arithmetic);
        }
        if tile.family == Family::Stationary {
            source.define("SUBGROUPS", STATIONARY_SUBGROUPS);
        }
        if tile.family == Family::Sliding {
            source.define("MOST_REACH", MOST_REACH);
        }
        if let Some((depth, access)) = self.feeder {
            source.define("HELD_K", depth).define("FEEDER_ACCESS", access as u32);
        }
        if let Some(rows) = self.slab_rows {
            source.define("SLAB_ROWS", rows);
        }
        if let Some((fragment, _)) = self.matrix_units {
            let has_narrow_cells = u64::from(fragment[2]) < chunk_length(self.dtype);
            source.define_fragment(fragment).define("CELLS", 1 + u32::from(has_narrow_cells));
        }
        let numbers = if self.dtype == DType::I8 { " of bytes".to_owned() } else { loader::label(self.blocks) };
        let (name, template) = match (self.merges, self.patches) {
            (true, _) => ("merge splits".to_owned(), "merge"),
            (false, true) if self.upsamples => (format!("upsampling conv{numbers} {tile}"), tile.family.template()),
            (false, true) => (format!("conv{numbers} {tile}"), tile.family.template()),
            (false, false) => (format!("gemm{numbers} {tile}"), tile.family.template()),
        };
        let generated = [("epilogue_fields", epilogue.fields.as_str()), ("epilogue_code", epilogue.code.as_str())];
        let text = source.finish(&format!("product/{template}.comp"), &generated);
        Shader::new(&name, text, self.matrix_units.map(|(_, subgroup_size)| subgroup_size))
    }
}
