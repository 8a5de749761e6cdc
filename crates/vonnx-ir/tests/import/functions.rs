//! Model-local functions are inlined.

use vonnx_ir::Attribute;

use crate::inspect::{assert_refused, captured, listing, load};
use crate::write::*;

#[test]
fn each_call_gets_values_of_its_own() {
    let inner = function("Inner", "a", [node("Exp", "t", "b"), node("Neg", "a", "t")], "b");
    let outer = function("Outer", "a", [call("Inner", "a", "b").bytes(3, "in")], "b");
    let calls = [call("Outer", "x", "t").bytes(3, "one"), call("Inner", "t", "y").bytes(3, "two")];
    let graph = load(model(graph("x", calls, "y")).function(outer).function(inner));
    assert_eq!(listing(&graph), ["one/in/t = Neg(x)", "t = Exp(one/in/t)", "two/t = Neg(t)", "y = Exp(two/t)"]);
}

#[test]
fn inputs_and_outputs_may_be_left_out() {
    let body = [node("Clip", "a low high", "b"), node("Neg", "b", "c")];
    let graph = graph("x", [call("F", "x _", "_ y").bytes(3, "f")], "y");
    let graph = load(model(graph).function(function("F", "a low high", body, "b c")));
    assert_eq!(listing(&graph), ["f/b = Clip(x _ _)", "y = Neg(f/b)"]);
}

#[test]
fn a_function_may_return_its_input_or_one_value_twice() {
    let function = function("F", "a", [node("Neg", "a", "b")], "a b b");
    let graph = load(model(graph("x", [call("F", "x", "p q r")], "p q r")).function(function));
    assert_eq!(listing(&graph), ["r = Neg(x)", "p = Identity(x)", "q = Identity(r)"]);
}

#[test]
fn attributes_come_from_the_caller_then_the_default_or_are_absent() {
    let names = ["given", "defaulted", "absent"];
    let inner = function("Inner", "", [node("Op", "", "b").each(5, names.map(|name| reference(name, name)))], "b")
        .each(11, [int_attribute("given", 1), int_attribute("defaulted", 2)]);
    let forwarded = names.map(|name| reference(name, &format!("outer_{name}")));
    let outer = function("Outer", "", [call("Inner", "", "b").each(5, forwarded)], "b");
    let graph = graph("", [call("Outer", "", "y").attribute(int_attribute("outer_given", 7))], "y");
    let graph = load(model(graph).function(inner).function(outer));
    assert_eq!(format!("{:?}", graph.nodes[0].attributes), r#"{"defaulted": Int(2), "given": Int(7)}"#);
}

#[test]
fn subgraphs_read_the_names_of_the_place_where_they_are_written() {
    let branches = [graph_attribute("else_branch", graph("", [], "a")), reference("then_branch", "branch")];
    let function = function("F", "a", [node("If", "a", "b").each(5, branches)], "b");
    let call = call("F", "x", "y").attribute(graph_attribute("branch", graph("", [], "a")));
    let graph = load(model(graph("x a", [call], "y")).function(function));
    let captures: Vec<_> = graph.nodes[0].subgraphs().map(|subgraph| captured(subgraph, &graph)).collect();
    assert_eq!(captures, [["x"], ["a"]]);
}

#[test]
fn overloads_and_operator_sets_are_the_function_s_own() {
    let overload = |name: &str, version| {
        let body = [node("Op", "", "b").attribute(int_attribute("which", version))];
        function("F", "", body, "b").bytes(9, opset("", version)).bytes(13, name)
    };
    let graph = graph("", [call("F", "", "y").bytes(8, "second")], "y");
    let graph = load(model(graph).function(overload("first", 19)).function(overload("second", 20)));
    assert!(matches!((graph.nodes[0].opset, &graph.nodes[0].attributes["which"]), (20, Attribute::Int(20))));
}

#[test]
fn broken_functions_name_the_fault() {
    let calling = |name, callee| function(name, "a", [call(callee, "a", "b")], "b");
    for (functions, cause) in [
        (vec![calling("F", "F")], "the function \"F\" calls itself"),
        (vec![calling("F", "G"), calling("G", "F")], "calls itself"),
        (vec![calling("F", "G"), calling("F", "G")], "the function \"F\" is defined twice"),
        (vec![function("F", "", [], "b")], "more inputs or outputs than its function"),
        (vec![function("F", "a", [], "b")], "nothing defines the output \"b\" of the function \"F\""),
        (vec![function("F", "a", [node("Neg", "x", "b")], "b")], "reads the value \"x\", which nothing defines"),
    ] {
        assert_refused(model(graph("x", [call("F", "x", "y")], "y")).each(25, functions), cause);
    }
}
