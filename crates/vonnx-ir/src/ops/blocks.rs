//! Moves blocks of pixels into channels and back.

use super::normalization::positive;
use super::prelude::*;
use crate::schedule::SHORTEST_SCATTERED_RUN;

pub(super) const OPERATORS: &[Operator] = &[
    operator("DepthToSpace", 1..=1, |site| parse(site).and(same_type(site)), depth_to_space),
    operator("SpaceToDepth", 1..=1, |site| parse(site).and(same_type(site)), space_to_depth),
];

/// The side of a block, and whether the channel varies faster than the place in the block.
fn parse(node: &Node) -> Result<(Dim, bool)> {
    Ok((positive(node, "blocksize")?.into(), node.choice("mode", &["DCR", "CRD"])? == "DCR"))
}

fn image<'a>(call: &'a Call) -> Result<[&'a Dim; 4]> {
    match call.input(0).shape() {
        [batch, channels, height, width] => Ok([batch, channels, height, width]),
        other => bail!("its input has rank {}, but needs 4", other.len()),
    }
}

fn depth_to_space(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let ((side, channel_last), [batch, channels, height, width]) = (parse(call)?, image(call)?);
    let (side, depth) = (&side, &channels.floor_div(&(&side * &side)));
    let (cut, order) = match channel_last {
        true => ([batch, side, side, depth, height, width], [0, 3, 4, 1, 5, 2]),
        false => ([batch, depth, side, side, height, width], [0, 1, 4, 2, 5, 3]),
    };
    let blocks = b.permute(&b.reshape(call.input(0), &cut.map(Dim::clone))?, &order)?;
    let shape = [batch.clone(), depth.clone(), height * side, width * side];
    // Channels that are last stay so, for the next convolution.
    if blocks.layout().strides[1] == 1 && b.hint(depth) >= SHORTEST_SCATTERED_RUN {
        let last = b.reshape(&b.move_axis(&blocks, 1, 5), &[0, 2, 3, 1].map(|axis| shape[axis].clone()))?;
        return Ok(vec![b.move_axis(&last, 3, 1)]);
    }
    Ok(vec![b.reshape(&blocks, &shape)?])
}

fn space_to_depth(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let ((side, channel_last), [batch, channels, height, width]) = (parse(call)?, image(call)?);
    let [rows, columns] = [height, width].map(|size| size.floor_div(&side));
    let cut = b.reshape(call.input(0), &[batch, channels, &rows, &side, &columns, &side].map(Dim::clone))?;
    let blocks = b.permute(&cut, if channel_last { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] })?;
    Ok(vec![b.reshape(&blocks, &[batch.clone(), channels * &side * &side, rows, columns])?])
}
