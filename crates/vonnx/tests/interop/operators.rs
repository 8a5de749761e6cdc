//! Custom operators, wherever a graph may have them.

use std::sync::{Arc, Mutex};

use vonnx::DType;
use vonnx::interop::Attribute;

use crate::butterfly::Butterfly;
use crate::join::Join;
use crate::onnx::Message;
use crate::*;

fn with_butterfly(device: &Device, options: SessionOptions) -> SessionOptions {
    options.custom_operator("example", "Butterfly", Butterfly::new(device).unwrap())
}

/// `y = (|x| + 2b) * (|x| - 2b) - x`, with values that live across the custom node.
fn sandwich(width: usize) -> Graph {
    Graph::default()
        .input("x")
        .constant("b", &[width], &numbers(width, 9))
        .node(Node::new("Abs", &["x"], &["size"]))
        .node(Node::new("Neg", &["x"], &["negative"]))
        .node(Node::custom("Butterfly", &["size", "b"], &["sum", "difference"]).float("scale", 2.0))
        .node(Node::new("Mul", &["sum", "difference"], &["product"]))
        .node(Node::new("Add", &["product", "negative"], &["y"]))
        .outputs(&["y"])
}

fn check_sandwich(session: &Session, shape: &[usize], seed: usize) {
    let (x, b) = (tensor(shape, seed), numbers(shape[shape.len() - 1], 9));
    let expected: Vec<f32> = floats(&x).iter().zip(b.iter().cycle()).map(|(x, b)| x * x - 4.0 * b * b - x).collect();
    let y = &session.run([("x", &x)]).unwrap()[0];
    assert_eq!((y.shape(), floats(y)), (shape, expected));
}

#[test]
fn a_node_in_the_middle_takes_literals_and_weights_at_any_shape() {
    on_every_device(|device, options| {
        let options = with_butterfly(device, options);
        // A few numbers stay on the host as a literal; more become a weight.
        for width in [3, 129] {
            let session = load(sandwich(width), &options);
            for (seed, rows) in [&[2][..], &[2], &[7], &[0], &[1], &[], &[3, 2], &[300], &[2]].iter().enumerate() {
                check_sandwich(&session, &[rows, &[width][..]].concat(), seed);
            }
        }
    });
}

#[test]
fn threads_run_one_operator_at_once() {
    on_every_device(|device, options| {
        let session = &load(sandwich(33), &with_butterfly(device, options));
        std::thread::scope(|scope| {
            for thread in 0..4 {
                scope.spawn(move || (0..15).for_each(|run| check_sandwich(session, &[2 + run % 3, 33], thread + run)));
            }
        });
    });
}

#[test]
fn nodes_may_be_chained_and_read_inputs_and_leave_outputs_out() {
    on_every_device(|device, options| {
        let graph = Graph::default()
            .input("a")
            .input("b")
            .node(Node::custom("Butterfly", &["a", "b", ""], &["sum", "difference"]))
            .node(Node::custom("Butterfly", &["sum", "difference"], &["twice a", "unused"]))
            .node(Node::custom("Butterfly", &["sum", "difference"], &["", "twice b"]).attribute(
                "x",
                2,
                Message::default(),
            ))
            .outputs(&["twice a", "twice b", "sum", "a"]);
        let session = load(graph, &with_butterfly(device, options.clone()));
        // This one is in the middle of a pooled buffer, so the operator cannot bind it as it is.
        let pooled = load(two_outputs(), &options);
        let (_first, b) = (pooled.copy(&tensor(&[5], 0)).unwrap(), pooled.copy(&tensor(&[5], 2)).unwrap());
        let results = session.run_on_device([("a", &tensor(&[5], 1)), ("b", &b)]).unwrap();
        let (a, b) = (numbers(5, 1), numbers(5, 2));
        let sum = a.iter().zip(&b).map(|(a, b)| a + b).collect();
        assert_eq!(results.iter().map(floats).collect::<Vec<_>>(), [map(&a, |a| a + a), map(&b, |b| b + b), sum, a]);
    });
}

#[test]
fn only_the_branch_that_is_taken_runs_its_nodes() {
    let subgraph = |graph: Graph| Message::default().message(6, graph.0);
    let graph = || {
        let then =
            Graph::default().constant("b", &[], &[5.0]).node(Node::custom("Butterfly", &["n", "b"], &["s", "d"]));
        let then = then.node(Node::new("Mul", &["s", "d"], &["p"])).outputs(&["p"]);
        let otherwise = Graph::default().node(Node::custom("Join", &["n", "x"], &["joined"])).outputs(&["joined"]);
        let choice = Node::new("If", &["flag"], &["chosen"]).attribute("then_branch", 5, subgraph(then));
        let graph = Graph::default().input("x").typed_input("flag", 9).node(Node::new("Neg", &["x"], &["n"]));
        let graph = graph.node(choice.attribute("else_branch", 5, subgraph(otherwise)));
        graph.node(Node::new("Neg", &["chosen"], &["y"])).outputs(&["y", "n"])
    };
    on_every_device(|device, options| {
        let joins = Arc::new(Mutex::new(0));
        let counted = joins.clone();
        let watcher = Box::new(move |_: &vonnx::interop::Call| {
            *counted.lock().unwrap() += 1;
            Ok(())
        });
        let session = load(graph(), &Join { watcher, ..Join::new(device) }.add_to(with_butterfly(device, options)));
        for (seed, (flag, count)) in [(true, 4), (false, 4), (false, 9), (true, 70)].into_iter().enumerate() {
            let (x, condition) = (numbers(count, seed), Tensor::from_vec([], vec![flag]).unwrap());
            let results = session.run([("x", &tensor(&[count], seed)), ("flag", &condition)]).unwrap();
            let y = if flag { map(&x, |x| 25.0 - x * x) } else { [x.clone(), map(&x, |x| -x)].concat() };
            assert_eq!([floats(&results[0]), floats(&results[1])], [y, map(&x, |x| -x)]);
        }
        assert_eq!(*joins.lock().unwrap(), 2);
    });
}

#[test]
fn views_packed_weights_and_empty_inputs_arrive_dense() {
    on_every_device(|device, options| {
        let w = numbers(3 * 7, 4);
        let graph = Graph::default()
            .input("x")
            .constant("w", &[3, 7], &w)
            .constant("nothing", &[0], &[])
            .node(Node::new("Transpose", &["x"], &["turned"]))
            .node(Node::new("MatMul", &["x", "w"], &["product"]))
            .node(Node::custom("Join", &["turned", "nothing", "w", "product"], &["y"]))
            .outputs(&["y"]);
        let session = load(graph, &Join::new(device).add_to(options));
        for rows in [2, 0, 5] {
            let x = numbers(rows * 3, 1);
            let turned = (0..3 * rows).map(|at| x[at % rows * 3 + at / rows]);
            let product = (0..rows * 7).map(|at| (0..3).map(|k| x[at / 7 * 3 + k] * w[k * 7 + at % 7]).sum());
            let expected: Vec<f32> = turned.chain(w.iter().copied()).chain(product).collect();
            assert_eq!(floats(&session.run([("x", &tensor(&[rows, 3], 1))]).unwrap()[0]), expected);
        }
    });
}

#[test]
fn any_type_passes_through_and_shapes_can_be_inputs() {
    let options = Join::new(&Device::open(None).unwrap()).add_to(SessionOptions::new());
    for (code, dtype) in [(2, DType::U8), (7, DType::I64), (10, DType::F16), (21, DType::U4)] {
        let graph = Graph::default().typed_input("x", code).node(Node::custom("Join", &["x", "x"], &["y"]));
        let bytes: Vec<u8> = (1..=6 * dtype.bits() / 8).map(|byte| byte as u8).collect();
        let x = Tensor::from_bytes(dtype, [6], bytes.clone()).unwrap();
        let y = &load(graph.outputs(&["y"]), &options).run([("x", &x)]).unwrap()[0];
        assert_eq!((y.dtype(), y.shape(), &*y.bytes().unwrap()), (dtype, &[12][..], &bytes.repeat(2)[..]));
    }
    let graph = Graph::default().input("x").node(Node::new("Shape", &["x"], &["shape"]));
    let session = load(graph.node(Node::custom("Join", &["shape", "shape"], &["y"])).outputs(&["y"]), &options);
    for rows in [2, 5] {
        let y = &session.run([("x", &tensor(&[rows, 3], 0))]).unwrap()[0];
        assert_eq!(y.to_vec::<i64>().unwrap(), [rows as i64, 3, rows as i64, 3]);
    }
}

#[test]
fn whole_buffers_are_given_only_to_an_operator_that_asks() {
    let application = Application::new().unwrap();
    let mapped = application.buffer(12).unwrap();
    mapped.write(&numbers(12, 0));
    let x = wrap(&application, &mapped, 16, 32).unwrap().tensor(DType::F32, [8]).unwrap();
    for whole_buffers in [true, false] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = seen.clone();
        let watcher = Box::new(move |call: &vonnx::interop::Call| {
            noted.lock().unwrap().extend([call.input_buffers[0], call.output_buffers[0]]);
            Ok(())
        });
        let join = Join { whole_buffers, watcher, ..Join::new(application.shared_device()) };
        let session = load(Join::graph(), &join.add_to(SessionOptions::new()));
        let _earlier = session.copy(&x).unwrap();
        let y = &session.run_on_device([("x", &x)]).unwrap()[0];
        assert_eq!(floats(y), numbers(12, 0)[4..].repeat(2));

        let (seen, result) = (seen.lock().unwrap(), y.vulkan_buffer().unwrap().unwrap());
        assert_eq!(seen[0].buffer == mapped.handle.as_raw(), !whole_buffers);
        assert_eq!([seen[0], seen[1], result].map(|range| range.offset == 0), [whole_buffers; 3]);
    }
}

#[test]
fn an_operator_sees_its_node_and_operands() {
    let value = Message::default;
    let node = Node::custom("Join", &["x"], &["y"])
        .float("float", 1.5)
        .attribute("int", 2, value().int(3, -7))
        .attribute("string", 3, value().bytes(4, "edge"))
        .attribute("tensor", 4, value().message(5, Message::tensor("", &[2], &[3.0, 4.0])))
        .attribute("graph", 5, value().message(6, Graph::default().0))
        .attribute("floats", 6, value().float(7, 0.5).float(7, 2.0))
        .attribute("ints", 7, value().int(8, 1).int(8, 2))
        .attribute("strings", 8, value().bytes(9, "a").bytes(9, "b"));
    let mut join = Join::new(&Device::open(None).unwrap());
    join.watcher = Box::new(|call| {
        let node = call.node;
        assert_eq!((node.name(), node.opset(), node.output_count()), ("makes y", 3, 1));
        assert_eq!((call.inputs[0].dtype, &*call.inputs[0].shape), (DType::F32, &[2, 3][..]));
        assert_eq!((&*call.outputs[0].shape, call.output_buffers[0].len), (&[6][..], 24));
        assert!(matches!(node.attribute("float"), Some(Attribute::Float(1.5))));
        assert!(matches!(node.attribute("int"), Some(Attribute::Int(-7))));
        assert!(matches!(node.attribute("string"), Some(Attribute::String("edge"))));
        assert!(matches!(node.attribute("tensor"), Some(Attribute::Tensor(found)) if floats(&found) == [3.0, 4.0]));
        assert!(matches!(node.attribute("graph"), Some(Attribute::Other)));
        assert!(matches!(node.attribute("floats"), Some(Attribute::Floats([0.5, 2.0]))));
        assert!(matches!(node.attribute("ints"), Some(Attribute::Ints([1, 2]))));
        assert!(matches!(node.attribute("strings"), Some(Attribute::Strings(found)) if found == ["a", "b"]));
        assert!(node.attribute("absent").is_none());
        Ok(())
    });
    let session = load(Graph::default().input("x").node(node).outputs(&["y"]), &join.add_to(SessionOptions::new()));
    assert_eq!(floats(&session.run([("x", &tensor(&[2, 3], 0))]).unwrap()[0]), numbers(6, 0));
    session.explain([("x", &tensor(&[2, 3], 0))]).unwrap();
}

#[test]
fn the_last_operator_of_a_name_wins_even_over_a_built_in() {
    let device = Device::open(None).unwrap();
    let options = SessionOptions::new().custom_operator("", "Neg", Butterfly::new(&device).unwrap());
    let session = load(two_outputs(), &options.custom_operator("ai.onnx", "Neg", Join::new(&device)));
    assert_eq!(floats(&session.run([("x", &tensor(&[4], 0))]).unwrap()[0]), numbers(4, 0));
}

#[test]
fn what_a_call_keeps_goes_with_the_run_and_the_operator_with_the_session() {
    let (token, mut join) = (Arc::new(()), Join::new(&Device::open(None).unwrap()));
    let held = token.clone();
    join.watcher = Box::new(move |call| {
        call.keep(held.clone());
        assert_eq!(Arc::strong_count(&held), 3);
        Ok(())
    });
    let session = load(Join::graph(), &join.add_to(SessionOptions::new()));
    let (y, device) = (session.run_on_device([("x", &tensor(&[2], 0))]).unwrap(), session.vulkan_device());
    assert_eq!(Arc::strong_count(&token), 2);
    drop(session);
    assert_eq!((Arc::strong_count(&token), floats(&y[0])), (1, numbers(2, 0).repeat(2)));
    drop(device);
}
