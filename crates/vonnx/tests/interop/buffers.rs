//! Wrapped buffers, and the buffers behind tensors.

use ash::vk;
use vonnx::ErrorKind::InvalidArgument;
use vonnx::{AllocatorKind, DType};

use crate::*;

const GUARD: f32 = 777.0;

fn options(application: &Application) -> SessionOptions {
    SessionOptions::new().device(application.shared_device())
}

#[test]
fn a_run_reads_and_writes_wrapped_buffers_in_place_and_no_further() {
    let application = Application::new().unwrap();
    let (input, output) = (application.buffer(1004).unwrap(), application.buffer(1008).unwrap());
    let (from, to) = (wrap(&application, &input, 16, 4000).unwrap(), wrap(&application, &output, 16, 4000).unwrap());
    // With no room in vonnx's memory, nothing can be copied there.
    let graph = Graph::default().input("x").node(Node::new("Neg", &["x"], &["y"])).outputs(&["y"]);
    let session = load(graph, &options(&application).gpu_mem_limit(512));
    for (seed, count) in [1000, 1000, 1, 3, 0, 129, 999].into_iter().enumerate() {
        let values = numbers(1004, seed);
        input.write(&values);
        output.write(&[GUARD; 1008]);
        let results = session.run_into([("x", &from.tensor(DType::F32, [count]).unwrap())], [("y", &to)]).unwrap();

        let expected = map(&values[4..][..count], |x| -x);
        assert_eq!(output.read(), [&[GUARD; 4][..], &expected, &vec![GUARD; 1004 - count]].concat());
        assert_eq!((results[0].shape(), floats(&results[0]), input.read()), (&[count][..], expected, values));
        let range = results[0].vulkan_buffer().unwrap().unwrap();
        assert_eq!((range.buffer, range.offset, range.len), (output.handle.as_raw(), 16, 4 * count as u64));
    }
}

#[test]
fn a_product_reads_and_writes_wrapped_buffers() {
    let application = Application::new().unwrap();
    let (input, output) = (application.buffer(3 * 9).unwrap(), application.buffer(3 * 5 + 9).unwrap());
    let (x, w) = (numbers(3 * 9, 1), numbers(9 * 5, 2));
    input.write(&x);
    output.write(&[GUARD; 24]);
    let graph = Graph::default().input("x").constant("w", &[9, 5], &w).node(Node::new("MatMul", &["x", "w"], &["y"]));
    let session = load(graph.outputs(&["y"]), &options(&application));
    let from = wrap(&application, &input, 0, 108).unwrap().tensor(DType::F32, [3, 9]).unwrap();
    session.run_into([("x", &from)], [("y", &wrap(&application, &output, 0, 96).unwrap())]).unwrap();
    let product = (0..15).map(|at| (0..9).map(|k| x[at / 5 * 9 + k] * w[k * 5 + at % 5]).sum());
    assert_eq!(output.read(), product.chain([GUARD; 9]).collect::<Vec<f32>>());
}

#[test]
fn the_buffer_behind_a_tensor_holds_it_with_either_allocator() {
    let application = Application::new().unwrap();
    let seen = application.buffer(70_000).unwrap();
    for kind in [AllocatorKind::Pooled, AllocatorKind::Bucketized] {
        let session = load(two_outputs(), &options(&application).allocator(kind).force_staging(true));
        let x = session.upload(&tensor(&[70_000], 1)).unwrap();
        let mut ranges = Vec::new();
        // The upload may still be on its way when it is asked for.
        let mut check = |tensor: &Tensor, expected: Vec<f32>| {
            let range = tensor.vulkan_buffer().unwrap().unwrap();
            let region = vk::BufferCopy { src_offset: range.offset, dst_offset: 0, size: range.len };
            // SAFETY: the tensor holds its range, which is as long as `seen`.
            unsafe { application.copy(Handle::from_raw(range.buffer), seen.handle, region) }.unwrap();
            assert!(seen.read() == expected);
            ranges.push(range);
        };
        check(&x, numbers(70_000, 1));
        let results = session.run_on_device([("x", &x)]).unwrap();
        check(&results[0], map(&numbers(70_000, 1), |x| -x));
        check(&results[1], map(&numbers(70_000, 1), |x| x * x));
        assert_eq!(ranges.iter().all(|range| range.offset == 0), kind == AllocatorKind::Bucketized);
    }
    assert_eq!(tensor(&[2], 0).vulkan_buffer().unwrap(), None);
}

#[test]
fn copies_go_both_ways_within_a_device_and_between_devices() {
    let application = Application::new().unwrap();
    let mapped = application.buffer(8).unwrap();
    let buffer = wrap(&application, &mapped, 0, 32).unwrap();
    for session in [load(two_outputs(), &options(&application)), load(two_outputs(), &SessionOptions::new())] {
        mapped.write(&numbers(8, 1));
        let snapshot = session.copy(&buffer.tensor(DType::F32, [2, 4]).unwrap()).unwrap();
        mapped.write(&[GUARD; 8]);
        assert_eq!((snapshot.shape(), floats(&snapshot)), (&[2, 4][..], numbers(8, 1)));

        buffer.write(&session.run_on_device([("x", &snapshot)]).unwrap()[0]).unwrap();
        assert_eq!(mapped.read(), map(&numbers(8, 1), |x| -x));
        buffer.write(&tensor(&[8], 2)).unwrap();
        buffer.write(&session.copy(&tensor(&[0], 3)).unwrap()).unwrap();
        assert_eq!(mapped.read(), numbers(8, 2));
        assert_refused(buffer.write(&session.copy(&tensor(&[9], 0)).unwrap()), InvalidArgument, &["36", "32 bytes"]);
        assert_refused(buffer.write(&tensor(&[9], 0)), InvalidArgument, &["36", "32 bytes"]);
    }
}

#[test]
fn bad_ranges_are_refused() {
    let application = Application::new().unwrap();
    let mapped = application.buffer(64).unwrap();
    assert_refused(wrap(&application, &mapped, 4, 16), InvalidArgument, &["offset 4", "16 bytes"]);
    assert_refused(wrap(&application, &mapped, 16, 1 << 20), InvalidArgument, &["outside"]);
    assert_refused(wrap(&application, &mapped, u64::MAX - 15, 32), InvalidArgument, &["outside"]);
    // SAFETY: a null handle is refused before it is used.
    assert_refused(unsafe { application.shared_device().wrap_buffer(0, 0, 0) }, InvalidArgument, &["null"]);

    let buffer = wrap(&application, &mapped, 0, 64).unwrap();
    assert_refused(buffer.tensor(DType::F32, [17]), InvalidArgument, &["[17]", "64 bytes"]);
    assert_refused(buffer.tensor(DType::F32, [usize::MAX, 2]), InvalidArgument, &["64 bytes"]);
    let shifted = wrap(&application, &mapped, 16, 64).unwrap();
    assert_refused(shifted.write(&buffer.tensor(DType::F32, [16]).unwrap()), InvalidArgument, &["overlap"]);
}

#[test]
fn an_output_replaces_the_input_that_it_starts_on() {
    let application = Application::new().unwrap();
    let mapped = application.buffer(64).unwrap();
    mapped.write(&numbers(64, 0));
    let cache = wrap(&application, &mapped, 0, 256).unwrap();
    let join = Node::new("Concat", &["new", "past"], &["present"]).attribute(
        "axis",
        2,
        crate::onnx::Message::default().int(3, 0),
    );
    let graph = Graph::default().input("past").input("new").node(join).node(Node::new("Neg", &["past"], &["negative"]));
    let session = load(graph.outputs(&["present", "negative"]), &options(&application));
    let mut expected = numbers(5, 0);
    for seed in 1..4 {
        let (past, new) = (cache.tensor(DType::F32, [expected.len()]).unwrap(), tensor(&[3], seed));
        let outputs = session.run_into([("past", &past), ("new", &new)], [("present", &cache)]).unwrap();
        assert_eq!(floats(&outputs[1]), map(&expected, |x| -x));
        expected.splice(..0, numbers(3, seed));
        assert_eq!(mapped.read()[..expected.len()], expected);
    }
}

#[test]
fn bad_places_for_outputs_are_refused_before_anything_is_written() {
    let application = Application::new().unwrap();
    let mapped = application.buffer(64).unwrap();
    mapped.write(&numbers(64, 0));
    let at = |offset, len| wrap(&application, &mapped, offset, len).unwrap();
    let session = load(two_outputs(), &options(&application));
    let x = at(0, 256).tensor(DType::F32, [8]).unwrap();
    let refused = |places: &[(&str, Buffer)], phrases: &[&str]| {
        let places = places.iter().map(|(name, buffer)| (*name, buffer));
        assert_refused(session.run_into([("x", &x)], places), InvalidArgument, phrases);
    };
    refused(&[("negative", at(32, 32)), ("square", at(64, 28))], &["output \"square\"", "[8]", "28 bytes"]);
    refused(&[("square", at(16, 32))], &["output \"square\"", "overlaps input \"x\""]);
    refused(&[("negative", at(32, 32)), ("square", at(48, 32))], &["overlaps output \"negative\""]);
    refused(&[("cube", at(32, 32))], &["no output \"cube\"", "square"]);
    refused(&[("square", at(32, 32)), ("square", at(64, 32))], &["twice"]);
    assert_eq!(mapped.read(), numbers(64, 0));

    // Only the bytes that the tensors fill count as overlapping.
    session.run_into([("x", &x)], [("negative", &at(32, 224)), ("square", &at(64, 192))]).unwrap();
    assert_eq!(mapped.read()[8..24], [map(&numbers(8, 0), |x| -x), map(&numbers(8, 0), |x| x * x)].concat());
}

#[test]
fn a_buffer_of_another_device_is_refused() {
    let application = Application::new().unwrap();
    let buffer = wrap(&application, &application.buffer(8).unwrap(), 0, 32).unwrap();
    let session = load(two_outputs(), &SessionOptions::new());
    let x = buffer.tensor(DType::F32, [8]).unwrap();
    assert_refused(session.run([("x", &x)]), InvalidArgument, &["another device"]);
    let outcome = session.run_into([("x", &tensor(&[8], 0))], [("square", &buffer)]);
    assert_refused(outcome, InvalidArgument, &["\"square\"", "another device"]);
}
