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
    check_repeats(1);
}

#[test]
#[ignore = "takes minutes on a software device"]
fn a_hundred_pictures_repeat_bit_for_bit() {
    check_repeats(100);
}

#[test]
fn a_pipeline_survives_errors_cancelling_and_threads() {
    let (folder, _turn) = folder();
    assert_eq!(Pipeline::new(folder.path().join("unet")).unwrap_err().kind(), ErrorKind::Model);
    let pipeline = Pipeline::with_options(&folder, &SessionOptions::new().gpu_mem_limit(6 << 20)).unwrap();
    let weights = vonnx::memory_stats().in_use;
    let run = |last: usize| {
        let mut calls = Vec::new();
        let progress = |done, total| {
            // Between steps, no model keeps its scratch: there are only the latents and the text.
            assert!(vonnx::memory_stats().in_use < weights + (48 << 10));
            calls.push((done, total));
            if done == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        (pipeline.generate_with_progress(&request(), progress).unwrap(), calls)
    };
    let (Some(image), calls) = run(usize::MAX) else { panic!("nothing cancelled it") };
    assert_eq!((image.width, image.height, image.pixels.len()), (64, 64, 64 * 64 * 3));
    assert_eq!(calls, [(0, 3), (1, 3), (2, 3), (3, 3)]);
    assert_eq!(run(0), (None, vec![(0, 3)]));
    assert_eq!(run(1), (None, vec![(0, 3), (1, 3)]));

    let kind = |request: Request| pipeline.generate(&request).unwrap_err().kind();
    assert_eq!(kind(request().width(100)), ErrorKind::InvalidArgument);
    assert_eq!(kind(request().width(2048).height(2048)), ErrorKind::OutOfMemory);

    thread::scope(|scope| {
        let other = scope.spawn(|| pipeline.generate(&request().scheduler(Scheduler::EulerAncestral)).unwrap());
        assert!(pipeline.generate(&request()).unwrap() == image && other.join().unwrap() != image);
    });
}
