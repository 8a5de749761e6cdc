//! Semaphores, and memory that two devices share. `tests/sharing` has the programs that use another API's.

use std::sync::mpsc;
use std::time::Duration;

use ash::vk;
use vonnx::DType;
use vonnx::interop::Semaphore;

use super::*;

/// A timeline semaphore of an application's, which the host signals and awaits.
struct Timeline {
    device: ash::Device,
    raw: vk::Semaphore,
}

impl Timeline {
    fn new(application: &Application) -> Timeline {
        let handles = application.shared_device().handles();
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: the application outlives this.
        unsafe {
            let instance =
                ash::Instance::load(ash::Entry::load().unwrap().static_fn(), Handle::from_raw(handles.instance));
            let device = ash::Device::load(instance.fp_v1_0(), Handle::from_raw(handles.device));
            let raw = device.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None).unwrap();
            Timeline { device, raw }
        }
    }

    fn wrap(&self, application: &Application) -> Semaphore {
        // SAFETY: each test drops the result first.
        unsafe { application.shared_device().wrap_semaphore(self.raw.as_raw()) }.unwrap()
    }

    /// Raises it to `value` once `work` has returned, or has taken `patience`. Returns whether it returned in time.
    fn raise_after(&self, value: u64, patience: Duration, work: impl FnOnce()) -> bool {
        let (done, outcome) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let raiser = scope.spawn(move || {
                let is_in_time = outcome.recv_timeout(patience).is_ok();
                // SAFETY: the semaphore is live.
                unsafe {
                    self.device.signal_semaphore(&vk::SemaphoreSignalInfo::default().semaphore(self.raw).value(value))
                }
                .unwrap();
                is_in_time
            });
            work();
            let _ = done.send(());
            raiser.join().unwrap()
        })
    }

    fn wait(&self, value: u64) {
        let (semaphores, values) = ([self.raw], [value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is live.
        unsafe { self.device.wait_semaphores(&info, 60_000_000_000) }.unwrap();
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: vonnx has let go of it.
        unsafe { self.device.destroy_semaphore(self.raw, None) };
    }
}

#[test]
fn runs_between_a_wait_and_a_signal_return_before_their_input_exists() {
    let application = Application::new().unwrap();
    let (timeline, mapped) = (Timeline::new(&application), application.buffer(128).unwrap());
    let (semaphore, buffer) = (timeline.wrap(&application), wrap(&application, &mapped, 0, 512).unwrap());
    let (x, y) = (buffer.tensor(DType::F32, [64]).unwrap(), buffer.slice(256, 256).unwrap());
    let session = load(two_outputs(), &SessionOptions::new().device(application.shared_device()).streams(2));
    session.run_into([("x", &x)], [("square", &y)]).unwrap();

    let mut own = Vec::new();
    let is_in_time = timeline.raise_after(1, Duration::from_secs(30), || {
        semaphore.wait(1, &[&buffer]).unwrap();
        own = session.run_into([("x", &x)], [("square", &y)]).unwrap();
        semaphore.signal(2, &[&buffer]).unwrap();
        mapped.write(&numbers(128, 5));
    });
    timeline.wait(2);
    assert_eq!((is_in_time, &mapped.read()[64..]), (true, &map(&numbers(64, 5), |x| x * x)[..]));
    assert_eq!(floats(&own[0]), map(&numbers(64, 5), |x| -x));
    assert_refused(semaphore.signal(2, &[]), ErrorKind::InvalidArgument, &["only rises"]);
}

#[test]
fn a_run_that_can_fail_waits_to_see_whether_it_does() {
    let application = Application::new().unwrap();
    let (timeline, mapped) = (Timeline::new(&application), application.buffer(4).unwrap());
    let (semaphore, buffer) = (timeline.wrap(&application), wrap(&application, &mapped, 0, 16).unwrap());
    let cast = Node::new("Cast", &["x"], &["i"]).attribute("to", 2, onnx::Message::default().int(3, 7));
    let graph = Graph::default().input("x").node(cast).node(Node::new("Gather", &["x", "i"], &["y"])).outputs(&["y"]);
    let session = load(graph, &SessionOptions::new().device(application.shared_device()));
    mapped.write(&[0.0, 1.0, 9.0, 2.0]);
    timeline.raise_after(1, Duration::from_millis(100), || {
        semaphore.wait(1, &[&buffer]).unwrap();
        let outcome = session.run_on_device([("x", &buffer.tensor(DType::F32, [4]).unwrap())]);
        assert_refused(outcome, ErrorKind::InvalidArgument, &["makes y"]);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn exported_memory_is_the_same_when_it_is_imported() {
    use std::os::fd::{FromRawFd, OwnedFd};

    use vonnx::interop::HandleKind::MemoryFd;

    let device = Device::open(None).unwrap();
    assert!(device.can_export(MemoryFd) && device.can_import(MemoryFd));
    let (exported, memory) = device.export_memory(MemoryFd, 4000).unwrap();
    // SAFETY: the description is vonnx's own, and the descriptor is ours.
    let (imported, _descriptor) =
        unsafe { (device.import_memory(&memory).unwrap(), OwnedFd::from_raw_fd(memory.handle as i32)) };
    exported.write(&tensor(&[1000], 1)).unwrap();
    drop(exported);
    assert_eq!(floats(&imported.tensor(DType::F32, [1000]).unwrap()), numbers(1000, 1));

    let application = Application::new().unwrap();
    // SAFETY: as above.
    let refused = unsafe { application.shared_device().import_memory(&memory) };
    assert_refused(refused, ErrorKind::InvalidArgument, &["lacks VK_KHR_external_memory_fd"]);
}
