//! The command as Cargo builds it, without the Python package.

use std::process::Command;

#[test]
fn check_says_what_to_install() {
    let done = Command::new(env!("CARGO_BIN_EXE_vonnx")).args(["check", "model.onnx"]).output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&done.stderr).contains("pip install '.[check]'"));
}
