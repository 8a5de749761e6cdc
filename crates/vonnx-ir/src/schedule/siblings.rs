//! Finds products that have the same left matrix and as many results, as those of Q, K and V have.

use super::Kernel;
use crate::primitive::{Primitive, View};
use crate::symbolic::Dim;

/// The planner seldom brings together kernels that are further apart than this.
const NEARBY: usize = 4;

pub(super) fn count(kernels: &mut [Kernel], primitives: &[Primitive]) {
    let families: Vec<_> = kernels.iter().map(|kernel| family(kernel, primitives)).collect();
    for (index, kernel) in kernels.iter_mut().enumerate().filter(|(index, _)| families[*index].is_some()) {
        let nearby = &families[index.saturating_sub(NEARBY)..families.len().min(index + NEARBY + 1)];
        kernel.siblings = nearby.iter().filter(|&other| *other == families[index]).count() as u32;
    }
}

fn family<'a>(kernel: &Kernel, primitives: &'a [Primitive]) -> Option<(&'a View, &'a Dim)> {
    let group = &kernel.groups[0];
    let product = &primitives[group.anchor.filter(|_| group.partner.is_none())?.0];
    let matrices = product.op.as_product().filter(|product| product.patches.is_none())?;
    Some((&matrices.left.values, &product.count))
}
