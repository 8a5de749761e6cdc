//! Lets a product start at the end of a large tensor that has just been written, as that end is still in the cache.

use std::collections::HashSet;

use super::Kernel;
use crate::primitive::PrimitiveId;
use crate::trace::Stage;

/// Any cache holds the whole of a smaller one.
const FEWEST_ELEMENTS: i64 = 1 << 20;

pub(super) fn alternate(kernels: &mut [Kernel], stage: &Stage) {
    let is_large = |id: PrimitiveId| stage.primitives[id.0].count.eval(&stage.typical_symbols) >= FEWEST_ELEMENTS;
    let mut written_backward = HashSet::new();
    for kernel in kernels {
        let Some(anchor) = kernel.groups[0].anchor else { continue };
        let first = kernel.groups[0].feeder.unwrap_or(anchor);
        let Some(left) = stage.primitives[first.0].op.as_product().map(|of| of.left.values.id) else { continue };
        kernel.runs_backward = (is_large(anchor) || is_large(left)) && !written_backward.contains(&left);
        written_backward.extend(kernel.runs_backward.then_some(kernel.root));
    }
}
