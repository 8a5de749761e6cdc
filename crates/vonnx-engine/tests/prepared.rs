//! The pieces of an f32 weight are kept where there is memory to spare, and cut in each run where there is not.

use vonnx_engine::{Context, Executable, Options, Place, Report, Tensor};
use vonnx_gpu::Profile;
use vonnx_gpu::testing::{Config, private_device};
use vonnx_ir::{Attribute, DType, Graph, HostTensor, Node, Value, ValueId};

const DEPTH: usize = 2048;
const WIDTH: usize = 128;
const WEIGHT_BYTES: u64 = 4 * (DEPTH * WIDTH) as u64;

/// Sums of their products are exact in any order.
fn integers(shape: [usize; 2], seed: u64) -> (Vec<f32>, HostTensor) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = Vec::from_iter((0..shape[0] * shape[1]).map(|_| f32::from(rng.i8(-60..60))));
    let tensor = HostTensor::new(DType::F32, shape.to_vec(), bytemuck::cast_slice(&values).to_vec().into());
    (values, tensor.unwrap())
}

fn add_node(graph: &mut Graph, op_type: &str, inputs: &[ValueId], dtype: DType) -> ValueId {
    let name = format!("v{}", graph.nodes.len());
    let output = graph.add_value(Value { name, dtype: Some(dtype), shape: None, constant: None });
    let (inputs, outputs) = (inputs.iter().copied().map(Some).collect(), vec![Some(output)]);
    graph.nodes.push(Node { op_type: op_type.to_owned(), opset: 21, inputs, outputs, ..Node::default() });
    output
}

/// As many of a matrix's first rows as the input has columns.
fn first_rows(graph: &mut Graph, matrix: ValueId) -> ValueId {
    let constant = HostTensor::new(DType::I64, vec![1], vec![0; 8].into()).ok();
    let zero = graph.add_value(Value { name: format!("{matrix:?}"), dtype: Some(DType::I64), shape: None, constant });
    let depth = add_node(graph, "Shape", &[graph.inputs[0]], DType::I64);
    graph.nodes.last_mut().unwrap().attributes.insert("start".to_owned(), Attribute::Int(1));
    add_node(graph, "Slice", &[matrix, zero, depth], DType::F32)
}

/// Two layers side by side that differ only in their weights, of which they read a `part`.
fn layers(gpu_mem_limit: Option<u64>, part: fn(&mut Graph, ValueId) -> ValueId) -> Executable {
    let profile = Profile::ALL.into_iter().find(|profile| profile.name == "nvidia-datacentre");
    let device = private_device(Config { profile, ..Config::default() }).unwrap();
    let mut graph = Graph::default();
    let value = |name: String, constant| Value { name, dtype: Some(DType::F32), shape: None, constant };
    graph.inputs = vec![graph.add_value(value("x".to_owned(), None))];
    for seed in 0..2 {
        let weight = graph.add_value(value(format!("w{seed}"), Some(integers([DEPTH, WIDTH], seed).1)));
        let inputs = [graph.inputs[0], part(&mut graph, weight)];
        let output = add_node(&mut graph, "MatMul", &inputs, DType::F32);
        graph.outputs.push(output);
    }
    Executable::new(graph, &Context::on(device, &Options { gpu_mem_limit, ..Options::default() }).unwrap()).unwrap()
}

fn check(executable: &Executable, [rows, depth]: [usize; 2]) -> Report {
    let (x, input) = integers([rows, depth], rows as u64);
    let (results, report) =
        executable.run_inspected(vec![Tensor::Host(input)], &mut |_, _, _| Ok(Place::Host)).unwrap();
    for (result, seed) in results.iter().zip(0..) {
        let (Tensor::Host(result), (w, _)) = (result, integers([DEPTH, WIDTH], seed)) else {
            panic!("not on the host")
        };
        let sum = |at: usize| (0..depth).map(|k| x[at / WIDTH * depth + k] * w[k * WIDTH + at % WIDTH]).sum::<f32>();
        let expected = Vec::from_iter((0..rows * WIDTH).map(sum));
        assert!(bytemuck::pod_collect_to_vec::<_, f32>(result.data()) == expected, "{rows} rows, layer {seed}");
    }
    report
}

#[test]
fn pieces_are_cut_once_for_all_sizes() {
    let (executable, mut were_split) = (layers(None, |_, all| all), Vec::new());
    for rows in [32, 700, 32] {
        let report = check(&executable, [rows, DEPTH]);
        for kernel in &report.stages[0].kernels {
            let is_split = kernel.kernel.contains("split");
            assert!(kernel.kernel.contains("precut"), "{}", kernel.kernel);
            assert_eq!(kernel.dispatches, 1 + usize::from(is_split));
            were_split.push(is_split);
        }
        assert_eq!(report.weight_bytes / WEIGHT_BYTES, 4);
    }
    assert!(were_split.contains(&true));
}

#[test]
fn a_session_with_a_limit_keeps_only_its_weights() {
    let report = check(&layers(Some(1 << 30), |_, all| all), [700, DEPTH]);
    assert_eq!(report.weight_bytes / WEIGHT_BYTES, 2);
}

#[test]
fn a_slice_that_changes_with_the_input_is_not_kept() {
    let executable = layers(None, first_rows);
    for depth in [DEPTH, DEPTH - 32, DEPTH - 64] {
        assert_eq!(check(&executable, [700, depth]).weight_bytes / WEIGHT_BYTES, 2);
    }
}
