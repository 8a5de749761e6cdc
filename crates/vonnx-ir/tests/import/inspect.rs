//! Loads models, and looks into the graphs and errors.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use vonnx_ir::import::{self, ImportError};
use vonnx_ir::{Graph, Value, ValueId};

use crate::write::Message;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/import/fixtures").join(name)
}

#[track_caller]
pub fn load(model: Message) -> Graph {
    let graph = import::from_bytes(model.0.into()).unwrap();
    assert_well_formed(&graph, None);
    graph
}

#[track_caller]
pub fn assert_refused(model: Message, cause: &str) {
    assert_error(import::from_bytes(model.0.into()).map(drop), cause);
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, ImportError>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

#[track_caller]
pub fn value<'a>(graph: &'a Graph, name: &str) -> &'a Value {
    graph.values.iter().find(|value| value.name == name).expect(name)
}

#[track_caller]
pub fn data<'a>(graph: &'a Graph, name: &str) -> &'a [u8] {
    value(graph, name).constant.as_ref().expect(name).data()
}

/// Each node as `outputs = Op(inputs)`.
pub fn listing(graph: &Graph) -> Vec<String> {
    let names = |ids: &[Option<ValueId>]| {
        ids.iter().map(|id| id.map_or("_", |id| &graph.value(id).name)).collect::<Vec<_>>().join(" ")
    };
    let line = |node: &vonnx_ir::Node| format!("{} = {}({})", names(&node.outputs), node.op_type, names(&node.inputs));
    graph.nodes.iter().map(line).collect()
}

/// The names that a subgraph's captures have in the graph around it.
pub fn captured<'a>(graph: &Graph, outer: &'a Graph) -> Vec<&'a str> {
    graph.captures.iter().map(|&(_, id)| outer.value(id).name.as_str()).collect()
}

/// What the engine relies on: each value has one source, which comes before its readers.
pub fn assert_well_formed(graph: &Graph, outer: Option<&Graph>) {
    assert!(outer.is_some() || graph.captures.is_empty());
    let mut is_defined = vec![false; graph.values.len()];
    let define = |is_defined: &mut [bool], id: ValueId| {
        assert!(!std::mem::replace(&mut is_defined[id.0], true), "{:?} has two sources", graph.value(id).name);
    };
    for id in graph.inputs.iter().copied().chain(graph.captures.iter().map(|&(inner, _)| inner)) {
        define(&mut is_defined, id);
    }
    for (index, value) in graph.values.iter().enumerate() {
        if let Some(constant) = &value.constant {
            assert_eq!(value.dtype, Some(constant.dtype()));
            is_defined[index] = true;
        }
    }
    for node in &graph.nodes {
        assert!(node.reads().all(|id| is_defined[id.0]), "{} reads an undefined value", node.describe());
        node.subgraphs().for_each(|subgraph| assert_well_formed(subgraph, Some(graph)));
        node.outputs.iter().flatten().for_each(|&id| define(&mut is_defined, id));
    }
    assert!(graph.outputs.iter().all(|id| is_defined[id.0]));
}
