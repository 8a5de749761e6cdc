//! Finds the external-data files that a model names.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::external::Reference;
use super::limits::Budget;
use super::wire::decode;
use super::{diagnose, proto};

/// A message that may hold tensors.
enum Part {
    Graph,
    Function,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
}

pub fn list(bytes: Bytes) -> Result<Vec<String>, String> {
    let budget = &mut Budget::for_file(bytes.len());
    let (model, graph) = diagnose::open_model(&bytes, budget)?;
    let mut pending = vec![(Part::Graph, vec![graph]), (Part::Function, model.functions)];
    let mut locations = BTreeSet::new();
    while let Some((part, messages)) = pending.pop() {
        for message in &messages {
            let inner = match part {
                Part::Graph => {
                    let graph: proto::Graph = decode(message, budget)?;
                    vec![
                        (Part::Node, graph.node),
                        (Part::Tensor, graph.initializer),
                        (Part::SparseTensor, graph.sparse_initializer),
                    ]
                }
                Part::Function => {
                    let function: proto::Function = decode(message, budget)?;
                    vec![(Part::Node, function.node), (Part::Attribute, function.attribute_proto)]
                }
                Part::Node => vec![(Part::Attribute, decode::<proto::Node>(message, budget)?.attribute)],
                Part::Attribute => {
                    let attribute: proto::Attribute = decode(message, budget)?;
                    let join = |one: Option<Bytes>, many: Vec<Bytes>| one.into_iter().chain(many).collect();
                    vec![
                        (Part::Graph, join(attribute.g, attribute.graphs)),
                        (Part::Tensor, join(attribute.t, attribute.tensors)),
                        (Part::SparseTensor, join(attribute.sparse_tensor, attribute.sparse_tensors)),
                    ]
                }
                Part::SparseTensor => {
                    let sparse: proto::SparseTensor = decode(message, budget)?;
                    vec![(Part::Tensor, sparse.values.into_iter().chain(sparse.indices).collect())]
                }
                Part::Tensor => {
                    let reference = Reference::of(&decode(message, budget)?, budget)?;
                    locations.extend(reference.map(|reference| reference.location));
                    continue;
                }
            };
            pending.extend(inner.into_iter().filter(|(_, messages)| !messages.is_empty()));
        }
    }
    Ok(locations.into_iter().collect())
}
