//! Every profile gives the right results on the device at hand, even if shaders declare no float controls.

use vonnx_engine::{Context, Executable, Options, Place, Tensor};
use vonnx_gpu::Profile;
use vonnx_gpu::testing::{Config, private_device};
use vonnx_ir::{DType, Graph, HostTensor, Node, Value};

const SIDE: usize = 48;

fn tensor(shape: &[usize], values: &[f32]) -> HostTensor {
    HostTensor::new(DType::F32, shape.to_vec(), bytemuck::cast_slice(values).to_vec().into()).unwrap()
}

/// One node whose first operand is a square input. A second is a constant: a square, or one number.
fn run(context: &Context, op_type: &str, x: &[f32], constant: Option<&[f32]>) -> Vec<f32> {
    let mut graph = Graph::default();
    let mut value = |name: &str, constant| {
        graph.add_value(Value { name: name.to_owned(), dtype: Some(DType::F32), shape: None, constant })
    };
    let (input, output) = (value("x", None), value("y", None));
    let constant = constant.map(|values| value("c", Some(tensor(&[values.len().isqrt(); 2], values))));
    let (inputs, outputs) = ([input].into_iter().chain(constant).map(Some).collect(), vec![Some(output)]);
    graph.nodes.push(Node { op_type: op_type.to_owned(), opset: 21, inputs, outputs, ..Node::default() });
    (graph.inputs, graph.outputs) = (vec![input], vec![output]);

    let inputs = vec![Tensor::Host(tensor(&[SIDE; 2], x))];
    let results = Executable::new(graph, context).unwrap().run(inputs, &mut |_, _, _| Ok(Place::Host)).unwrap();
    let [Tensor::Host(result)] = &results[..] else { panic!("the result is not on the host") };
    bytemuck::pod_collect_to_vec(result.data())
}

fn check(profile: Profile) {
    let device = private_device(Config { profile: Some(profile), no_float_controls: true, ..Config::default() });
    let context = Context::on(device.unwrap(), &Options::default()).unwrap();
    assert_eq!(context.device.capabilities().profile.name, profile.name);
    let expect = |op_type: &str, x: &[f32], constant: Option<&[f32]>, expected: &dyn Fn(usize) -> f32| {
        for (at, actual) in run(&context, op_type, x, constant).into_iter().enumerate() {
            let is_same = actual.to_bits() == expected(at).to_bits() || (actual.is_nan() && expected(at).is_nan());
            assert!(is_same, "{}: {op_type} of {:e} gave {actual:e}, not {:e}", profile.name, x[at], expected(at));
        }
    };

    let mut rng = fastrand::Rng::with_seed(1);
    let [mut a, b] = [(); 2].map(|()| Vec::from_iter((0..SIDE * SIDE).map(|_| 200.0 * rng.f32() - 100.0)));
    // Sums of these are exact in any order.
    let [left, right] = [&a, &b].map(|values| Vec::from_iter(values.iter().map(|value| value.round())));
    let sum = |at: usize| (0..SIDE).map(|k| left[at / SIDE * SIDE + k] * right[k * SIDE + at % SIDE]).sum();
    expect("MatMul", &left, Some(&right), &sum);

    a[..6].copy_from_slice(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, f32::MAX / 256.0]);
    expect("Div", &a, Some(&b), &|at| a[at] / b[at]);
    expect("Sqrt", &a, None, &|at| a[at].sqrt());
    expect("Mul", &a, Some(&[0.0]), &|at| a[at] * 0.0);
    expect("Add", &a, Some(&[0.0]), &|at| a[at] + 0.0);
}

#[test]
fn every_profile_computes_exactly() {
    Profile::ALL.into_iter().for_each(check);
}
