//! Finds nodes and values.

use vonnx_ir::{Attribute, DType, Graph, HostTensor, Node, ValueId};

/// Who makes and who reads each value, as the graph was when this was made.
pub(super) struct Links {
    producers: Vec<Option<usize>>,
    /// Being an output counts as one.
    reads: Vec<usize>,
}

impl Links {
    pub fn new(graph: &Graph) -> Links {
        let mut links = Links { producers: vec![None; graph.values.len()], reads: vec![0; graph.values.len()] };
        for (index, node) in graph.nodes.iter().enumerate() {
            node.outputs.iter().flatten().for_each(|id| links.producers[id.0] = Some(index));
            node.reads().for_each(|id| links.reads[id.0] += 1);
        }
        graph.outputs.iter().for_each(|id| links.reads[id.0] += 1);
        links
    }

    pub fn reads(&self, id: ValueId) -> usize {
        self.reads[id.0]
    }

    pub fn has_one_reader(&self, id: ValueId) -> bool {
        self.reads(id) == 1
    }

    /// The index of the node that makes a value.
    pub fn producer(&self, id: ValueId) -> Option<usize> {
        *self.producers.get(id.0)?
    }

    /// The node that makes a value, if it is of this operator.
    pub fn made_by<'a>(&self, graph: &'a Graph, id: ValueId, op_type: &str) -> Option<&'a Node> {
        self.producer(id).map(|index| &graph.nodes[index]).filter(|node| node.op_type == op_type)
    }

    /// What a value was before any casts.
    pub fn uncast(&self, graph: &Graph, mut id: ValueId) -> ValueId {
        while let Some(source) = self.made_by(graph, id, "Cast").and_then(|cast| input(cast, 0)) {
            id = source;
        }
        id
    }
}

pub(super) fn input(node: &Node, index: usize) -> Option<ValueId> {
    *node.inputs.get(index)?
}

pub(super) fn output(node: &Node, index: usize) -> Option<ValueId> {
    *node.outputs.get(index)?
}

pub(super) fn int(node: &Node, name: &str, default: i64) -> i64 {
    match node.attributes.get(name) {
        Some(Attribute::Int(value)) => *value,
        _ => default,
    }
}

pub(super) fn constant(graph: &Graph, id: Option<ValueId>) -> Option<&HostTensor> {
    graph.value(id?).constant.as_ref()
}

/// The value of a constant that is one integer.
pub(super) fn constant_int(graph: &Graph, id: Option<ValueId>) -> Option<i64> {
    let tensor = constant(graph, id).filter(|tensor| tensor.count() == 1)?;
    match tensor.dtype() {
        DType::I32 => Some((tensor.bits_at(0)? as i32).into()),
        DType::I64 => Some(tensor.bits_at(0)? as i64),
        _ => None,
    }
}
