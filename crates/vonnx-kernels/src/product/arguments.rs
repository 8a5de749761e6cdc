//! Fills the uniform block of `shaders/product/args.glsl`.

use vonnx_gpu::Args;
use vonnx_ir::DType;

use super::cover::Cover;
use super::cut::Cut;
use super::tile::FLAT_THREADS;
use super::turns::Turns;
use super::{Choice, Conv, Family, Product};
use crate::matrix::{element_bytes, push_divisor};
use crate::{Gemm, OUTPUT, Rectifier, Target, WORKSPACE, operand};

/// How a dispatch numbers its tiles, or its threads' results: `fast` varies fastest, then `slow`, split and batch.
pub(super) struct Numbering {
    pub workgroups: u64,
    pub splits: u64,
    work_items: u64,
    fast: u64,
    slow: u64,
    rows_first: bool,
    split_length: u64,
    merges: bool,
    blocks: [u64; 2],
    turns: Option<Turns>,
}

impl Numbering {
    pub fn of(product: &Product, target: &Target, Choice { tile, splits }: Choice) -> Numbering {
        let Product { m, n, .. } = *product;
        if tile.family == Family::Direct {
            let (fast, slow) = if product.patches.is_some() { (product.batches() * n, n) } else { (n, m) };
            return Numbering::flat(product.batches() * m * n, fast, slow);
        }
        let Cover { rows, depth, blocks } = product.cover(target, &tile);
        let split_length = depth.div_ceil(splits.into()).next_multiple_of(tile.k.into());
        let splits = depth.div_ceil(split_length);
        let turns = tile.family.holds_b().then(|| Turns::of(product, target, &tile));
        let (rows, cols) =
            (turns.map_or(rows.div_ceil(tile.m.into()), |turns| turns.workgroups), n.div_ceil(tile.n.into()));
        // Workgroups that run together then share a piece of the larger operand, and the smaller stays in the cache.
        let rows_first = m < n;
        let (fast, slow) = if rows_first { (rows, cols) } else { (cols, rows) };
        let workgroups = (rows * product.batches() * cols).saturating_mul(splits);
        Numbering {
            workgroups,
            splits,
            rows_first,
            split_length,
            blocks,
            turns,
            ..Numbering::flat(workgroups, fast, slow)
        }
    }

    pub fn merging(product: &Product, splits: u64) -> Numbering {
        let each = 4 * product.matrices();
        Numbering {
            splits,
            merges: true,
            ..Numbering::flat(product.partial_sums() / each, product.n.div_ceil(each), product.m)
        }
    }

    fn flat(work_items: u64, fast: u64, slow: u64) -> Numbering {
        let workgroups = work_items.div_ceil(FLAT_THREADS.into());
        let (splits, rows_first, split_length) = (1, false, 0);
        Numbering {
            workgroups,
            splits,
            work_items,
            fast,
            slow,
            rows_first,
            split_length,
            merges: false,
            blocks: [1, 1],
            turns: None,
        }
    }
}

/// Sizes were checked when the product was made. A stride past 32 bits belongs to an axis of size 1, and is not used.
pub(super) fn arguments(product: &Product, numbering: &Numbering, cut: Option<Cut>, output: DType) -> Args {
    let Product { m, n, k, a, b, .. } = *product;
    let (bytes, batches) = (element_bytes(product.dtype), product.batches());
    let mut args = Args::default();
    args.pointer(OUTPUT, product.place.map_or(0, |[offset, _]| offset * element_bytes(output)));
    args.pointer_if(numbering.splits > 1, WORKSPACE, cut.map_or(0, |cut| cut.bytes()));
    args.pointer_if(!numbering.merges, operand(0), a.offset * bytes);
    args.pointer_if(!numbering.merges, operand(1), b.offset * bytes);
    for stride in a.batch_strides.into_iter().chain(b.batch_strides) {
        args.u64(stride * bytes);
    }
    let [rows_per_batch, cols_per_batch, pitch] =
        if product.patches.is_some() { [0, n, batches * n] } else { [m, 0, n / product.matrices()] };
    for value in [m, n, k, batches, a.row_stride, a.col_stride, b.col_stride, b.row_stride] {
        args.u32(value as u32);
    }
    let result_pitch = product.place.map_or(pitch, |[_, pitch]| pitch);
    for value in [rows_per_batch, cols_per_batch, result_pitch, numbering.work_items, numbering.split_length] {
        args.u32(value as u32);
    }
    args.u32(u32::from(numbering.rows_first) | u32::from(product.runs_backward) << 1);
    for divisor in [numbering.fast, numbering.slow, numbering.splits, product.batch[1]] {
        push_divisor(&mut args, divisor);
    }
    if let Some(conv) = product.patches.as_ref().filter(|_| !numbering.merges) {
        push_patches(&mut args, conv, numbering.blocks);
    }
    let right = product.right;
    if right.second.is_some() || (right.blocks.is_some() && !numbering.merges) {
        let gemm = Gemm { dtype: product.dtype, batch: product.batch, m, n: pitch, k, a, b };
        right.push_other_pointers(&gemm, &mut args);
        args.u32(right.blocks.map_or(0, |blocks| blocks.count(k) as u32)).u32(0);
    }
    if let Some(feeder) = product.feeder.filter(|_| !numbering.merges) {
        feeder.push(&mut args);
    }
    if let Some(turns) = numbering.turns {
        args.u32(turns.rows as u32).u32(turns.lines as u32);
    }
    if let Some(cut) = cut.filter(|_| !numbering.merges) {
        cut.push_places(&mut args);
    }
    right.push_picks(&mut args);
    if let Some(bytes) = product.bytes {
        for zero_points in bytes.map(|bytes| bytes.zero_points.filter(|_| !numbering.merges)) {
            let (index, offset, _) = zero_points.unwrap_or_default();
            args.pointer_if(zero_points.is_some(), operand(index), offset);
        }
        args.u32(bytes[1].zero_points.map_or(0, |(_, _, stride)| stride as u32)).u32(bytes[0].padding().into());
    }
    args
}

fn push_patches(args: &mut Args, conv: &Conv, blocks: [u64; 2]) {
    let channels = conv.in_channels / conv.groups;
    let all_channels = channels * conv.planes.map_or(1, |planes| planes.kernel);
    for divisor in [conv.out_size[1], conv.out_size[0], all_channels, conv.kernel[1], blocks[1], blocks[0]] {
        push_divisor(args, divisor);
    }
    let [[down, per_row], [across, per_col]] = [0, 1].map(|axis| conv.subdivision(axis));
    if conv.upsampled_size.is_some() {
        push_divisor(args, per_row);
        push_divisor(args, per_col);
    }
    if let Some(planes) = conv.planes {
        push_divisor(args, planes.out_size);
        push_divisor(args, channels);
        for value in [planes.in_size, planes.stride, planes.dilation, planes.pad, planes.input_stride, 0] {
            args.u32(value as u32);
        }
    }
    args.u32((conv.in_size[0] * per_row) as u32).u32((conv.in_size[1] * per_col) as u32);
    for [y, x] in [conv.strides, conv.dilations, conv.pads] {
        args.u32((y * down) as u32).u32((x * across) as u32);
    }
    for stride in &conv.input_strides[..3] {
        args.u32(*stride as u32);
    }
    args.u32(if let Some(Rectifier::Leaky(slope)) = conv.rectifier { slope } else { 0 });
}
