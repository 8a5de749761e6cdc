//! Normalisation over groups of channels that are innermost in memory, with an epilogue.

use std::sync::{Arc, LazyLock};

use vonnx_gpu::{Args, Shader};
use vonnx_ir::DType;
use vonnx_ir::builder::WIDEST_GROUP;

use crate::matrix::{Access, check_float, count, element_bytes, push_divisor};
use crate::slabs::{self, MOST_SWEEPS, THREADS};
use crate::source::Dialect;
use crate::{Epilogue, Launch, Launches, Matrix, OUTPUT, ShaderCache, Target, WORKSPACE, operand};

/// The least that memory delivers, and the run from which it delivers at full speed.
const SECTOR_BYTES: u64 = 32;
const LINE_BYTES: u64 = 128;
/// Up to here, a workgroup is through its elements before a second dispatch would have paid off.
const MOST_ELEMENTS_ALONE: u64 = 48 << 10;
const WORKGROUPS_PER_UNIT: u64 = 2;
/// From here on, twice as many hide more of memory's latency than merging their moments costs.
const LARGE_BYTES: u64 = 32 << 20;

/// The result is dense, `[batch, pixels, groups * each]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupNorm {
    /// F16 or F32.
    pub dtype: DType,
    pub batch: u64,
    pub pixels: u64,
    pub groups: u64,
    /// The channels of a group, at most [`WIDEST_GROUP`].
    pub each: u64,
    pub epsilon: f32,
    /// Pixels by contiguous channels, in operand 0. The second batch stride is an image's.
    pub x: Matrix,
}

/// How the work is shared out. A workgroup takes some groups over one part of an image's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupBlocks {
    pub groups: u64,
    pub parts: u64,
    /// A first dispatch measures each part, and a second merges what it found. Otherwise there is one, in which
    /// each workgroup measures its groups over the whole image.
    pub merges: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Variant {
    dtype: DType,
    width: u32,
    measures: bool,
    dialect: Dialect,
}

impl GroupNorm {
    pub fn launches(&self, target: &Target, epilogue: &Arc<Epilogue>, args: &Args) -> Result<Launches, String> {
        self.launches_with(target, self.choose(target)?, epilogue, args)
    }

    /// Narrow slabs over whole images where those are small, and otherwise enough wide ones to fill the device.
    pub fn choose(&self, target: &Target) -> Result<GroupBlocks, String> {
        self.check()?;
        let group_bytes = self.each * element_bytes(self.dtype);
        let slabs = || (1..=self.groups.min(LINE_BYTES)).map(|groups| GroupBlocks { groups, parts: 1, merges: false });
        let first = |suits: &dyn Fn(u64) -> bool| {
            slabs().find(|slab| self.accepts(slab) && (slab.groups == self.groups || suits(slab.groups * group_bytes)))
        };
        let narrow = first(&|bytes| bytes >= SECTOR_BYTES).ok_or("no kernel fits this group norm")?;
        let is_small = self.pixels * narrow.groups * self.each <= MOST_ELEMENTS_ALONE;
        let wide = first(&|bytes| bytes >= LINE_BYTES && bytes % SECTOR_BYTES == 0);
        let is_large = self.batch * self.pixels * self.groups * group_bytes >= LARGE_BYTES;
        let (slab, per_unit) =
            if is_small { (narrow, 1) } else { (wide.unwrap_or(narrow), WORKGROUPS_PER_UNIT << u32::from(is_large)) };
        let columns = self.batch * self.groups.div_ceil(slab.groups);
        let sweeps = self.pixels.div_ceil(self.sweep(&slab));
        let filling = (per_unit * u64::from(target.capabilities.compute_units) / columns).min(sweeps);
        let parts = filling.max(sweeps.div_ceil(MOST_SWEEPS));
        Ok(GroupBlocks { parts, merges: !is_small && parts > 1, ..slab })
    }

    /// Whether a slab's channels are whole loads, with a thread for each load and for each group.
    pub fn accepts(&self, blocks: &GroupBlocks) -> bool {
        let channels = blocks.groups * self.each;
        let fits = channels.is_multiple_of(self.width()) && channels <= THREADS * self.width();
        fits && (1..=THREADS).contains(&blocks.groups) && blocks.parts > 0
    }

    /// The dispatches for any blocks that this norm [accepts](GroupNorm::accepts).
    pub fn launches_with(
        &self,
        target: &Target,
        blocks: GroupBlocks,
        epilogue: &Arc<Epilogue>,
        epilogue_args: &Args,
    ) -> Result<Launches, String> {
        self.check().and(check_float("a group norm's result", epilogue.output))?;
        if !self.accepts(&blocks) {
            return Err(format!("{blocks:?} cannot run this group norm"));
        }
        let part_pixels = self.pixels.div_ceil(blocks.parts);
        let (parts, slabs) = (self.pixels.div_ceil(part_pixels), self.groups.div_ceil(blocks.groups));
        let workgroups = self.batch * parts * slabs;
        let launch = |measures: bool, epilogue: Option<&Arc<Epilogue>>| {
            let (mut args, bytes) = (Args::default(), element_bytes(self.dtype));
            args.pointer_if(epilogue.is_some(), OUTPUT, 0).pointer_if(blocks.merges, WORKSPACE, 0);
            args.pointer(operand(0), self.x.offset * bytes);
            args.u64(self.x.batch_strides[1] * bytes).u64(self.x.row_stride * bytes);
            let team_shift = (THREADS / blocks.groups).ilog2().into();
            for size in [self.pixels, self.groups, blocks.groups, part_pixels, self.sweep(&blocks), team_shift] {
                args.u32(size as u32);
            }
            args.u32(workgroups as u32).f32(self.epsilon);
            for divisor in [self.each, self.lanes(&blocks), slabs, parts] {
                push_divisor(&mut args, divisor);
            }
            if epilogue.is_some() {
                args.extend(epilogue_args);
            }
            let variant =
                Variant { dtype: self.dtype, width: self.width() as u32, measures, dialect: target.dialect() };
            Ok::<_, String>(vec![Launch {
                shader: variant.shader(epilogue),
                grid: target.fold_grid(workgroups)?,
                args,
            }])
        };
        let label = format!("group norm x{}", self.width());
        Ok(match blocks.merges {
            false => Launches { phases: vec![launch(true, Some(epilogue))?], label, ..Launches::default() },
            true => Launches {
                prepares: None,
                phases: vec![launch(true, None)?, launch(false, Some(epilogue))?],
                workspace_bytes: 16 * self.batch * self.groups * parts,
                label: format!("{label} in parts"),
            },
        })
    }

    fn check(&self) -> Result<(), String> {
        check_float("a group norm's input", self.dtype)?;
        count("the number of a group norm's pixels", &[self.batch, self.pixels])?;
        count("the number of a group norm's channels", &[self.batch, self.groups, self.each])?;
        match self.each <= WIDEST_GROUP as u64 && (self.x.col_stride == 1 || self.groups * self.each == 1) {
            true => Ok(()),
            false => Err(format!("a group norm takes up to {WIDEST_GROUP} contiguous channels in a group")),
        }
    }

    /// The channels that a thread takes.
    fn width(&self) -> u64 {
        let access = self.x.row_access(4, [1, self.batch], self.pixels, self.groups * self.each);
        if access == Access::Whole { 4 } else { 1 }
    }

    /// The threads that cover a slab's channels.
    fn lanes(&self, blocks: &GroupBlocks) -> u64 {
        blocks.groups * self.each / self.width()
    }

    /// The pixels that a workgroup covers at once.
    fn sweep(&self, blocks: &GroupBlocks) -> u64 {
        THREADS / self.lanes(blocks)
    }
}

impl Variant {
    fn shader(self, epilogue: Option<&Arc<Epilogue>>) -> Arc<Shader> {
        type Key = (Variant, Option<Arc<Epilogue>>);
        static SHADERS: LazyLock<ShaderCache<Key>> = LazyLock::new(ShaderCache::default);
        SHADERS.get((self, epilogue.cloned()), || {
            let text = slabs::text("norm/groups.comp", self.dtype, self.dialect, epilogue.map(Arc::as_ref), |source| {
                source.define("WIDTH", self.width).define("MEASURES", self.measures);
            });
            Shader::new(if epilogue.is_some() { "group norm" } else { "group moments" }, text, None)
        })
    }
}
