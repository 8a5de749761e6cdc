//! The C API, over the `vonnx` crate. `include/vonnx.h` declares it, and holds each function's contract.
//!
//! A pointer to one object arrives as an `Option` of a reference or a `Box`, so that NULL is an ordinary error.

mod arguments;
mod call;
mod cancel;
mod device;
mod error;
pub mod ffi;
mod generator;
mod operator;
mod options;
mod session;
mod sharing;
mod tensor;
mod tokenizer;

use std::ffi::c_char;

use arguments::{Growing, Grown, write_grown};
use error::{Status, guard};
use ffi::guard_or;

/// Drops an object that C is done with.
fn free<T>(object: Option<Box<T>>) {
    guard_or((), || drop(object));
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[repr(C)]
#[derive(Clone, Copy)]
struct MemoryStats {
    in_use: u64,
    peak: u64,
    reserved: u64,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_get_memory_stats(stats: *mut Growing<MemoryStats>) -> Status {
    guard(|| {
        let vonnx::MemoryStats { in_use, peak, reserved, spilled, .. } = vonnx::memory_stats();
        // SAFETY: the header's contract.
        unsafe { write_grown(stats, "stats", Grown(MemoryStats { in_use, peak, reserved }, spilled)) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_trim() {
    guard_or((), vonnx::trim);
}
