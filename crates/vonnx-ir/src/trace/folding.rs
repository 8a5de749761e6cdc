//! Computes at load what follows from weights alone, so that the results become weights and the originals can go.
//!
//! Small constants are not its business: tracing folds those on the host.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::script::{Action, Contents, Instruction, Script};
use super::weights::{MOST_GROWTH, is_weight};
use super::{Loader, Start, Weight, Widening};
use crate::builder::Slots;
use crate::primitive::{Function, Op, Primitive, View};
use crate::symbolic::Dim;
use crate::{DType, HostTensor, Node, ValueId};

/// Results wait on the host until they are packed. Beyond this, the rest is left to each run.
const MOST_FOLDED_BYTES: usize = 1 << 30;
/// A few bytes of a model can ask for any amount of work, and loading must stay quick.
const MOST_FOLDED_OPERATIONS: u64 = 1 << 32;
/// Tracing an instruction counts as this many of those, as groups may share a long chain of small constants.
const OPERATIONS_TO_TRACE: u64 = 1 << 12;
/// On the slowest device, a product takes this many terms in the time of one elementwise operation.
const TERMS_IN_AN_OPERATION: u64 = 8;
/// Products of weights with results up to this size each, as for a table of biases, are kept whatever reads them.
const SMALL_PRODUCT_BYTES: usize = 1 << 20;
// Groups are computed in batches, whose kernels compile together.
const BATCH_BYTES: usize = 64 << 20;
const BATCH_GROUPS: usize = 256;

/// Instructions that weights, or values computed from weights, join together.
#[derive(Default)]
struct Group {
    instructions: Vec<usize>,
    /// What the rest of the script reads.
    results: Vec<ValueId>,
    /// The size of the weights that nothing else reads.
    freed_bytes: usize,
    /// Its results would be stored in each run anyway, and are not 4-bit weights unpacked. Or they are a small
    /// product, which [`Folder::result_bytes`] finds as it traces the group.
    may_grow: bool,
}

struct Folder<'a> {
    script: &'a Script,
    contents: &'a Contents,
    loader: &'a dyn Loader,
    /// For each value that follows from constants, its instruction.
    producers: Vec<Option<usize>>,
}

impl Script {
    /// Whatever cannot be computed here stays in the script, so a run reports the cause.
    pub(super) fn fold(&mut self, contents: &mut Contents, loader: &dyn Loader) {
        let folder = Folder::new(self, contents, loader);
        let computed: Vec<(Vec<Group>, Vec<HostTensor>)> = batches(folder.worthwhile_groups())
            .into_iter()
            .filter_map(|batch| {
                let (script, weights) = folder.extract(&batch);
                Some((batch, loader.evaluate(script, weights)?))
            })
            .collect();
        for (batch, tensors) in computed {
            for (id, tensor) in batch.iter().flat_map(|group| &group.results).zip(tensors) {
                contents[id.0] = Some(tensor);
            }
            for &index in batch.iter().flat_map(|group| &group.instructions) {
                self.instructions[index] = Instruction { node: Default::default(), action: Action::Skip };
            }
        }
    }
}

impl<'a> Folder<'a> {
    fn new(script: &'a Script, contents: &'a Contents, loader: &'a dyn Loader) -> Folder<'a> {
        let producers = |is_left: &dyn Fn(&Node) -> bool| {
            let mut producers = vec![None; contents.len()];
            for (index, Instruction { node, action }) in script.instructions.iter().enumerate() {
                let is_known = |id: &ValueId| contents[id.0].is_some() || producers[id.0].is_some();
                if matches!(action, Action::Lower(_)) && node.inputs.iter().flatten().all(is_known) && !is_left(node) {
                    node.outputs.iter().flatten().for_each(|id| producers[id.0] = Some(index));
                }
            }
            producers
        };
        let is_computed_with = computed_with(script, &producers(&|_| false));
        // A run repeats a tensor for next to nothing, as for each entry of its batch.
        let only_repeats =
            |node: &Node| node.op_type == "Tile" && !node.outputs.iter().flatten().any(|id| is_computed_with[id.0]);
        Folder { script, contents, loader, producers: producers(&only_repeats) }
    }

    fn groups(&self) -> impl Iterator<Item = Group> {
        let weight = |id: usize| self.contents[id].as_ref().filter(|tensor| is_weight(tensor));
        let count = self.contents.len();
        let mut sets = Sets((0..count).map(|id| weight(id).map(|_| id)).collect());
        let (mut members, mut is_read, mut feeds_product) = (Vec::new(), vec![false; count], vec![false; count]);
        for (index, Instruction { node, action }) in self.script.instructions.iter().enumerate() {
            let inputs = node.inputs.iter().flatten();
            if !node.outputs.iter().flatten().any(|id| self.producers[id.0] == Some(index)) {
                let is_product = matches!(action, Action::Lower(operator) if operator.matrix.is_some());
                inputs.for_each(|id| (is_read[id.0], feeds_product[id.0]) = (true, feeds_product[id.0] || is_product));
            } else if let Some(set) = sets.join(inputs) {
                node.outputs.iter().flatten().for_each(|id| sets.0[id.0] = Some(set));
                members.push((set, index));
            }
        }
        let body_outputs = self.script.bodies.values().flat_map(|body| &body.output_ids);
        body_outputs.chain(&self.script.output_ids).for_each(|id| is_read[id.0] = true);

        let mut groups: BTreeMap<Option<usize>, Group> = BTreeMap::new();
        for (set, index) in members {
            let fresh = || Group { may_grow: true, ..Group::default() };
            groups.entry(sets.find(set)).or_insert_with(fresh).instructions.push(index);
        }
        for id in 0..count {
            let Some(group) = groups.get_mut(&sets.find(id)) else { continue };
            if let Some(tensor) = weight(id) {
                group.freed_bytes += if is_read[id] { 0 } else { tensor.data().len() };
                group.may_grow &= tensor.dtype().bits() >= 8;
            } else if is_read[id] {
                group.results.push(ValueId(id));
                group.may_grow &= feeds_product[id];
            }
        }
        groups.into_values()
    }

    /// Each with the size of its results. Those that take more memory than they free are folded all or none, so that
    /// a large quantised model stays as small as its file.
    fn worthwhile_groups(&self) -> Vec<(Group, usize)> {
        let mut operations = MOST_FOLDED_OPERATIONS;
        let sized = self
            .groups()
            .filter_map(|mut group| self.result_bytes(&mut group, &mut operations).map(|bytes| (group, bytes)));
        let growth = |(group, bytes): &(Group, usize)| bytes.saturating_sub(group.freed_bytes);
        let mut groups: Vec<_> = sized.filter(|sized| sized.0.may_grow || growth(sized) == 0).collect();
        if groups.iter().map(growth).fold(0, usize::saturating_add) > MOST_GROWTH {
            groups.retain(|sized| growth(sized) == 0);
        }
        let mut room = MOST_FOLDED_BYTES;
        groups.retain(|(_, bytes)| room.checked_sub(*bytes).map(|left| room = left).is_some());
        groups
    }

    /// `None` if the group is random, has sizes that depend on data, only gives views, which cost a run nothing,
    /// or takes more than the `operations` that are left.
    fn result_bytes(&self, group: &mut Group, operations: &mut u64) -> Option<usize> {
        let (script, _) = (*operations > 0).then(|| self.extract(std::slice::from_ref(group)))?;
        *operations = operations.saturating_sub(script.instructions.len() as u64 * OPERATIONS_TO_TRACE);
        let trace = || script.trace(Start::Model, &Widening::default(), self.loader.features(), &NoSlots);
        let stage = catch_unwind(AssertUnwindSafe(trace)).ok()?.ok().filter(|stage| stage.next.is_none())?;
        let computes = |primitive: &Primitive| match &primitive.op {
            Op::Map(Function::Copy, source) => source[0].dtype() != primitive.dtype,
            op => !op.is_given(),
        };
        let is_random = stage.primitives.iter().any(|primitive| matches!(primitive.op, Op::Input(_)));
        if is_random || !stage.primitives.iter().any(computes) {
            return None;
        }
        *operations = stage.primitives.iter().try_fold(*operations, |left, each| left.checked_sub(cost(each)?))?;
        let bytes = stage.exports.iter().try_fold(0, |total: usize, export| {
            let shape: Option<Vec<usize>> = export.shape.iter().map(|size| Some(size.fixed()? as usize)).collect();
            total.checked_add(export.dtype.bytes_for(&shape?)?)
        })?;
        let products = stage.primitives.iter().filter(|each| each.op.as_product().is_some()).count();
        group.may_grow |= bytes <= products * SMALL_PRODUCT_BYTES;
        Some(bytes)
    }

    /// A script with no inputs whose outputs are the groups' results.
    fn extract(&self, groups: &[Group]) -> (Script, Vec<Weight>) {
        let mut pending: Vec<usize> = groups.iter().flat_map(|group| &group.instructions).copied().collect();
        let mut needed = BTreeSet::new();
        while let Some(index) = pending.pop() {
            if needed.insert(index) {
                let inputs = self.script.instructions[index].node.inputs.iter().flatten();
                pending.extend(inputs.filter_map(|id| self.producers[id.0]));
            }
        }
        let (mut script, mut contents, mut ids) = (Script::default(), Contents::new(), HashMap::new());
        let mut renumber = |id: ValueId| {
            *ids.entry(id).or_insert_with(|| {
                contents.push(self.contents[id.0].clone());
                ValueId(contents.len() - 1)
            })
        };
        for index in needed {
            let mut instruction = self.script.instructions[index].clone();
            let node = &mut instruction.node;
            node.inputs.iter_mut().chain(&mut node.outputs).flatten().for_each(|id| *id = renumber(*id));
            script.instructions.push(instruction);
        }
        script.output_ids = groups.iter().flat_map(|group| &group.results).copied().map(renumber).collect();
        let weights = script.finish(contents, self.loader);
        (script, weights)
    }
}

/// For each value, whether another constant is computed from it, other than by changing its axes.
fn computed_with(script: &Script, producers: &[Option<usize>]) -> Vec<bool> {
    let mut found = vec![false; producers.len()];
    for Instruction { node, .. } in script.instructions.iter().rev() {
        let changes_axes = matches!(&*node.op_type, "Reshape" | "Squeeze" | "Transpose" | "Unsqueeze");
        if node.outputs.iter().flatten().any(|id| producers[id.0].is_some() && (found[id.0] || !changes_axes)) {
            node.inputs.iter().flatten().for_each(|id| found[id.0] = true);
        }
    }
    found
}

/// Roughly how many operations a primitive of fixed size takes.
fn cost(Primitive { op, count, .. }: &Primitive) -> Option<u64> {
    let size = |dim: &Dim| u64::try_from(dim.fixed()?).ok();
    let longest_axis = || op.operands().into_iter().flat_map(View::shape).filter_map(size).max().unwrap_or(1);
    match op {
        Op::Input(_) | Op::Weight(_) | Op::Literal(_) => Some(0),
        Op::Iota | Op::Map(..) | Op::Take { .. } | Op::Assemble(_) => size(count),
        Op::Reduce { source, .. } => size(&source.count()),
        Op::Product(_) => Some(size(count)?.checked_mul(longest_axis())?.div_ceil(TERMS_IN_AN_OPERATION)),
        Op::Attention(_)
        | Op::GroupNorm { .. }
        | Op::Excitation(_)
        | Op::Routine(..)
        | Op::Append(_)
        | Op::Updated { .. } => size(count)?.checked_mul(longest_axis()),
    }
}

fn batches(groups: Vec<(Group, usize)>) -> Vec<Vec<Group>> {
    let (mut batches, mut filled) = (Vec::<Vec<Group>>::new(), 0);
    for (group, bytes) in groups {
        filled += bytes;
        match batches.last_mut() {
            Some(batch) if filled <= BATCH_BYTES && batch.len() < BATCH_GROUPS => batch.push(group),
            _ => {
                batches.push(vec![group]);
                filled = bytes;
            }
        }
    }
    batches
}

/// Disjoint sets of values: each one's parent, if it is in a set at all.
struct Sets(Vec<Option<usize>>);

impl Sets {
    fn find(&mut self, mut id: usize) -> Option<usize> {
        while self.0[id]? != id {
            self.0[id] = self.0[self.0[id]?];
            id = self.0[id]?;
        }
        Some(id)
    }

    /// Unites the sets that these values are in.
    fn join<'a>(&mut self, ids: impl Iterator<Item = &'a ValueId>) -> Option<usize> {
        let mut joined = None;
        for id in ids {
            if let Some(root) = self.find(id.0) {
                self.0[root] = Some(*joined.get_or_insert(root));
            }
        }
        joined
    }
}

struct NoSlots;

impl Slots for NoSlots {
    fn dtype(&self, _: usize) -> DType {
        unreachable!("the script has no inputs")
    }

    fn shape(&self, _: usize) -> &[usize] {
        unreachable!("the script has no inputs")
    }

    fn contents(&self, _: usize) -> Result<HostTensor, String> {
        Err("the script has no inputs".into())
    }
}
