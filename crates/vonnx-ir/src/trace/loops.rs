//! Puts loops into a script.
//!
//! A body's instructions follow its loop's, so it shares the model's values and weights, but it is traced by itself.
//! A Scan is a loop whose body starts by taking one step's slice of each scanned input.

use std::ops::Range;

use super::script::{Action, Contents, Instruction, Script};
use crate::builder::Stop;
use crate::ops::scan::{self, ScanLayout};
use crate::{Attribute, DType, DeclaredDim, HostTensor, Node, Value, ValueId};

/// What a loop repeats.
///
/// The loop's inputs are the most iterations and the first condition, both optional, then the carried tensors, then
/// what the body reads from around it. The body takes the iteration's number and all of those but the first two. It
/// gives the carried tensors, the tensors to be stacked and, if it `may_stop`, whether to go on.
#[derive(Debug)]
pub struct Body {
    pub carried: usize,
    /// What the model declares about one iteration's part of each stacked output.
    pub stacked: Vec<Value>,
    pub may_stop: bool,
    /// The shape of the iteration's number.
    pub counter_shape: Vec<usize>,
    pub(super) instructions: Range<usize>,
    pub(super) input_ids: Vec<ValueId>,
    pub(super) output_ids: Vec<ValueId>,
}

/// The inputs and the outputs of inlined instructions.
type Ends = (Vec<ValueId>, Vec<ValueId>);
type Inliner<'a> = &'a mut dyn FnMut(&mut Script, &mut Contents) -> Result<Ends, String>;

impl Script {
    /// Appends a Loop or a Scan. `dtypes` are those of its outputs, as far as they are known.
    pub(super) fn inline_loop(
        &mut self,
        mut node: Node,
        dtypes: &[Option<DType>],
        outer: &[ValueId],
        contents: &mut Contents,
    ) -> Result<(), String> {
        let Some(Attribute::Graph(graph)) = node.attributes.remove("body") else {
            return Err(format!("{} lacks its body", node.describe()));
        };
        let is_scan = node.op_type == "Scan";
        let declare = |(index, id): (usize, &ValueId)| {
            let value = graph.value(*id);
            Value { dtype: dtypes.get(index).copied().flatten().or(value.dtype), constant: None, ..value.clone() }
        };
        let declared: Vec<Value> = graph.outputs[usize::from(!is_scan)..].iter().enumerate().map(declare).collect();
        node.outputs.resize(declared.len(), None);
        let shape_of = |input: usize| match graph.inputs.get(input).and_then(|id| graph.value(*id).shape.as_deref()) {
            Some([DeclaredDim::Fixed(1) | DeclaredDim::Named(_) | DeclaredDim::Unknown]) => vec![1],
            _ => Vec::new(),
        };
        let (counter_shape, condition_shape) = (shape_of(0), shape_of(1));
        let mut graph = Some(graph);
        let inline: Inliner = &mut |script, contents| script.inline(graph.take().unwrap_or_default(), outer, contents);
        if is_scan && node.opset < 9 {
            return self.batched_scan(node, &declared, contents, inline);
        } else if is_scan {
            return self.scan(node, &declared, contents, inline);
        }

        node.inputs.resize(node.inputs.len().max(2), None);
        self.repeat(node, &declared, counter_shape, contents, &mut |script, contents| {
            let (mut inputs, mut outputs) = inline(script, contents)?;
            // An iteration runs only while the condition is true.
            let truth = HostTensor::new(DType::Bool, condition_shape.clone(), vec![1].into())?;
            contents[inputs.remove(1).0] = Some(truth);
            let condition = outputs.remove(0);
            let is_always_true = contents[condition.0].as_ref().is_some_and(|known| known.data()[..] == [1]);
            // As in ONNX Runtime, the body may stop a loop that has no first condition too.
            outputs.extend((!is_always_true).then_some(condition));
            Ok((inputs, outputs))
        })
    }

    /// Appends a loop with the inputs and outputs of ONNX's Loop, and the body that `inline` appends.
    fn repeat(
        &mut self,
        mut node: Node,
        declared: &[Value],
        counter_shape: Vec<usize>,
        contents: &mut Contents,
        inline: Inliner,
    ) -> Result<(), String> {
        let (at, first_inner, carried) = (self.instructions.len(), contents.len(), node.inputs.len() - 2);
        self.instructions.push(Instruction { node: Node::default(), action: Action::Invoke });
        let (mut input_ids, output_ids) = inline(self, contents)?;
        let instructions = at + 1..self.instructions.len();
        let read = self.instructions[instructions.clone()].iter().flat_map(|inner| inner.node.inputs.iter().flatten());
        let mut captures: Vec<ValueId> = read.chain(&output_ids).copied().collect();
        captures.retain(|id| id.0 < first_inner && contents[id.0].is_none());
        captures.sort_unstable();
        captures.dedup();
        node.inputs.extend(captures.iter().copied().map(Some));
        input_ids.extend(captures);
        let (stacked, may_stop) = (declared[carried..].to_vec(), output_ids.len() > declared.len());
        let body = Body { carried, stacked, may_stop, counter_shape, instructions, input_ids, output_ids };
        self.bodies.insert(at, body);
        self.instructions[at].node = node;
        Ok(())
    }

    fn scan(&mut self, node: Node, declared: &[Value], contents: &mut Contents, inline: Inliner) -> Result<(), String> {
        let carried = ScanLayout::carried(&node, node.inputs.len()).map_err(Stop::into_cause)?;
        let (states, scanned) = node.inputs.split_at(carried);
        let part = |operator, inputs: &[&[Option<ValueId>]], outputs: Vec<Option<ValueId>>| Instruction {
            node: Node { inputs: inputs.concat(), outputs, ..node.clone() },
            action: Action::Lower(operator),
        };
        let (length, stacks) = (some(&fresh(contents, 1)), some(&fresh(contents, declared.len() - carried)));
        self.instructions.push(part(&scan::LENGTH, &[scanned], length.clone()));
        let (inputs, outputs) = ([&length[..], &[None], states].concat(), [&node.outputs[..carried], &stacks].concat());
        self.repeat(
            Node { inputs, outputs, ..node.clone() },
            declared,
            Vec::new(),
            contents,
            &mut |script, contents| {
                let (counter, first) = (fresh(contents, 1), script.instructions.len());
                script.instructions.push(part(&scan::SLICES, &[&some(&counter), scanned], Vec::new()));
                let (inputs, outputs) = inline(script, contents)?;
                script.instructions[first].node.outputs = some(&inputs[carried..]);
                Ok(([&counter, &inputs[..carried]].concat(), outputs))
            },
        )?;
        self.instructions.push(part(&scan::RESULTS, &[&stacks], node.outputs[carried..].to_vec()));
        Ok(())
    }

    /// Opset 8 gives every tensor a batch axis, which makes it a scan of scans.
    fn batched_scan(
        &mut self,
        mut node: Node,
        declared: &[Value],
        contents: &mut Contents,
        inline: Inliner,
    ) -> Result<(), String> {
        node.inputs.remove(0);
        let directions = node.attributes.remove("directions");
        let mut inner = node.clone();
        inner.attributes.extend(directions.map(|directions| ("scan_input_directions".to_owned(), directions)));
        node.attributes.insert("num_scan_inputs".to_owned(), Attribute::Int(node.inputs.len() as i64));
        self.scan(node, declared, contents, &mut |script, contents| {
            let (inputs, outputs) = (fresh(contents, inner.inputs.len()), fresh(contents, inner.outputs.len()));
            let inner = Node { inputs: some(&inputs), outputs: some(&outputs), ..inner.clone() };
            script.scan(inner, declared, contents, inline).map(|()| (inputs, outputs))
        })
    }
}

/// New values, which are not constants.
pub(super) fn fresh(contents: &mut Contents, count: usize) -> Vec<ValueId> {
    contents.resize(contents.len() + count, None);
    (contents.len() - count..contents.len()).map(ValueId).collect()
}

pub(super) fn some(ids: &[ValueId]) -> Vec<Option<ValueId>> {
    ids.iter().copied().map(Some).collect()
}
