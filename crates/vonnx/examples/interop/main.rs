//! An application that shares its Vulkan device, queue and buffers with vonnx, and brings an operator of its own.
//!
//! Run it with `cargo run -p vonnx --example interop`.

mod application;
mod butterfly;
mod onnx;

use ash::vk::{self, Handle};
use vonnx::interop::OperatorError as Error;
use vonnx::{DType, Session, SessionOptions, Tensor};

use application::Application;
use butterfly::Butterfly;
use onnx::{Graph, Node};

fn main() -> Result<(), Error> {
    // The application is declared first, so its device and buffers outlive all that vonnx makes with them.
    let application = Application::new()?;
    let (input, output) = (application.buffer(4)?, application.buffer(4)?);
    let device = application.shared_device();

    // `Butterfly` asks for whole buffers, so the session takes the bucketized allocator.
    let model = Graph::default()
        .input("x")
        .constant("bias", &[4], &[2.0, 4.0, 6.0, 8.0])
        .node(Node::new("Relu", &["x"], &["positive"]))
        .node(Node::custom("Butterfly", &["positive", "bias"], &["sum", "difference"]).float("scale", 0.5))
        .node(Node::new("Mul", &["sum", "sum"], &["square"]))
        .outputs(&["square", "difference"])
        .save();
    let options = SessionOptions::new().device(device).custom_operator("example", "Butterfly", Butterfly::new(device)?);
    let session = Session::with_options(&model, &options)?;
    println!("running on the application's own {}", session.device().name);

    // The application's buffers are an input and the place for an output, with no copy.
    // SAFETY: the buffers have the usages and outlive these, and the application waits for its own work on them.
    let (wrapped_input, wrapped_output) = unsafe {
        (device.wrap_buffer(input.handle.as_raw(), 0, 16)?, device.wrap_buffer(output.handle.as_raw(), 0, 16)?)
    };
    input.write(&[-1.0, 1.0, 2.0, 3.0]);
    let x = wrapped_input.tensor(DType::F32, [4])?;
    let results = session.run_into([("x", &x)], [("square", &wrapped_output)])?;
    show("written straight to the application's buffer", &output.read(), &[1.0, 9.0, 25.0, 49.0]);

    // The other output is in vonnx's memory. The application reads it there, on the queue that they share.
    let range = results[1].vulkan_buffer()?.expect("it is on the device");
    let region = vk::BufferCopy { src_offset: range.offset, dst_offset: 0, size: range.len };
    // SAFETY: `results` holds the source, and both buffers hold the region.
    unsafe { application.copy(vk::Buffer::from_raw(range.buffer), output.handle, region) }?;
    show("read from the buffer behind an output", &output.read(), &[-1.0, -1.0, -1.0, -1.0]);

    // Copies go both ways between the application's buffers and vonnx's memory.
    let snapshot: Tensor = session.copy(&x)?;
    input.write(&[0.0; 4]);
    wrapped_output.write(&snapshot)?;
    show("copied into vonnx's memory and out again", &output.read(), &[-1.0, 1.0, 2.0, 3.0]);
    Ok(())
}

fn show(what: &str, found: &[f32], expected: &[f32]) {
    println!("{found:?}: {what}");
    assert_eq!(found, expected);
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
