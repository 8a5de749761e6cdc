//! Names, order, declared types, attributes and subgraphs.

use vonnx_ir::DType::*;
use vonnx_ir::DeclaredDim::{Fixed, Named, Unknown};
use vonnx_ir::{Attribute, Graph, import};

use crate::inspect::{assert_refused, assert_well_formed, captured, data, fixture, listing, load, value};
use crate::write::*;

fn subgraph<'a>(graph: &'a Graph, node: usize, name: &str) -> &'a Graph {
    let Attribute::Graph(subgraph) = &graph.nodes[node].attributes[name] else { panic!("{name} is not a graph") };
    subgraph
}

#[test]
fn a_model_from_the_onnx_package_loads_whole() {
    let graph = import::load(&fixture("features.onnx")).unwrap();
    assert_well_formed(&graph, None);
    assert_eq!(
        listing(&graph),
        ["scaled = Mul(x call/k)", "padded = Pad(scaled pads _)", "turned = Transpose(padded)", "y = If(flag)"]
    );
    assert_eq!((graph.name.as_str(), graph.inputs.len(), graph.nodes[1].opset), ("features", 4, 18));
    for name in ["x", "scaled", "y"] {
        assert_eq!(value(&graph, name).dtype, Some(F32));
        assert_eq!(value(&graph, name).shape, Some(vec![Named("batch".into()), Fixed(2)]));
    }
    assert_eq!(data(&graph, "call/k"), 3f32.to_le_bytes());
    assert_eq!(data(&graph, "bias"), [1f32, 2.0].map(f32::to_le_bytes).concat());
    assert_eq!(data(&graph, "pads"), [0i64, 0, 5, 0].map(i64::to_le_bytes).concat());
    assert!(matches!(&graph.nodes[1].attributes["mode"], Attribute::String(mode) if mode == "edge"));
    assert!(matches!(&graph.nodes[2].attributes["perm"], Attribute::Ints(perm) if perm == &[0, 1]));

    let otherwise = subgraph(&graph, 3, "else_branch");
    let body = subgraph(otherwise, 0, "body");
    assert_eq!(captured(subgraph(&graph, 3, "then_branch"), &graph), ["turned", "bias"]);
    assert_eq!(captured(otherwise, &graph), ["count", "turned", "bias"]);
    assert_eq!(captured(body, otherwise), ["bias"]);
    assert_eq!(value(body, "bias").dtype, Some(F32));
    assert_eq!(data(body, &body.value(body.nodes[1].inputs[1].unwrap()).name), 2f32.to_le_bytes());
}

#[test]
fn nodes_are_sorted_and_otherwise_keep_their_order() {
    let nodes = [node("Add", "a b", "y"), node("Neg", "x", "b"), node("Abs", "x", "a"), node("Exp", "x", "_ z")];
    let graph = load(model(graph("x", nodes, "y z")));
    assert_eq!(listing(&graph), ["b = Neg(x)", "a = Abs(x)", "y = Add(a b)", "_ z = Exp(x)"]);
}

#[test]
fn a_node_comes_after_what_its_subgraph_reads() {
    let branch = graph_attribute("then_branch", graph("", [], "late"));
    let graph = load(model(graph("x", [node("If", "x", "y").attribute(branch), node("Not", "x", "late")], "y")));
    assert_eq!(listing(&graph), ["late = Not(x)", "y = If(x)"]);
}

#[test]
fn a_subgraph_s_own_names_hide_outer_ones() {
    let body = graph_attribute("body", graph("x", [node("Sum", "x w w", "z")], "z"));
    let graph = load(model(graph("x w", [node("Loop", "x", "y").attribute(body)], "y")));
    assert_eq!(captured(subgraph(&graph, 0, "body"), &graph), ["w"]);
}

#[test]
fn broken_graphs_name_the_fault() {
    let inner =
        |nodes: Vec<Message>, outputs| node("If", "x", "y").attribute(graph_attribute("g", graph("", nodes, outputs)));
    let twice = node("Neg", "x", "y").attribute(int_attribute("axis", 0)).attribute(int_attribute("axis", 1));
    for (nodes, cause) in [
        (vec![node("Neg", "ghost", "y").bytes(3, "n1")], "Neg node \"n1\" reads the value \"ghost\""),
        (vec![], "nothing defines the graph output \"y\""),
        (vec![node("Neg", "x", "y"), node("Abs", "x", "y")], "\"y\" is defined twice"),
        (vec![node("Neg", "x", "x")], "\"x\" is defined twice"),
        (vec![node("Exp", "a", "y"), node("Neg", "b", "a"), node("Abs", "a", "b")], "cycle: a Neg node"),
        (vec![inner(vec![], "y")], "which makes \"y\", depends on itself"),
        (vec![inner(vec![node("Neg", "x", "hidden")], "hidden"), node("Abs", "hidden", "z")], "\"hidden\", which"),
        (vec![twice], "the attribute \"axis\" twice"),
        (vec![node("Neg", "x", "y").attribute(reference("axis", "a"))], "outside any function"),
    ] {
        assert_refused(model(graph("x", nodes, "y")), cause);
    }
}

#[test]
fn an_initializer_that_is_an_input_is_its_default_from_ir_version_4() {
    let with_version = |version, dtype| {
        let graph = message().bytes(11, typed("w", dtype, &[-1])).initializer(tensor("w", U8, &[1]).raw([7]));
        model(graph).int(1, version)
    };
    let (old, new) = (load(with_version(3, U8)), load(with_version(4, U8)));
    assert_eq!((old.inputs.len(), data(&old, "w"), &value(&old, "w").shape), (0, &[7][..], &Some(vec![Fixed(1)])));
    assert_eq!((new.inputs.len(), data(&new, "w"), &value(&new, "w").shape), (1, &[7][..], &Some(vec![Unknown])));
    assert_refused(with_version(4, F32), "input \"w\" is float32, but its initializer is uint8");
}

#[test]
fn a_node_gets_the_operator_set_of_its_domain() {
    let nodes = [node("Neg", "x", "a").bytes(7, "ai.onnx"), node("Gelu", "a", "y").bytes(7, "com.example")];
    let graph = load(model(graph("x", nodes, "y")).bytes(8, opset("com.example", 3)));
    let found: Vec<_> = graph.nodes.iter().map(|node| (node.domain.as_str(), node.opset)).collect();
    assert_eq!(found, [("", 21), ("com.example", 3)]);
}

#[test]
fn the_standard_operator_set_is_never_guessed() {
    let without_it = |ir_version| message().int(1, ir_version).bytes(7, graph("x", [node("Softmax", "x", "y")], "y"));
    assert_refused(without_it(10).bytes(8, opset("com.example", 1)), "a Softmax node is from ONNX's own operator set");
    assert_eq!(load(without_it(2)).nodes[0].opset, 1);
}

#[test]
fn attributes_load_without_a_type_or_without_a_value() {
    let attributes = [
        message().bytes(1, "a").int(3, 0),
        message().bytes(1, "b").each(9, ["Tanh", "Relu"]),
        attribute("c", 7),
        attribute("d", 1),
        attribute("e", 10),
    ];
    let graph = load(model(graph("", [node("Op", "", "y").each(5, attributes)], "y")));
    assert_eq!(
        format!("{:?}", graph.nodes[0].attributes.values()),
        r#"[Int(0), Strings(["Tanh", "Relu"]), Ints([]), Float(0.0), Unsupported("a list of graphs")]"#
    );
}
