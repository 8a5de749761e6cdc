//! A child that is forked while a device is open.

use std::panic::{AssertUnwindSafe, catch_unwind};

use vonnx::{ErrorKind, Session};

use super::{model, only, rows, session};

#[test]
fn a_forked_child_gets_errors_and_drops_what_it_inherited() {
    let (file, session) = (model::binary("Add"), session("Add"));
    let x = session.upload(&rows(&[1., 2., 3.])).unwrap();
    let (sum, device) = (session.run_on_device([("x", &x)]).unwrap().remove(0), session.vulkan_device());
    // SAFETY: the child leaves through `_exit`, and glibc's allocator stays usable in it.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: a plain call, which turns a hang into a failure.
        unsafe { libc::alarm(60) };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let errors = [
                session.run([("x", &x)]).err(),
                session.copy(&x).err(),
                sum.to_host().err(),
                sum.vulkan_buffer().err(),
                device.with_queue(drop).err(),
                Session::new(&file.path).err(),
                vonnx::devices().err(),
            ];
            for error in errors.map(Option::unwrap) {
                assert!(error.kind() == ErrorKind::NoDevice && error.to_string().contains("`spawn`"), "{error}");
            }
            vonnx::trim();
            drop((session, x, sum, device));
        }));
        // SAFETY: a plain call.
        unsafe { libc::_exit(outcome.is_err().into()) }
    }
    let mut status = -1;
    // SAFETY: the child is ours, and `status` can be written.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    assert_eq!(only(session.run([("x", &sum)])), [21., 42., 63.]);
}
