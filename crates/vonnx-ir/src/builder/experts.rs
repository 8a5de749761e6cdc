//! Products in which each token meets the matrices of its own few experts.

use super::{Builder, Result};
use crate::DType;
use crate::primitive::{Factor, Op, Picks, Product, Routine, View};
use crate::symbolic::Dim;

/// With at most this many routes for each expert, few experts are read twice, and grouping would not pay.
const UNGROUPED_ROUTES: i64 = 2;
/// The rows of a group, for up to so many routes for each expert. Half of an expert's last group is padding, on average.
const GROUP_ROWS: [(i64, i64); 2] = [(16, 12), (32, 96)];
const LARGEST_GROUP: i64 = 128;

/// A route is one token's way through one of its experts. This arranges them as the batches of a product.
pub(crate) struct Routes {
    experts: i64,
    /// Int32: each batch's expert.
    picks: View,
    groups: Option<Groups>,
}

/// Batches of rows that share an expert. Those that are not needed pick no expert.
struct Groups {
    /// Int32 `[batches, 1, rows]`: each row's token.
    tokens: View,
    /// Int32 `[tokens, choices]`: each route's row, among those of all batches.
    rows: View,
}

/// Some columns of each expert's matrix.
#[derive(Clone, Copy)]
pub(crate) struct Columns {
    pub first: i64,
    pub step: i64,
    pub count: i64,
}

impl Builder<'_> {
    /// `chosen` is int32 `[tokens, choices]`, each below `experts`.
    pub(crate) fn routes(&self, chosen: &View, experts: i64) -> Result<Routes> {
        let count = chosen.count();
        if self.at_most(&count, UNGROUPED_ROUTES * experts) {
            return Ok(Routes { experts, picks: self.dense(chosen), groups: None });
        }
        let fitting = GROUP_ROWS.into_iter().find(|(_, most)| self.at_most(&count, most * experts));
        let size = fitting.map_or(LARGEST_GROUP, |(size, _)| size);
        let batches = (&count + experts * (size - 1)).floor_div(&size.into());
        let at = |table: &View, index: &View| self.take_along(table, 0, index);

        // The routes by expert, and where each expert's run of them starts.
        let flat = self.flatten(chosen)?;
        let order = self.arg_sort(&flat, &count)?;
        let bounds = self.search(&at(&flat, &order)?, &self.iota(DType::I32, &(experts + 1).into()))?;
        let [starts, ends] = [0, 1].map(|first: i64| self.slice(&bounds, 0, &first.into(), &experts.into(), 1));
        let starts = starts?;
        let own_batches = self.div(self.add(self.sub(ends?, &starts)?, size - 1)?, size)?;
        let batch_ends = self.scan(&own_batches, 0, false)?;
        // What turns a route's place in the order into its row.
        let shifts = self.sub(self.mul(self.sub(&batch_ends, &own_batches)?, size)?, starts)?;

        let picks = self.search(&batch_ends, &self.add(self.iota(DType::I32, &batches), 1)?)?;
        let picks = self.unsqueeze(&picks, 1);
        let all_rows = self.reshape(&self.iota(DType::I32, &(&batches * size)), &[batches, Dim::ONE, size.into()])?;
        // The padding repeats other experts' tokens.
        let routes = at(&order, &self.sub(all_rows, self.unsqueeze(&at(&shifts, &picks)?, 2))?)?;
        let places = self.routine(Routine::LastWriter, &[&order], DType::I32, chosen.shape());
        let groups =
            Groups { tokens: self.div(routes, &chosen.shape()[1])?, rows: self.add(places, at(&shifts, chosen)?)? };
        Ok(Routes { experts, picks, groups: Some(groups) })
    }
}

impl Routes {
    /// From `[tokens, width]` to a row for each route, in batches.
    pub fn scatter(&self, b: &Builder, x: &View) -> Result<View> {
        match &self.groups {
            Some(groups) => b.take_along(x, 0, &groups.tokens),
            None => {
                let shape = [self.picks.shape(), &[Dim::ONE, x.shape()[1].clone()]].concat();
                b.expand(&b.unsqueeze(&b.unsqueeze(&b.dense(x), 1), 1), &shape)
            }
        }
    }

    /// From batches to `[tokens, choices, width]`.
    pub fn gather(&self, b: &Builder, rows: &View) -> Result<View> {
        match &self.groups {
            Some(groups) => {
                let shape = [&rows.shape()[0] * &rows.shape()[2], rows.shape()[3].clone()];
                b.take_along(&b.reshape(rows, &shape)?, 0, &groups.rows)
            }
            None => b.squeeze(rows, &[2]),
        }
    }

    /// Each batch's row of `[experts, width]`, which broadcasts to the batch's rows.
    pub fn look_up(&self, b: &Builder, table: &View) -> Result<View> {
        Ok(b.unsqueeze(&b.take_along(table, 0, &self.picks)?, 2))
    }

    /// Each batch times its expert's matrix. `matrices` has the dense columns of all, in the type of `rows`.
    pub fn multiply(&self, b: &Builder, rows: &View, matrices: &Factor, columns: Columns) -> Result<View> {
        let (outer, depth) = rows.shape().split_at(3);
        let left = match rows.layout.strides[1] == 0 && self.groups.is_none() {
            true => rows.clone(),
            false => {
                b.reshape(&b.dense(rows), &[&outer[0] * &outer[1], Dim::ONE, outer[2].clone(), depth[0].clone()])?
            }
        };
        let Columns { first, step, count } = columns;
        let picks = Picks { index: self.picks.clone(), matrices: self.experts, first, step, columns: count.into() };
        let left = Factor::plain(&left).expect("it has the type of the weights");
        let product =
            Product { left, patches: None, prologue: None, right: matrices.clone(), picks: Some(Box::new(picks)) };
        let shape = [outer, &[count.into()]].concat();
        b.check_shape(&shape)?;
        Ok(b.rewritten(b.push_dense(Op::Product(Box::new(product)), rows.dtype, &shape)))
    }
}
