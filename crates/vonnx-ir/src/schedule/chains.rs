//! Joins the kernels of two products if one widens narrow rows and the other narrows them again, as in the MLP of a
//! vision transformer's first stages. The wide matrix between them is then never stored.

use super::{Kernel, Schedule};
use crate::DType;
use crate::primitive::{Op, Product};
use crate::trace::Stage;

/// What a device's kernel for two products takes.
#[derive(Clone, Copy, Debug)]
pub struct ChainLimits {
    /// Of the first product's rows, and of the second one's results.
    pub widest: i64,
    /// The columns between them come in steps of so many.
    pub step: i64,
    /// With fewer, it would leave much of the device idle.
    pub fewest_rows: i64,
}

pub(super) fn join(schedule: &mut Schedule, stage: &Stage, limits: ChainLimits) {
    let mut reads = vec![0usize; stage.primitives.len()];
    let operands =
        schedule.kernels.iter().flat_map(Kernel::members).flat_map(|id| stage.primitives[id.0].op.operands());
    let kept = stage.exports.iter().map(|export| export.id).chain(stage.homes.keys().copied());
    operands.map(|view| view.id).chain(kept).for_each(|id| reads[id.0] += 1);

    let mut places: Vec<Option<usize>> = vec![None; stage.primitives.len()];
    let mut kernels: Vec<Option<Kernel>> = Vec::with_capacity(schedule.kernels.len());
    for mut kernel in std::mem::take(&mut schedule.kernels) {
        let left = plain_product(&kernel, stage).map(|product| product.left.values.id).filter(|id| reads[id.0] == 1);
        let earlier = left.and_then(|id| places[id.0]).map(|place| &mut kernels[place]);
        let gains = |first: &mut Kernel| is_chain([first, &kernel], stage, &schedule.stored, limits).is_some();
        if let Some(first) = earlier.and_then(|earlier| earlier.take_if(gains)) {
            schedule.stored[first.root.0] = false;
            let group = &mut kernel.groups[0];
            group.feeder = first.groups[0].anchor;
            group.inlined.extend(first.members());
            group.inlined.sort_unstable();
            group.inlined.dedup();
        }
        places[kernel.root.0] = Some(kernels.len());
        kernels.push(Some(kernel));
    }
    schedule.kernels = kernels.into_iter().flatten().collect();
}

/// The kernel's only product, if that is in f16.
fn plain_product<'a>(kernel: &Kernel, stage: &'a Stage) -> Option<&'a Product> {
    let group = &kernel.groups[0];
    let anchor = &stage.primitives[group.anchor.filter(|_| group.partner.is_none() && group.feeder.is_none())?.0];
    let is_f16 =
        |product: &&Product| [&product.left.values, &product.right.values].iter().all(|of| of.dtype == DType::F16);
    anchor.op.as_product().filter(is_f16).filter(|_| anchor.dtype == DType::F16)
}

fn is_chain([first, second]: [&Kernel; 2], stage: &Stage, stored: &[bool], limits: ChainLimits) -> Option<()> {
    let [widening, narrowing] = [plain_product(first, stage)?, plain_product(second, stage)?];
    let [inputs, between] = [widening.left_matrix()?, narrowing.left_matrix()?];
    let (rows, root) = (&inputs.shape()[0], &stage.primitives[first.root.0]);
    let is_whole = between.layout.is_dense() && between.shape() == [rows.clone(), widening.columns().clone()];
    let is_in_order = root.op.as_product().is_some() || matches!(root.op, Op::Map(..));
    (is_whole && is_in_order && first.groups[0].scatter.is_none() && root.count == between.count()).then_some(())?;

    let [depth, width, columns] =
        [widening.depth().fixed()?, widening.columns().fixed()?, narrowing.columns().fixed()?];
    let fits = depth.max(columns) <= limits.widest && width % limits.step == 0 && columns % 8 == 0;
    // The first epilogue loads element by element, which suits a bias but not a residual.
    let steps = first.members().filter(|&id| Some(id) != first.groups[0].anchor);
    let mut loaded = steps.flat_map(|id| stage.primitives[id.0].op.operands()).filter(|view| stored[view.id.0]);
    let loads_little = loaded.all(|view| stage.primitives[view.id.0].count.fixed().is_some_and(|count| count <= width));
    let gains = width >= depth + columns && rows.eval(&stage.typical_symbols) >= limits.fewest_rows;
    (fits && depth > 0 && columns > 0 && loads_little && gains).then_some(())
}
