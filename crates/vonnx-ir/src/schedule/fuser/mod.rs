//! Decides for each primitive whether it is stored or inlined.

mod anchors;

use std::collections::HashSet;

use super::access::{Access, Use, halves_rows, is_whole, moves_runs, repeats_channels, repeats_rows};
use super::traits::Traits;
use super::{Group, Kernel, Rows, Schedule, moved_rows};
use crate::Miss;
use crate::patterns::gated_pair;
use crate::primitive::{Function, Op, Primitive, PrimitiveId, View};
use crate::trace::Stage;

// These bound the size of a shader and the work that it repeats.
const MAX_INLINED: usize = 200;
const MAX_USES: usize = 4;
const MAX_REPEATED: u32 = 8;

pub(super) struct Fuser<'a> {
    stage: &'a Stage,
    across_nodes: bool,
    traits: Vec<Traits>,
    stored: Vec<bool>,
    /// Some kernel reads about all of it, but not in its own order.
    is_rearranged: Vec<bool>,
    uses: Vec<Vec<Use>>,
    groups: Vec<(PrimitiveId, Group)>,
    other_accesses: usize,
    /// The groups that are to be the epilogue of a quantised layer.
    claimed: HashSet<usize>,
    misses: Vec<(usize, Miss)>,
}

impl<'a> Fuser<'a> {
    pub fn new(stage: &'a Stage, across_nodes: bool) -> Fuser<'a> {
        let count = stage.primitives.len();
        let (stored, uses) = (vec![false; count], vec![Vec::new(); count]);
        let mut fuser = Fuser {
            stage,
            across_nodes,
            traits: Vec::new(),
            is_rearranged: stored.clone(),
            stored,
            uses,
            groups: Vec::new(),
            other_accesses: 0,
            claimed: HashSet::new(),
            misses: Vec::new(),
        };
        for _ in 0..count {
            fuser.traits.push(Traits::next(&stage.primitives, &fuser.traits));
        }
        stage.exports.iter().for_each(|export| fuser.stored[export.id.0] = true);
        stage.homes.keys().for_each(|id| fuser.stored[id.0] = true);
        fuser
    }

    pub fn run(mut self) -> Schedule {
        for (index, primitive) in self.stage.primitives.iter().enumerate().rev() {
            let (id, uses) = (PrimitiveId(index), std::mem::take(&mut self.uses[index]));
            if primitive.op.is_given() {
                self.stored[index] = true;
            } else if let Op::Updated { by, .. } = &primitive.op {
                self.stored[index] |= !uses.is_empty();
                self.stored[by.id.0] |= self.stored[index];
            } else if self.is_rearranged[index] && self.traits[index].passes > 1 && !self.stored[index] {
                // Inlined in any other way, a norm would need a kernel for each of its reductions.
                if self.inline_moved_rows(id, &uses).is_none() {
                    self.store(id);
                }
            } else if self.stored[index] || (!uses.is_empty() && !self.inline(id, &uses)) {
                self.store(id);
            }
        }
        let mut kernels: Vec<Kernel> = Vec::new();
        for (root, mut group) in self.groups {
            group.inlined.reverse();
            match kernels.last_mut() {
                Some(kernel) if kernel.root == root => kernel.groups.push(group),
                _ => kernels.push(Kernel { root, groups: vec![group], siblings: 1, runs_backward: false }),
            }
        }
        kernels.reverse();
        Schedule { kernels, stored: self.stored, misses: self.misses }
    }

    fn primitive(&self, id: PrimitiveId) -> &'a Primitive {
        &self.stage.primitives[id.0]
    }

    fn is_whole(&self, view: &View) -> bool {
        is_whole(&self.stage.primitives, view)
    }

    /// Whether it makes a byte of one element of a tensor.
    fn picks_byte(&self, id: PrimitiveId, operands: &[View]) -> bool {
        self.traits[id.0].is_byte && matches!(operands, [only] if !self.is_whole(only))
    }

    fn store(&mut self, id: PrimitiveId) {
        self.stored[id.0] = true;
        let op = &self.primitive(id).op;
        let parts = if let Op::Assemble(parts) = op { parts.len() } else { 1 };
        for part in 0..parts {
            let root = Use { group: self.groups.len(), access: Access::Root, repeated: None };
            self.groups.push((id, Group::default()));
            match op {
                Op::Assemble(parts) => self.read(&parts[part].0, &root),
                Op::Reduce { length, .. } => {
                    self.groups[root.group].1.rows =
                        Some(Rows { length: length.clone(), root_is_reduced: true, moves: 0 });
                    self.compute(id, &root);
                }
                _ => self.compute(id, &root),
            }
        }
    }

    /// Computes a primitive inside its readers' kernels, if that is possible and pays.
    fn inline(&mut self, id: PrimitiveId, uses: &[Use]) -> bool {
        let (primitive, traits, first) = (self.primitive(id), self.traits[id.0], &uses[0]);
        let (root, group) = &self.groups[first.group];
        let fits = |group: usize| {
            let (root, group) = &self.groups[group];
            group.inlined.len() < MAX_INLINED && (self.across_nodes || self.primitive(*root).origin == primitive.origin)
        };
        let is_shared = uses.iter().any(|other| other.group != first.group);
        let repeated = uses.iter().filter_map(|each| each.repeated).max();
        let ends_layer = traits.follows_product && traits.is_byte;
        let mut rows = group.rows.clone();
        let pays = match &primitive.op {
            Op::Iota => true,
            Op::Map(Function::Store, _) => false,
            // A float remainder loops up to thousands of times, and lavapipe bounds the sum of a thread's loops.
            _ if is_float_remainder(primitive) => false,
            Op::Reduce { .. } | Op::Product(_) | Op::GroupNorm { .. } | Op::Excitation(_)
                if is_float_remainder(self.primitive(*root)) =>
            {
                false
            }
            _ if traits.free_cost.is_some() && self.across_nodes => true,
            Op::Map(Function::Copy, x)
                if self.across_nodes && self.is_whole(&x[0]) && self.primitive(x[0].id).op.is_given() =>
            {
                true
            }
            // Every layer that shares an input widens its zero point, for far less than a dispatch costs.
            Op::Map(_, x) if primitive.count == 1 && (traits.from_bytes.is_some() || self.picks_byte(id, x)) => {
                uses.iter().all(|each| fits(each.group))
            }
            _ if uses.len() > MAX_USES || !uses.iter().all(|each| fits(each.group)) => false,
            Op::Map(Function::Copy, x) if self.is_whole(&x[0]) && x[0].dtype.bits() <= primitive.dtype.bits() => true,
            _ if is_shared => false,
            // Otherwise the product's sums would be stored, which are four times as large.
            Op::Map(..) if ends_layer && !self.can_claim(uses) => false,
            // After a product it costs nothing to store it, as the product would be stored otherwise.
            Op::Map(function, _) if repeated.is_some() && (function.is_costly() || traits.follows_product) => false,
            // The bytes are smaller than any step on the way from them.
            Op::Map(..) if traits.from_bytes.is_some() => true,
            Op::Map(..) | Op::Take { .. } => repeated.is_none_or(|count| count < MAX_REPEATED),
            Op::Reduce { length, .. } => {
                let moves = rows.as_ref().map_or(0, |rows| rows.moves);
                let own = Rows { length: length.clone(), root_is_reduced: first.access == Access::Root, moves };
                let access = if own.root_is_reduced { Access::Root } else { Access::Row(length.clone()) };
                let is_aligned = uses.iter().all(|each| each.access == access);
                is_aligned && group.anchor.is_none() && *rows.get_or_insert(own.clone()) == own
            }
            Op::Product(_) | Op::GroupNorm { .. } | Op::Excitation(_) => {
                let why = self.takes_epilogue(&primitive.op, uses).err();
                let pays = why.is_none();
                self.misses.extend(why.and_then(|why| Some((primitive.origin, why.into_miss(gated_pair::NAME)?))));
                pays
            }
            Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Assemble(_) => false,
            Op::Attention(_) | Op::Routine(..) | Op::Append(_) | Op::Updated { .. } => false,
        };
        if pays {
            self.groups[first.group].1.rows = rows;
            self.claimed.extend(ends_layer.then_some(first.group));
            for each in uses {
                let inlined = &mut self.groups[each.group].1.inlined;
                if inlined.last() != Some(&id) {
                    inlined.push(id);
                }
                self.compute(id, &Use { repeated: each.repeated.map(|count| count + 1), ..each.clone() });
            }
        }
        pays
    }

    /// Computes a norm in the kernel of its only reader, if that does nothing but move its rows.
    fn inline_moved_rows(&mut self, id: PrimitiveId, uses: &[Use]) -> Option<()> {
        let ([only], Op::Reduce { length, .. }) = (uses, &self.primitive(self.traits[id.0].spread?).op) else {
            return None;
        };
        let (root, group) = &self.groups[only.group];
        let is_free = |index: &View| self.traits[index.id.0].free_cost.is_some();
        let moves = moved_rows::count(&self.stage.primitives, [*root, id], length, is_free)?;
        let is_stored_anyway = matches!(self.primitive(id).op, Op::Map(Function::Store, _));
        (self.across_nodes && group.rows.is_none() && !is_stored_anyway && !is_float_remainder(self.primitive(id)))
            .then_some(())?;
        let group = &mut self.groups[only.group].1;
        group.rows = Some(Rows { length: length.clone(), root_is_reduced: false, moves });
        group.inlined.push(id);
        self.compute(id, &Use { access: Access::Root, ..only.clone() });
        Some(())
    }

    /// Whether the readers' group can be the epilogue of a product that is still to come.
    fn can_claim(&self, uses: &[Use]) -> bool {
        let group = &self.groups[uses[0].group].1;
        let is_free = group.anchor.is_none() && group.rows.is_none();
        is_free && uses.iter().all(|each| each.access == Access::Root) && !self.claimed.contains(&uses[0].group)
    }

    /// Notes what a group reads to compute a primitive.
    fn compute(&mut self, id: PrimitiveId, at: &Use) {
        match &self.primitive(id).op {
            Op::Map(_, operands) => {
                for (index, view) in operands.iter().enumerate() {
                    if !operands[..index].contains(view) {
                        self.read(view, at);
                    }
                }
            }
            Op::Take { source, picks } => {
                picks.iter().for_each(|pick| self.read(&pick.index, at));
                self.read_elsewhere(source, at);
            }
            Op::Reduce { source, .. } => {
                let is_reduced = self.groups[at.group].1.rows.as_ref().is_some_and(|rows| rows.root_is_reduced);
                let access = if is_reduced { Access::Element } else { Access::Root };
                self.read(source, &Use { group: at.group, access, repeated: None });
            }
            Op::Iota | Op::Input(_) | Op::Weight(_) | Op::Literal(_) | Op::Assemble(_) | Op::Updated { .. } => {}
            tuned @ (Op::Product(_)
            | Op::GroupNorm { .. }
            | Op::Excitation(_)
            | Op::Attention(_)
            | Op::Routine(..)
            | Op::Append(_)) => {
                // A product that is read by halves comes here once for each.
                let group = &mut self.groups[at.group].1;
                *if group.anchor.is_none() { &mut group.anchor } else { &mut group.partner } = Some(id);
                if let Access::Moved(layout) = &at.access {
                    group.scatter = Some(layout.clone());
                }
                tuned.operands().iter().for_each(|view| self.stored[view.id.0] = true);
            }
        }
    }

    fn read(&mut self, view: &View, reader: &Use) {
        // An excitation's kernel hands each gate to its epilogue as often as that needs it.
        let spreads_gates =
            matches!(&self.primitive(view.id).op, Op::Excitation(of) if repeats_channels(&view.layout, &of.source));
        if self.is_whole(view) || (spreads_gates && reader.access == Access::Root) {
            return self.add_use(view.id, reader.clone());
        }
        let row_length = self.groups[reader.group].1.rows.as_ref().map(|rows| &rows.length);
        let (count, traits) = (&self.primitive(view.id).count, self.traits[view.id.0]);
        let access = match (&reader.access, repeats_rows(&view.layout, count)) {
            (Access::Root, None) if traits.follows_product => {
                halves_rows(&view.layout, count).or_else(|| moves_runs(&view.layout, count))
            }
            _ if traits.reduction.is_none() => None,
            (Access::Root, Some(length)) => Some(Access::Row(length)),
            (Access::Element, Some(length)) if row_length == Some(&length) => Some(Access::Root),
            _ => None,
        };
        self.is_rearranged[view.id.0] |= matches!(access, Some(Access::Moved(_)));
        match access {
            Some(access) => self.add_use(view.id, Use { access, ..reader.clone() }),
            None => self.read_elsewhere(view, reader),
        }
    }

    fn read_elsewhere(&mut self, view: &View, reader: &Use) {
        let symbols = &self.stage.typical_symbols;
        // Padding reads a little more than there is, which does not count as repeating.
        let (read, count) = (view.count().eval(symbols), self.primitive(view.id).count.eval(symbols));
        let expands = read / 2 >= count;
        self.is_rearranged[view.id.0] |= read >= count;
        self.other_accesses += 1;
        let repeated = reader.repeated.or(expands.then_some(0));
        self.add_use(view.id, Use { group: reader.group, access: Access::Other(self.other_accesses), repeated });
    }

    fn add_use(&mut self, id: PrimitiveId, added: Use) {
        let uses = &mut self.uses[id.0];
        // Duplicates lie close together, and a value with thousands of readers must not take quadratic time.
        let is_same = |known: &&mut Use| known.group == added.group && known.access == added.access;
        match uses.iter_mut().rev().take(2 * MAX_USES).find(is_same) {
            Some(known) => known.repeated = known.repeated.max(added.repeated),
            None => uses.push(added),
        }
    }
}

fn is_float_remainder(primitive: &Primitive) -> bool {
    matches!(primitive.op, Op::Map(Function::Rem, _)) && primitive.dtype.is_float()
}
