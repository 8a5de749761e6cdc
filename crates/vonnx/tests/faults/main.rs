//! Failing drivers and cancelled work, as a program sees them. Failures are made in the wrapper, never on the GPU.

#[allow(dead_code, reason = "the tests of sessions use the rest")]
#[path = "../session/model.rs"]
mod model;

use std::io::Cursor;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use ash::vk;
use tempfile::TempDir;
use vonnx::diffusion::{Pipeline, Request};
use vonnx::genai::{Config, Generator, GeneratorParams, Model};
use vonnx::{AllocatorKind, CancelToken, ErrorKind, Result, Session, SessionOptions, Tensor};
use vonnx_gpu::{Device, testing};

const LLAMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/exports/genai/llama-cpu-fp32");
const FAILURES: [(vk::Result, ErrorKind); 2] = [
    (vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, ErrorKind::OutOfMemory),
    (vk::Result::ERROR_DEVICE_LOST, ErrorKind::DeviceLost),
];

/// The device is the whole process's, so tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Each tensor is then an allocation of the driver's, and each upload a submission.
fn many_calls() -> SessionOptions {
    SessionOptions::new().allocator(AllocatorKind::Bucketized).force_staging(true)
}

fn pipeline_folder() -> TempDir {
    let (folder, archive) = (tempfile::tempdir().unwrap(), include_bytes!("../../../../tests/pipelines/sd1-f32.zip"));
    zip::ZipArchive::new(Cursor::new(archive)).unwrap().extract(&folder).unwrap();
    folder
}

fn request() -> Request {
    Request::new("a photograph of a horse").steps(2).seed(11)
}

/// The call to fail after the one given.
type Next = fn(u64) -> u64;
const EVERY: Next = |call| call + 1;
/// They thin out, as a discrete GPU takes several calls to upload each weight.
const SOME: Next = |call| call * 3 / 2 + 13;

/// Makes one allocation or submission of `work` after another the first that fails.
///
/// The device is kept, with its pipelines, so all but the last loss are undone.
fn sweep<T: PartialEq>(next: Next, work: impl Fn() -> Result<T>) {
    let _turn = turn();
    let device = Device::open(None).unwrap();
    // Otherwise the count of submissions would follow the clock.
    testing::fix_budget(&device, Some(100_000_000));
    let (expected, mut calls) = (work().unwrap(), 0);
    for (first, (failure, kind)) in [0, next(0) / 2].into_iter().zip(FAILURES) {
        for successes in std::iter::successors(Some(first), |&call| Some(next(call))) {
            device.trim();
            assert_eq!(device.memory_stats().reserved, 0, "before failing after {successes} calls");
            testing::keep_failing_after(&device, successes, failure);
            let outcome = work();
            if testing::cancel_failure(&device) {
                assert!(outcome.is_ok_and(|result| result == expected) && successes > 10, "after {successes} calls");
                calls = successes;
                break;
            }
            let error = outcome.err().unwrap_or_else(|| panic!("{failure:?} after {successes} calls went unnoticed"));
            assert_eq!(error.kind(), kind, "after {successes} calls: {error}");
            assert_eq!((device.memory_stats().in_use, Arc::strong_count(&device)), (0, 1), "after {successes} calls");
            testing::revive(&device);
        }
    }
    device.trim();
    testing::keep_failing_after(&device, calls / 3, vk::Result::ERROR_DEVICE_LOST);
    assert_eq!(work().err().map(|error| error.kind()), Some(ErrorKind::DeviceLost));
    assert!(work().unwrap() == expected, "on a new device");
    assert_eq!(testing::unreported_findings(), 0);
}

#[test]
fn a_session_fails_cleanly_at_every_call() {
    let model = model::binary("Add");
    let x = Tensor::from_vec([1 << 18, 3], (0..3 << 18).map(|at| at as f32).collect()).unwrap();
    for options in [SessionOptions::new(), many_calls().streams(2)] {
        sweep(EVERY, || {
            let session = Session::with_options(&model.path, &options)?;
            let once = session.run_on_device([("x", &x)])?.remove(0);
            session.explain([("x", &once)])?;
            session.run([("x", &once)])?[0].to_vec::<f32>()
        });
    }
}

fn sweep_text(options: &SessionOptions) {
    let config = Config::new(LLAMA).unwrap();
    sweep(EVERY, || {
        let model = Model::from_config(&config, options)?;
        let mut generator = Generator::new(&model, &GeneratorParams::new(&model).min_length(20))?;
        generator.append_tokens(&[11, 200, 37, 5, 90])?;
        (0..3).try_for_each(|_| generator.generate_next_token())?;
        generator.logits()
    });
}

fn sweep_pictures(next: Next) {
    let folder = pipeline_folder();
    sweep(next, || Pipeline::new(&folder)?.generate(&request()).map(|image| image.pixels));
}

#[test]
fn a_generator_fails_cleanly_at_every_call() {
    sweep_text(&SessionOptions::new());
}

#[test]
fn a_pipeline_fails_cleanly_at_some_calls() {
    sweep_pictures(SOME);
}

#[test]
#[ignore = "takes minutes"]
fn generators_and_pipelines_fail_cleanly_at_every_call() {
    sweep_text(&many_calls());
    sweep_pictures(EVERY);
}

/// A run that stops part of the way has written some layers' rows of the cache, and perhaps some of the logits.
#[test]
fn a_generator_that_is_stopped_within_a_run_goes_on_as_if_it_had_not_been() {
    let (_turn, device) = (turn(), Device::open(None).unwrap());
    let model = Model::new(LLAMA).unwrap();
    let start = || {
        let mut generator = Generator::new(&model, &GeneratorParams::new(&model).min_length(500)).unwrap();
        generator.append_tokens(&[11, 200, 37, 5, 90]).unwrap();
        (0..3).for_each(|_| generator.generate_next_token().unwrap());
        generator
    };
    let finish = |mut generator: Generator| {
        (0..2).for_each(|_| generator.generate_next_token().unwrap());
        (generator.logits().unwrap(), generator.sequence(0).unwrap().to_vec())
    };
    let expected = finish(start());
    let stopped_by = |stop: &dyn Fn(&mut Generator) -> bool| {
        let mut generator = start();
        testing::fix_budget(&device, Some(200_000));
        let was_stopped = stop(&mut generator);
        testing::fix_budget(&device, None);
        assert!(!was_stopped || finish(generator) == expected, "the logits differ after a stop");
        was_stopped
    };

    let calls: [fn(&mut Generator) -> Result<()>; 2] =
        [Generator::generate_next_token, |generator| generator.append_tokens(&[7, 8, 9, 10, 11])];
    for call in calls {
        let fails_after = |&successes: &u64| {
            stopped_by(&|generator| {
                testing::keep_failing_after(&device, successes, vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
                let outcome = call(generator);
                assert_eq!(testing::cancel_failure(&device), outcome.is_ok(), "after {successes} calls: {outcome:?}");
                outcome.is_err()
            })
        };
        assert!((0..).step_by(3).take_while(fails_after).count() > 5);
    }

    let cancel = |generator: &mut Generator| {
        let (token, goal) = (CancelToken::new(), testing::submissions(&device) + 8);
        let outcome = thread::scope(|scope| {
            let prompt = scope.spawn(|| token.watch(|| generator.append_tokens(&[7; 240])));
            while testing::submissions(&device) < goal && !prompt.is_finished() {
                thread::yield_now();
            }
            token.cancel();
            prompt.join().unwrap()
        });
        outcome.is_err_and(|error| error.kind() == ErrorKind::Cancelled)
    };
    // A fast device may finish before this thread has had its turn.
    assert!((0..100).any(|_| stopped_by(&cancel)), "no prompt was cancelled in time");
}

#[test]
fn a_token_cancels_only_what_watches_it() {
    let (_turn, model) = (turn(), model::binary("Add"));
    let (session, x) = (Session::new(&model.path).unwrap(), Tensor::from_vec([1, 3], vec![1f32, 2., 3.]).unwrap());
    let run = || session.run([("x", &x)]).map(|outputs| outputs[0].to_vec::<f32>().unwrap());
    let (outer, inner) = (CancelToken::new(), CancelToken::new());
    assert_eq!(outer.watch(run).unwrap(), [11., 22., 33.]);
    outer.clone().cancel();
    assert!(outer.is_cancelled() && !inner.is_cancelled());
    assert_eq!(outer.watch(|| inner.watch(run)).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(std::panic::catch_unwind(|| outer.watch(|| panic!("the caller's"))).is_err());
    assert_eq!(inner.watch(run).unwrap(), [11., 22., 33.]);
}

#[test]
fn a_token_cancels_a_picture() {
    let (_turn, folder, token) = (turn(), pipeline_folder(), CancelToken::new());
    let pipeline = Pipeline::new(&folder).unwrap();
    let weights = vonnx::memory_stats().in_use;
    let cancel = |_, _| {
        token.cancel();
        ControlFlow::Continue(())
    };
    let error = token.watch(|| pipeline.generate_with_progress(&request(), cancel)).unwrap_err();
    assert_eq!((error.kind(), vonnx::memory_stats().in_use), (ErrorKind::Cancelled, weights));
    assert_eq!(token.watch(|| Pipeline::new(&folder)).unwrap_err().kind(), ErrorKind::Cancelled);
}
