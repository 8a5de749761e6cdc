//! A caller's own device, buffers and operators, through the public API.

#[path = "../../examples/interop/application.rs"]
mod application;
#[path = "../../examples/interop/butterfly.rs"]
mod butterfly;
#[path = "../../examples/interop/onnx.rs"]
mod onnx;

mod buffers;
mod devices;
mod join;
mod operator_errors;
mod operators;
mod sharing;

use std::fmt::Debug;

use ash::vk::Handle;
use vonnx::interop::{Buffer, Device};
use vonnx::{ErrorKind, Session, SessionOptions, Tensor};

use application::{Application, MappedBuffer};
use onnx::{Graph, Node};

/// Small whole numbers, on which float arithmetic is exact.
fn numbers(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * 7 + seed * 3) % 23) as f32 - 11.0).collect()
}

fn tensor(shape: &[usize], seed: usize) -> Tensor {
    Tensor::from_vec(shape, numbers(shape.iter().product(), seed)).unwrap()
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

fn map(values: &[f32], function: impl Fn(f32) -> f32) -> Vec<f32> {
    values.iter().copied().map(function).collect()
}

fn load(graph: Graph, options: &SessionOptions) -> Session {
    Session::with_options(graph.save(), options).unwrap()
}

/// Its outputs are `negative` and `square`.
fn two_outputs() -> Graph {
    let graph = Graph::default().input("x").node(Node::new("Neg", &["x"], &["negative"]));
    graph.node(Node::new("Mul", &["x", "x"], &["square"])).outputs(&["negative", "square"])
}

/// Runs a test on vonnx's device, on a discrete GPU's route with several streams, and on an application's device.
fn on_every_device(test: impl Fn(&Device, SessionOptions)) {
    let own = Device::open(None).unwrap();
    test(&own, SessionOptions::new());
    test(&own, SessionOptions::new().force_staging(true).streams(3));
    let application = Application::new().unwrap();
    test(application.shared_device(), SessionOptions::new().device(application.shared_device()));
}

fn wrap(application: &Application, buffer: &MappedBuffer, offset: u64, len: u64) -> vonnx::Result<Buffer> {
    // SAFETY: the buffer has the usages, and each test drops its application last.
    unsafe { application.shared_device().wrap_buffer(buffer.handle.as_raw(), offset, len) }
}

#[track_caller]
fn assert_refused<T: Debug>(outcome: vonnx::Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    phrases.iter().for_each(|phrase| assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}"));
}
