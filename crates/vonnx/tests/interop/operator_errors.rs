//! Operators that decline, fail or answer wrongly.

use vonnx::DType;
use vonnx::ErrorKind::{Model, OutOfMemory, Unsupported};

use crate::join::Join;
use crate::*;

const NODE: &str = "Join node \"makes y\"";

fn options(change: impl FnOnce(&mut Join)) -> SessionOptions {
    let mut join = Join::new(&Device::open(None).unwrap());
    change(&mut join);
    join.add_to(SessionOptions::new())
}

#[test]
fn a_node_that_cannot_run_is_refused_at_load() {
    let refused = |graph: Graph, options: SessionOptions, phrase: &str| {
        assert_refused(Session::with_options(graph.save(), &options), Unsupported, &[NODE, phrase]);
    };
    refused(Join::graph(), SessionOptions::new(), "no operator Join of domain example");
    refused(Join::graph(), options(|join| join.types = Box::new(|_, _| Err("no floats".into()))), "no floats");
    refused(Join::graph(), options(|join| join.types = Box::new(|_, _| panic!("a bug"))), "panicked: a bug");
    for count in [0, 2] {
        let options = options(|join| join.types = Box::new(move |_, _| Ok(vec![DType::F32; count])));
        refused(Join::graph(), options, &format!("gave {count} types"));
    }
    let gap = Graph::default().input("x").node(Node::custom("Join", &["x", "", "x"], &["y"])).outputs(&["y"]);
    refused(gap, options(|_| {}), "leaves out an input");
}

#[test]
fn wrong_shapes_fail_the_run() {
    let run = |shapes: Vec<Vec<usize>>| {
        let options = options(|join| join.shapes = Box::new(move |_| Ok(shapes.clone())));
        load(Join::graph(), &options).run([("x", &tensor(&[2], 0))])
    };
    assert_refused(run(vec![]), Model, &[NODE, "gave 0 shapes"]);
    assert_refused(run(vec![vec![4], vec![4]]), Model, &[NODE, "gave 2 shapes"]);
    assert_refused(run(vec![vec![usize::MAX, 2]]), Model, &[NODE, "overflows"]);
    assert_refused(run(vec![vec![usize::MAX, 0]]), Model, &[NODE]);
    assert_refused(run(vec![vec![1 << 50]]), OutOfMemory, &[]);
}

#[test]
fn a_failing_callback_fails_only_its_run() {
    let options = options(|join| {
        join.shapes = Box::new(|inputs| match inputs[0].shape[0] {
            1 => Err("one is too few".into()),
            2 => panic!("two is a bug"),
            count => Ok(vec![vec![2 * count]]),
        });
        join.watcher = Box::new(|call| match call.inputs[0].shape[0] {
            3 => Err("three has no pipeline".into()),
            4 => panic!("{} is a bug", call.inputs[0].shape[0]),
            _ => Ok(()),
        });
    });
    let session = load(Join::graph(), &options);
    for (count, phrase) in (1..).zip(["one is too few", "panicked: two", "three has no pipeline", "panicked: 4"]) {
        assert_refused(session.run([("x", &tensor(&[count], 0))]), Model, &[NODE, phrase]);
        assert_eq!(floats(&session.run([("x", &tensor(&[5], count))]).unwrap()[0]), numbers(5, count).repeat(2));
    }
}
