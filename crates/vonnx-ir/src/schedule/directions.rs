//! Lets a product start at the end of a large tensor that has just been written, as that end is still in the cache.

use std::collections::HashSet;

use super::Kernel;
use crate::trace::Stage;

/// Any cache holds the whole of a smaller one.
const FEWEST_ELEMENTS: i64 = 1 << 20;

pub(super) fn alternate(kernels: &mut [Kernel], stage: &Stage) {
    let mut written_backward = HashSet::new();
    for kernel in kernels {
        let anchor = kernel.groups[0].anchor.map(|id| &stage.primitives[id.0]);
        let Some((anchor, product)) = anchor.and_then(|anchor| Some((anchor, anchor.op.as_product()?))) else {
            continue;
        };
        let left = product.left.values.id;
        let is_large = [anchor, &stage.primitives[left.0]]
            .iter()
            .any(|each| each.count.eval(&stage.typical_symbols) >= FEWEST_ELEMENTS);
        kernel.runs_backward = is_large && !written_backward.contains(&left);
        written_backward.extend(kernel.runs_backward.then_some(kernel.root));
    }
}
