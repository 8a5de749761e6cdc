//! The public API for pictures. tests/test_imagine.py compares pictures with diffusers'.

use std::io::Cursor;
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use tempfile::TempDir;
use vonnx::diffusion::{Pipeline, Request, Scheduler};
use vonnx::{ErrorKind, Session, SessionOptions, Tensor};

/// The folder, and the process to itself, since the figures for memory are the whole process's.
fn folder() -> (TempDir, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let (folder, archive) = (tempfile::tempdir().unwrap(), include_bytes!("../../../../tests/pipelines/sd1-f32.zip"));
    zip::ZipArchive::new(Cursor::new(archive)).unwrap().extract(&folder).unwrap();
    (folder, TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

fn request() -> Request {
    Request::new("a photograph of a horse").steps(2).seed(11)
}

/// Each picture from one seed equals the first, which was made alone, and so does each of the other model's results.
fn check_repeats(pictures: usize) {
    let (folder, _turn) = folder();
    let other = Session::new(folder.path().join("vae_decoder")).unwrap();
    let latents = Tensor::from_vec([1, 4, 8, 8], (0..256).map(|index| (index as f32).sin()).collect()).unwrap();
    let decode = || other.run([("latent_sample", &latents)]).unwrap()[0].bytes().unwrap().into_owned();
    let decoded = decode();
    let alone = Pipeline::new(&folder).unwrap().generate(&request()).unwrap();

    for streams in [1, 4] {
        let pipeline = Pipeline::with_options(&folder, &SessionOptions::new().streams(streams)).unwrap();
        let repeat = || {
            (0..pictures)
                .for_each(|index| assert!(pipeline.generate(&request()).unwrap() == alone, "{streams}, {index}"));
        };
        repeat();
        thread::scope(|scope| {
            let drawing = scope.spawn(repeat);
            while !drawing.is_finished() {
                assert!(decode() == decoded);
            }
        });
    }
}

#[test]
fn pictures_repeat_bit_for_bit() {
    check_repeats(2);
}

#[test]
#[ignore = "takes minutes on a software device"]
fn a_hundred_pictures_repeat_bit_for_bit() {
    check_repeats(100);
}

#[test]
fn threads_share_a_pipeline() {
    let (folder, _turn) = folder();
    let pipeline = Pipeline::new(&folder).unwrap();
    let requests = [request(), request().seed(12).scheduler(Scheduler::EulerAncestral)];
    let generate = |request| pipeline.generate(request).unwrap();
    let together = thread::scope(|scope| {
        requests.each_ref().map(|request| scope.spawn(move || generate(request))).map(|thread| thread.join().unwrap())
    });
    assert!(together == requests.each_ref().map(generate) && together[0] != together[1]);
}

#[test]
fn progress_counts_runs_and_can_cancel() {
    let (folder, _turn) = folder();
    let pipeline = Pipeline::new(&folder).unwrap();
    let weights = vonnx::memory_stats().in_use;
    let run = |last: usize| {
        let mut calls = Vec::new();
        let progress = |done, total| {
            calls.push((done, total));
            if done == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        (pipeline.generate_with_progress(&request(), progress).unwrap(), calls)
    };
    let (whole, calls) = run(usize::MAX);
    assert_eq!(calls, [(0, 3), (1, 3), (2, 3), (3, 3)]);
    let settled = vonnx::memory_stats().in_use;
    assert_eq!(run(0), (None, vec![(0, 3)]));
    assert_eq!(run(1), (None, vec![(0, 3), (1, 3)]));
    assert!(weights > 0 && vonnx::memory_stats().in_use == settled);
    assert!(whole == Some(pipeline.generate(&request()).unwrap()));
}

#[test]
fn errors_have_kinds_and_leave_the_pipeline_usable() {
    let (folder, _turn) = folder();
    assert_eq!(Pipeline::new(folder.path().join("unet")).unwrap_err().kind(), ErrorKind::Model);
    let pipeline = Pipeline::with_options(&folder, &SessionOptions::new().gpu_mem_limit(4 << 20)).unwrap();
    let kind = |request: Request| pipeline.generate(&request).unwrap_err().kind();
    assert_eq!(kind(request().width(100)), ErrorKind::InvalidArgument);
    assert_eq!(kind(request().width(4096).height(4096)), ErrorKind::OutOfMemory);
    let image = pipeline.generate(&request()).unwrap();
    assert_eq!((image.width, image.height, image.pixels.len()), (64, 64, 64 * 64 * 3));
}
