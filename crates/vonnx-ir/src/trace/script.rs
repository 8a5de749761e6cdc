//! A graph as one list of instructions, with its subgraphs inlined behind jumps.

use std::collections::BTreeMap;

use super::Loader;
use super::loops::Body;
use super::weights::{Constant, Weight};
use crate::builder::Stop;
use crate::ops::{self, Operator, SequenceStep};
use crate::passes::GrowingMask;
use crate::{Attribute, Features, Graph, HostTensor, Miss, Node, Value, ValueId, passes};

/// For each value, its contents if it is a constant.
pub(super) type Contents = Vec<Option<HostTensor>>;

#[derive(Clone, Debug)]
pub struct Instruction {
    /// Its values are the script's, and it has no subgraphs.
    pub node: Node,
    pub(super) action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Lower(&'static Operator),
    /// Ends the stage, so that the engine can run the node by itself, on whole tensors. It is custom, a loop, or a step of a sequence.
    Invoke,
    /// Its outputs were computed at load.
    Skip,
    /// Goes on if the input is true, and jumps otherwise.
    Branch {
        otherwise: usize,
    },
    /// Ends a branch: the inputs become the outputs.
    Yield {
        resume: usize,
    },
}

/// What a model computes. It holds none of the large tensors.
#[derive(Debug, Default)]
pub struct Script {
    pub instructions: Vec<Instruction>,
    /// By the instruction of the loop.
    pub bodies: BTreeMap<usize, Body>,
    /// By instruction.
    pub sequence_steps: BTreeMap<usize, SequenceStep>,
    pub growing_mask: Option<GrowingMask>,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// The passes that did not apply, each with its node.
    pub misses: Vec<(String, Miss)>,
    /// See [`Graph::shapes_are_hints`].
    pub shapes_are_hints: bool,
    pub(super) features: Features,
    pub(super) input_ids: Vec<ValueId>,
    pub(super) output_ids: Vec<ValueId>,
    /// For each value, its contents if it is a constant that something reads.
    pub(super) constants: Vec<Option<Constant>>,
    /// For each value, one past the last instruction that reads it.
    pub(super) lifetimes: Vec<usize>,
}

impl Script {
    /// The script of a graph whose nodes are all supported, and the weights that it refers to by index.
    pub fn new(graph: Graph, loader: &dyn Loader) -> Result<(Script, Vec<Weight>), String> {
        let describe = |id: &ValueId| {
            let value = graph.value(*id);
            Value { constant: value.constant.as_ref().map(HostTensor::detached), ..value.clone() }
        };
        let inputs: Vec<Value> = graph.inputs.iter().map(describe).collect();
        let outputs = graph.outputs.iter().map(|id| Value { constant: None, ..graph.value(*id).clone() }).collect();
        let mut script = Script {
            inputs,
            outputs,
            growing_mask: passes::find_growing_mask(&graph),
            shapes_are_hints: graph.shapes_are_hints,
            features: loader.features(),
            ..Script::default()
        };
        if let Some(value) = script.inputs.iter().chain(&script.outputs).find(|value| value.dtype.is_none()) {
            return Err(format!("{:?} is not a tensor of a type that vonnx computes in", value.name));
        }

        if let Some((id, what)) = graph.outputs.iter().find_map(|id| graph.unsupported_values.get_key_value(id)) {
            return Err(format!("output {:?} is {what}, but vonnx gives only tensors", graph.value(*id).name));
        }

        let mut contents = Vec::new();
        (script.input_ids, script.output_ids) = script.inline(graph, &[], &mut contents)?;
        script.fold(&mut contents, loader);
        let weights = script.finish(contents, loader);
        Ok((script, weights))
    }

    /// Works out how long each value lives, and takes the constants that something reads.
    pub(super) fn finish(&mut self, contents: Contents, loader: &dyn Loader) -> Vec<Weight> {
        self.lifetimes = vec![0; contents.len()];
        for (index, instruction) in self.instructions.iter().enumerate() {
            instruction.node.inputs.iter().flatten().for_each(|id| self.lifetimes[id.0] = index + 1);
        }
        for body in self.bodies.values() {
            for id in &body.output_ids {
                self.lifetimes[id.0] = self.lifetimes[id.0].max(body.instructions.end + 1);
            }
        }
        self.output_ids.iter().for_each(|id| self.lifetimes[id.0] = usize::MAX);
        self.take_constants(contents, loader)
    }

    /// Appends a graph's nodes, and returns its inputs and outputs. `outer` has the ids of the graph around it.
    pub(super) fn inline(
        &mut self,
        mut graph: Graph,
        outer: &[ValueId],
        contents: &mut Contents,
    ) -> Result<(Vec<ValueId>, Vec<ValueId>), String> {
        self.misses.extend(passes::run(&mut graph, &self.features));
        let mut ids: Vec<ValueId> = (contents.len()..).take(graph.values.len()).map(ValueId).collect();
        contents.extend(graph.values.iter_mut().map(|value| value.constant.take()));
        graph.inputs.iter().for_each(|id| contents[ids[id.0].0] = None);
        graph.captures.iter().for_each(|(here, there)| ids[here.0] = outer[there.0]);

        for mut node in std::mem::take(&mut graph.nodes) {
            let Some(operator) = ops::find(&node) else { return Err(format!("{} is not supported", node.describe())) };
            if let ("Identity", [Some(input)], [Some(output)]) = (operator.name, &node.inputs[..], &node.outputs[..]) {
                ids[output.0] = ids[input.0];
                continue;
            }
            let dtypes: Vec<_> = node.outputs.iter().map(|id| id.and_then(|id| graph.value(id).dtype)).collect();
            node.inputs.iter_mut().chain(&mut node.outputs).flatten().for_each(|id| *id = ids[id.0]);
            if operator.name == "If" {
                self.inline_if(node, &ids, contents)?;
                continue;
            }
            if matches!(operator.name, "Loop" | "Scan") {
                self.inline_loop(node, &dtypes, &ids, contents)?;
                continue;
            }
            if let Some(step) = SequenceStep::of(&node).map_err(Stop::into_cause)? {
                self.inline_sequence_step(node, step, contents);
                continue;
            }
            for attribute in node.attributes.values_mut() {
                if let Attribute::Tensor(tensor) = attribute {
                    *tensor = tensor.detached();
                }
            }
            let action = if node.custom.is_some() { Action::Invoke } else { Action::Lower(operator) };
            self.instructions.push(Instruction { node, action });
        }
        let renumber = |list: &[ValueId]| list.iter().map(|id| ids[id.0]).collect();
        Ok((renumber(&graph.inputs), renumber(&graph.outputs)))
    }

    fn inline_if(&mut self, mut node: Node, ids: &[ValueId], contents: &mut Contents) -> Result<(), String> {
        let mut attributes = std::mem::take(&mut node.attributes);
        let start = self.instructions.len();
        self.instructions.push(Instruction { node: node.clone(), action: Action::Branch { otherwise: 0 } });
        let mut ends = [0; 2];
        for (name, end) in ["then_branch", "else_branch"].into_iter().zip(&mut ends) {
            let Some(Attribute::Graph(branch)) = attributes.remove(name) else {
                return Err(format!("{} lacks its {name}", node.describe()));
            };
            let inputs = self.inline(branch, ids, contents)?.1.into_iter().map(Some).collect();
            *end = self.instructions.len();
            self.instructions
                .push(Instruction { node: Node { inputs, ..node.clone() }, action: Action::Yield { resume: 0 } });
        }
        self.instructions[start].action = Action::Branch { otherwise: ends[0] + 1 };
        ends.iter().for_each(|&end| self.instructions[end].action = Action::Yield { resume: ends[1] + 1 });
        Ok(())
    }
}
