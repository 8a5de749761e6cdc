//! Small files cannot ask for unbounded memory, time or stack.

use vonnx_ir::DType::*;
use vonnx_ir::import::limits::{MAX_NESTING, MAX_NODES, MAX_RANK};

use crate::inspect::{assert_refused, load};
use crate::write::*;

fn nested_in_branches(depth: usize, innermost: Message) -> Message {
    (0..depth).fold(innermost, |inner, _| node("If", "", "").attribute(graph_attribute("g", graph("", [inner], ""))))
}

/// A model in which each of `depth` functions calls the next `fan_out` times, and the last holds `leaf`.
fn call_tree(depth: usize, fan_out: usize, leaf: Message) -> Message {
    let level = |index: usize| {
        let body = if index + 1 == depth {
            vec![leaf.clone()]
        } else {
            vec![call(&format!("F{}", index + 1), "", ""); fan_out]
        };
        function(&format!("F{index}"), "", body, "")
    };
    model(graph("", [call("F0", "", "")], "")).each(25, (0..depth).map(level))
}

#[test]
fn rank() {
    let initializer = |rank| model_with(tensor("w", U8, &vec![1; rank]).raw([0]));
    let input = |rank| model(message().bytes(11, typed("x", F32, &vec![1; rank])));
    for of_rank in [initializer, input] {
        load(of_rank(MAX_RANK));
        assert_refused(of_rank(MAX_RANK + 1), "its rank is 33, and the limit is 32");
    }
}

#[test]
fn nesting() {
    let subgraphs = |depth| model(graph("", [nested_in_branches(depth, node("Op", "", ""))], ""));
    let calls = |depth| call_tree(depth, 1, node("Op", "", ""));
    for of_depth in [subgraphs, calls] {
        load(of_depth(MAX_NESTING));
        assert_refused(of_depth(MAX_NESTING + 1), "nest deeper than the limit of 64");
        assert_refused(of_depth(3000), "nest deeper");
    }
}

#[test]
fn a_default_graph_that_holds_itself() {
    let branch = || node("If", "", "").attribute(reference("then_branch", "g"));
    let function = function("F", "", [branch()], "").bytes(11, graph_attribute("g", graph("", [branch()], "")));
    assert_refused(model(graph("", [call("F", "", "")], "")).function(function), "nest deeper");
}

#[test]
fn nodes() {
    assert_refused(model(message().each(1, vec![[]; MAX_NODES + 1])), "the limit of 500000 nodes");
    assert_refused(call_tree(40, 2, node("Op", "", "")), "the limit of 500000 nodes");
}

#[test]
fn a_long_unsorted_chain_loads() {
    let chain = (0..50_000).rev().map(|index| node("Neg", &format!("v{index}"), &format!("v{}", index + 1)));
    assert_eq!(load(model(graph("v0", chain, "v50000"))).nodes.len(), 50_000);
}

#[test]
fn a_huge_sparse_tensor() {
    assert_refused(model_with_sparse(tensor("w", F32, &[0]), message(), &[1 << 40]), "MiB of memory");
}

#[test]
fn a_list_that_is_copied_for_each_call() {
    let list = attribute("value_ints", 7).bytes(8, [0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x01].repeat(1 << 15));
    assert_refused(call_tree(12, 2, node("Op", "", "").attribute(list)), "MiB of memory");
}

#[test]
fn a_long_name_that_is_looked_up_through_many_scopes() {
    let name = "n".repeat(1 << 20);
    let reads = nested_in_branches(60, node("Op", &[name.as_str(); 24].join(" "), ""));
    assert_refused(model(graph(&name, [reads], "")), "MiB of memory");
}
