//! The attributes that convolution and pooling share.

use super::prelude::*;
use crate::builder::Window;

/// Far above any real model, and low enough that no size derived from them overflows.
pub(crate) const LARGEST_ATTRIBUTE: i64 = 1 << 24;

/// The attributes that list integers, each with its least value.
const LISTS: [(&str, i64); 6] =
    [("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("pads", 0), ("output_padding", 0), ("output_shape", 0)];

pub(crate) struct Sliding<'a> {
    node: &'a Node,
    auto_pad: &'static str,
}

impl<'a> Sliding<'a> {
    pub fn parse(node: &'a Node) -> Result<Sliding<'a>> {
        for (name, least) in LISTS {
            let values = node.ints(name)?.unwrap_or_default();
            let is_sane = values.iter().all(|value| (least..=LARGEST_ATTRIBUTE).contains(value));
            ensure!(is_sane, "its {name} are {values:?}, but must be from {least} to {LARGEST_ATTRIBUTE}");
        }
        let is_blank = node.optional_string("auto_pad")? == Some("");
        let modes = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"];
        Ok(Sliding { node, auto_pad: if is_blank { modes[0] } else { node.choice("auto_pad", &modes)? } })
    }

    /// Whether nothing in its attributes asks for padding.
    pub fn is_unpadded(&self) -> bool {
        let has_no_pads = self.node.ints("pads").is_ok_and(|pads| pads.unwrap_or_default().iter().all(|&pad| pad == 0));
        has_no_pads && !self.auto_pad.starts_with("SAME")
    }

    /// A list with `count` values, or the default for each. ONNX Runtime's convolutions ignore any more.
    pub fn list(&self, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
        let given = self.node.ints(name)?.filter(|values| !values.is_empty());
        let values = given.map_or(vec![default; count], |values| values.iter().copied().take(count).collect());
        ensure!(values.len() == count, "it has {} {name}, but needs {count}", values.len());
        Ok(values)
    }

    /// The window of `kernel` along each axis of `sizes`, and the padding after that axis.
    pub fn windows(&self, b: &Builder, sizes: &[Dim], kernel: &[Dim]) -> Result<(Vec<Window>, Vec<Dim>)> {
        let rank = sizes.len();
        ensure!(kernel.len() == rank, "its kernel has {} spatial axes, but its input has {rank}", kernel.len());
        let (strides, dilations) = (self.list("strides", rank, 1)?, self.list("dilations", rank, 1)?);
        let pads = if self.auto_pad == "NOTSET" { self.list("pads", 2 * rank, 0)? } else { vec![0; 2 * rank] };
        let (rounds_up, is_pooling) = (self.node.flag("ceil_mode", false)?, self.node.op_type.ends_with("Pool"));
        let keeps_overhang = is_pooling || self.node.op_type == "DeformConv";
        let along = |axis: usize| {
            let (size, stride, dilation) = (&sizes[axis], strides[axis], dilations[axis]);
            let (before, mut after) = (pads[axis].into(), Dim::from(pads[rank + axis]));
            let mut window = Window { size: kernel[axis].clone(), stride, dilation, before, count: Dim::ZERO };
            if self.auto_pad.starts_with("SAME") {
                window.count = (size + (stride - 1)).floor_div(&stride.into());
                let total = window.reach() - size;
                window.before = self.padding_before(b, &total, is_pooling);
                after = total - &window.before;
            } else {
                let room = size + &window.before + &after - window.span();
                // ONNX Runtime divides toward zero, which keeps one window that overhangs by less than a stride.
                let overhangs = keeps_overhang && stride > 1 && !rounds_up && b.below(&room, 0);
                let slack = if rounds_up || overhangs { stride - 1 } else { 0 };
                window.count = (room + slack).floor_div(&stride.into()) + 1;
                // A last window that would start in the padding is left out.
                if rounds_up && b.at_most(size + &window.before, (&window.count - 1) * stride) {
                    window.count = window.count - 1;
                }
            }
            ensure!(b.at_most(0, &window.count), "its kernel is larger than its padded input of {:?}", b.hints(sizes));
            Ok((window, after))
        };
        (0..rank).map(along).collect()
    }

    /// The part of a `total` padding that `SAME` puts before an axis.
    ///
    /// The total is negative where the windows leave elements over. ONNX Runtime then skips about half of those at
    /// the start, and counts one fewer for a convolution.
    fn padding_before(&self, b: &Builder, total: &Dim, is_pooling: bool) -> Dim {
        let leaning = total + i64::from(self.auto_pad == "SAME_LOWER");
        if b.at_most(0, total) {
            return leaning.floor_div(&2.into());
        }
        let spare = -&leaning - i64::from(!is_pooling);
        if b.below(&spare, 2) { Dim::ZERO } else { -&spare.floor_div(&2.into()) }
    }

    /// For a transposed convolution: the windows, of which there are `counts`, and the sizes that they spread over.
    pub fn transposed(&self, b: &Builder, counts: &[Dim], kernel: &[Dim]) -> Result<(Vec<Window>, Vec<Dim>)> {
        let rank = counts.len();
        ensure!(kernel.len() == rank, "its kernel has {} spatial axes, but its input has {rank}", kernel.len());
        let (strides, dilations) = (self.list("strides", rank, 1)?, self.list("dilations", rank, 1)?);
        let pads = if self.auto_pad == "NOTSET" { self.list("pads", 2 * rank, 0)? } else { vec![0; 2 * rank] };
        let extra = self.list("output_padding", rank, 0)?;
        let asked = match self.node.ints("output_shape")?.unwrap_or_default() {
            [] => None,
            // Some exporters list the batch and the channels too.
            sizes if sizes.len() == rank + 2 => Some(sizes[2..].to_vec()),
            _ => Some(self.list("output_shape", rank, 0)?),
        };
        let along = |axis: usize| {
            let (count, stride, dilation) = (counts[axis].clone(), strides[axis], dilations[axis]);
            let mut window = Window { size: kernel[axis].clone(), stride, dilation, before: pads[axis].into(), count };
            let covered = window.reach() + extra[axis];
            let size = match &asked {
                Some(sizes) => sizes[axis].into(),
                None if self.auto_pad.starts_with("SAME") => b.smaller(&window.count * stride, &covered),
                None => return (window, covered - pads[axis] - pads[rank + axis]),
            };
            window.before =
                (b.larger(covered - &size, 0) + i64::from(self.auto_pad != "SAME_UPPER")).floor_div(&2.into());
            (window, size)
        };
        Ok((0..rank).map(along).unzip())
    }
}
