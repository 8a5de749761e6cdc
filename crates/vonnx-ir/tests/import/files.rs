//! Files that are not a whole model get a message that names the cause.

use std::fs;

use vonnx_ir::import;

use crate::inspect::{assert_error, assert_refused, fixture};
use crate::write::Message;

pub const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a2146\nsize 12345\n";

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my modèle.onnx");
    assert_error(import::load(&path), &format!("cannot load {}: there is no such file", path.display()));
    assert_error(import::load(folder.path()), "it is a directory");
    fs::write(&path, "").unwrap();
    assert_error(import::load(&path), "my modèle.onnx: the file is empty");
    fs::copy(fixture("features.onnx"), &path).unwrap();
    assert_eq!(import::load(&path).unwrap().name, "features");
}

#[test]
fn other_formats_are_recognised() {
    let cases: [(&[u8], &str); 10] = [
        (LFS_POINTER.as_bytes(), "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\xef\xbb\xbf{\"error\": 404}", "JSON"),
        (b"PK\x03\x04archive", "PyTorch"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"\x14\0\0\0ORTM", ".ort"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x40\x01\0\0\0\0\0\0{\"weight\"", "safetensors"),
        (b"Entry not found", "not an ONNX model"),
    ];
    for (contents, cause) in cases {
        assert_refused(Message(contents.into()), cause);
    }
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    let whole = fs::read(fixture("encodings.onnx")).unwrap();
    for len in 2..whole.len() {
        assert_refused(Message(whole[..len].into()), "cut off");
    }
}

/// Some downloaders size the file first, and fill it in later.
#[test]
fn a_file_that_trails_off_into_zeros_says_so() {
    let mut bytes = fs::read(fixture("encodings.onnx")).unwrap();
    bytes[100..].fill(0);
    assert_refused(Message(bytes), "cut off");
}
