//! How passes look at a graph.

use crate::{Attribute, DType, Features, Graph, HostTensor, Node, ValueId};

/// A graph, with who makes and who reads each value.
pub(super) struct Links<'a> {
    pub graph: &'a Graph,
    pub features: Features,
    producers: Vec<Option<usize>>,
    /// Being an output counts as one.
    reads: Vec<usize>,
    last_readers: Vec<Option<usize>>,
    is_input: Vec<bool>,
}

impl<'a> Links<'a> {
    pub fn new(graph: &'a Graph) -> Links<'a> {
        let count = graph.values.len();
        let mut links = Links {
            graph,
            features: Features::default(),
            producers: vec![None; count],
            reads: vec![0; count],
            last_readers: vec![None; count],
            is_input: vec![false; count],
        };
        for (index, node) in graph.nodes.iter().enumerate() {
            node.outputs.iter().flatten().for_each(|id| links.producers[id.0] = Some(index));
            for id in node.reads() {
                links.reads[id.0] += 1;
                links.last_readers[id.0] = Some(index);
            }
        }
        graph.inputs.iter().for_each(|id| links.is_input[id.0] = true);
        graph.outputs.iter().for_each(|id| links.reads[id.0] += 1);
        links
    }

    pub fn reads(&self, id: ValueId) -> usize {
        self.reads[id.0]
    }

    pub fn has_one_reader(&self, id: ValueId) -> bool {
        self.reads(id) == 1
    }

    /// The index of the one node that reads a node's first output, if that is of this operator and has it first.
    pub fn next(&self, node: usize, op_type: &str) -> Option<usize> {
        let id = (*self.graph.nodes[node].outputs.first()?).filter(|&id| self.has_one_reader(id))?;
        self.last_readers[id.0]
            .filter(|&at| is(&self.graph.nodes[at], op_type) && self.graph.nodes[at].input_id(0) == Some(id))
    }

    /// The index of the node that makes a value.
    pub fn producer(&self, id: ValueId) -> Option<usize> {
        self.producers[id.0]
    }

    /// The node that makes a value, if it is of this operator, and not the user's own of that name.
    pub fn made_by(&self, id: Option<ValueId>, op_type: &str) -> Option<&'a Node> {
        Some(&self.graph.nodes[self.producer(id?)?]).filter(|node| is(node, op_type))
    }

    /// What a value was before any casts.
    pub fn uncast(&self, id: Option<ValueId>) -> Option<ValueId> {
        std::iter::successors(id, |&id| self.made_by(Some(id), "Cast")?.input_id(0)).last()
    }

    /// An input's default is no constant, as a run may replace it.
    pub fn constant(&self, id: Option<ValueId>) -> Option<&'a HostTensor> {
        self.graph.value(id.filter(|id| !self.is_input[id.0])?).constant.as_ref()
    }

    /// The value of a constant that is one integer.
    pub fn constant_int(&self, id: Option<ValueId>) -> Option<i64> {
        self.constant(id).filter(|tensor| tensor.count() == 1).and_then(|_| self.constant_ints(id)?.pop())
    }

    pub fn constant_ints(&self, id: Option<ValueId>) -> Option<Vec<i64>> {
        let tensor = self.constant(id)?;
        let value = |index: usize| match tensor.dtype() {
            DType::I32 => Some((tensor.bits_at(index)? as i32).into()),
            DType::I64 => Some(tensor.bits_at(index)? as i64),
            _ => None,
        };
        (0..tensor.count()).map(value).collect()
    }
}

pub(super) fn is(node: &Node, op_type: &str) -> bool {
    node.op_type == op_type && node.custom.is_none()
}

pub(super) fn int(node: &Node, name: &str, default: i64) -> i64 {
    match node.attributes.get(name) {
        Some(Attribute::Int(value)) => *value,
        _ => default,
    }
}
