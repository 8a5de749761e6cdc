//! Choosing a device, and sharing its queue.

use ash::vk;
use vonnx::ErrorKind::InvalidArgument;
use vonnx::Tier;
use vonnx::interop::DeviceHandles;

use crate::butterfly::Butterfly;
use crate::*;

#[test]
fn a_session_is_on_the_device_that_it_is_given() {
    let application = Application::new().unwrap();
    let (theirs, ours) = (application.shared_device(), Device::open(None).unwrap());
    assert_eq!(load(two_outputs(), &SessionOptions::new()).vulkan_device(), ours);
    let session = load(two_outputs(), &SessionOptions::new().device(theirs));
    assert_eq!(session.vulkan_device().handles(), theirs.handles());
    assert_ne!(session.vulkan_device(), ours);
    // The application enabled no matrix extension.
    assert_eq!(session.device().tier, Ok(Tier::Portable));
}

#[test]
fn options_that_name_different_devices_are_refused() {
    let application = Application::new().unwrap();
    let (theirs, ours) = (application.shared_device(), Device::open(None).unwrap());
    for options in [
        SessionOptions::new().device(theirs).custom_operator("example", "Butterfly", Butterfly::new(&ours).unwrap()),
        SessionOptions::new().device(theirs).device_id(99),
    ] {
        assert_refused(Session::with_options(two_outputs().save(), &options), InvalidArgument, &["different devices"]);
    }
}

#[test]
fn bad_handles_and_missing_features_are_refused() {
    let application = Application::new().unwrap();
    let (good, no_features) = (application.shared_device().handles(), vk::DeviceCreateInfo::default());
    let info = (&raw const no_features).cast();
    let refused = |handles: DeviceHandles, info, phrase: &str| {
        // SAFETY: each of these is refused before the device is used.
        assert_refused(unsafe { Device::from_handles(&handles, info) }, InvalidArgument, &[phrase]);
    };
    refused(good, info, "bufferDeviceAddress");
    refused(good, std::ptr::null(), "null");
    refused(DeviceHandles { queue: 0, ..good }, info, "null");
    refused(DeviceHandles { get_instance_proc_addr: std::ptr::null(), ..good }, info, "null");
    refused(DeviceHandles { api_version: vk::API_VERSION_1_1, ..good }, info, "1.2");
    refused(DeviceHandles { physical_device: good.device, ..good }, info, "physical device");
}

#[test]
fn an_application_and_sessions_take_turns_on_one_queue() {
    let application = Application::new().unwrap();
    let session = load(two_outputs(), &SessionOptions::new().device(application.shared_device()));
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let (application, session) = (&application, &session);
            scope.spawn(move || {
                let seen = application.buffer(100).unwrap();
                for seed in (thread..).step_by(3).take(30) {
                    let results = session.run_on_device([("x", &tensor(&[100], seed))]).unwrap();
                    let range = results[0].vulkan_buffer().unwrap().unwrap();
                    let region = vk::BufferCopy { src_offset: range.offset, dst_offset: 0, size: 400 };
                    // SAFETY: `results` holds the range, which is as long as `seen`.
                    unsafe { application.copy(Handle::from_raw(range.buffer), seen.handle, region) }.unwrap();
                    assert_eq!(seen.read(), map(&numbers(100, seed), |x| -x));
                }
            });
        }
    });
}

#[test]
fn using_vonnx_while_holding_the_queue_fails_rather_than_hangs() {
    let (session, x) = (load(two_outputs(), &SessionOptions::new()), tensor(&[4], 0));
    let (device, uploaded) = (session.vulkan_device(), session.upload(&x).unwrap());
    let inside = |queue| {
        assert_eq!(queue, device.handles().queue);
        assert_refused(session.run([("x", &x)]), InvalidArgument, &["with_queue"]);
        assert_refused(session.copy(&x), InvalidArgument, &["with_queue"]);
        assert_refused(uploaded.to_host(), InvalidArgument, &["with_queue"]);
        assert_refused(device.with_queue(drop), InvalidArgument, &["with_queue"]);
        vonnx::trim();
    };
    device.with_queue(inside).unwrap();
    assert_eq!(floats(&session.run([("x", &x)]).unwrap()[0]), map(&numbers(4, 0), |x| -x));
}

#[test]
fn a_device_with_only_the_required_features_runs_halves() {
    let to = |code| onnx::Message::default().int(3, code);
    let (x, w) = (map(&numbers(5 * 24, 1), |x| x / 8.0), map(&numbers(24 * 40, 2), |w| w / 8.0));
    let graph = Graph::default()
        .input("x")
        .constant("w", &[24, 40], &w)
        .node(Node::new("Cast", &["x"], &["half x"]).attribute("to", 2, to(10)))
        .node(Node::new("Cast", &["w"], &["half w"]).attribute("to", 2, to(10)))
        .node(Node::new("MatMul", &["half x", "half w"], &["product"]))
        .node(Node::new("ReduceMax", &["product"], &["most"]))
        .outputs(&["product", "most"]);
    let application = Application::new().unwrap();
    let session = load(graph, &SessionOptions::new().device(application.shared_device()));
    let results = session.run([("x", &Tensor::from_vec([5, 24], x.clone()).unwrap())]).unwrap();
    let element = |at: usize| vonnx::f16::from_f32((0..24).map(|k| x[at / 40 * 24 + k] * w[k * 40 + at % 40]).sum());
    let product: Vec<_> = (0..200).map(element).collect();
    assert_eq!(results[0].to_vec::<vonnx::f16>().unwrap(), product);
    assert_eq!(results[1].to_vec::<vonnx::f16>().unwrap(), [product.into_iter().reduce(vonnx::f16::max).unwrap()]);
}

#[test]
fn an_application_may_destroy_its_device_while_another_thread_trims() {
    std::thread::scope(|scope| {
        let applications = scope.spawn(|| (0..4).for_each(|_| drop(Application::new().unwrap())));
        while !applications.is_finished() {
            vonnx::trim();
            vonnx::memory_stats();
        }
    });
}
