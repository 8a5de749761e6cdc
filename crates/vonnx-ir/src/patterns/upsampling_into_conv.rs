//! `conv(upsample(x))`, by the nearest pixel, becomes a convolution that divides its coordinates and reads `x`.
//! Where it pays, it is computed by phases instead.

use super::Pattern;
use super::look::{Look, through};
use crate::builder::Builder;
use crate::miss::{Match, Mismatch, require};
use crate::primitive::{Function, Layout, Op, View};

pub(super) const PATTERN: Pattern = Pattern { name: "upsampling into convolution", rewrite };

/// A kernel counts coordinates in fractions of a pixel, and in 32 bits.
const MOST_FRACTIONS: i64 = 1 << 30;

fn rewrite(b: &Builder, result: &View) -> Match<View> {
    let Op::Product(mut product) = b.op(result) else { return Err(Mismatch::Unrelated) };
    let (large, Some(patches)) =
        (product.left.values.clone(), product.patches.as_mut().filter(|of| of.planes.is_none()))
    else {
        return Err(Mismatch::Unrelated);
    };
    let small = before_upsampling(Look { b, dtype: large.dtype }, &large).ok_or(Mismatch::Unrelated)?;
    require(
        [0, 3].iter().all(|&axis| small.shape()[axis] == large.shape()[axis]),
        "it enlarges the batch or channels",
    )?;
    for axis in 0..2 {
        let (old, new) = (&small.shape()[1 + axis], &large.shape()[1 + axis]);
        let reach = &patches.out_size[axis] * patches.strides[axis] + &patches.kernel[axis] * patches.dilations[axis];
        let fits = new.exact_div(old).is_some() || b.at_most((reach + &patches.pads[axis] + new) * old, MOST_FRACTIONS);
        require(fits, "the images are too large for a factor that is not whole")?;
    }
    let small = b.loadable_images(&b.cast(&small, large.dtype));
    if b.suits_phases(&small, &large, patches, &product.right.values) && result.dtype == large.dtype {
        return Ok(b.conv_by_phases(&small, &product.right.values)?);
    }
    patches.upsampled_size = Some([1, 2].map(|axis| large.shape()[axis].clone()));
    product.left.values = small;
    Ok(b.push_dense(Op::Product(product), result.dtype, result.shape()))
}

fn before_upsampling(look: Look, large: &View) -> Option<View> {
    let taken = Some(look.unconverted(large)).filter(|taken| taken.shape() == large.shape())?;
    let Op::Take { source, picks } = look.b.op(&taken) else { return None };
    let Layout { mut shape, mut strides, offset } = through(&taken, &source)?.layout;
    for pick in picks {
        let index = through(&taken, &pick.index)?;
        let axis = index.layout.strides.iter().position(|stride| *stride != 0)?;
        (matches!(look.b.op(&index), Op::Map(Function::Div, _)) && strides[axis] == 0).then_some(())?;
        let expected =
            look.b.along(&look.b.upsampling_index(&pick.extent, &large.shape()[axis]).ok()?, axis, large.rank());
        (index == look.b.expand(&expected, large.shape()).ok()?).then_some(())?;
        (shape[axis], strides[axis]) = (pick.extent, pick.stride);
    }
    Some(source.with_layout(Layout::new(shape, strides, offset)))
}
