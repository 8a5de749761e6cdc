//! What the Python package calls, through `ctypes`. The two ship together, so this is not a public interface.

use std::ffi::{CStr, c_char};

use crate::ort::guard_or;

pub type Report = unsafe extern "C" fn(name: *const c_char, value: u64);

/// # Safety
/// `report` can be called with any C string.
pub unsafe fn report_all(report: Report, figures: &[(&CStr, u64)]) {
    // SAFETY: the caller's promise.
    figures.iter().for_each(|(name, value)| unsafe { report(name.as_ptr(), *value) });
}

/// # Safety
/// `report` can be called with any C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_python_memory_stats(report: Report) {
    guard_or((), || {
        let stats = vonnx_gpu::memory_stats();
        let figures = [
            (c"in_use", stats.in_use),
            (c"peak", stats.peak),
            (c"reserved", stats.reserved),
            (c"spilled", stats.spilled),
            (c"driver_allocations", stats.driver_allocations),
        ];
        // SAFETY: the caller's promise.
        unsafe { report_all(report, &figures) }
    });
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_python_trim() {
    guard_or((), vonnx_gpu::trim);
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_python_is_forked() -> i32 {
    vonnx_gpu::is_forked().into()
}

/// Runs the `vonnx` command and returns its exit code.
///
/// # Safety
/// `arguments` points to `count` C strings, encoded as by Python's `os.fsencode`. `check` only reads its bytes.
#[cfg(feature = "cli")]
#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_python_main(
    arguments: *const *const c_char,
    count: usize,
    check: unsafe extern "C" fn(request: *const u8, length: usize),
) -> u8 {
    /// What a Rust program exits with.
    const PANICKED: u8 = 101;
    let decode = |bytes: &[u8]| -> std::ffi::OsString {
        #[cfg(unix)]
        return std::os::unix::ffi::OsStringExt::from_vec(bytes.to_vec());
        #[cfg(not(unix))]
        return String::from_utf8_lossy(bytes).into_owned().into();
    };
    // SAFETY: the caller's promise.
    let arguments = unsafe { crate::ort::slice(arguments, count).iter().map(|&text| CStr::from_ptr(text)) };
    // SAFETY: the caller's promise.
    let check = |request: &[u8]| unsafe { check(request.as_ptr(), request.len()) };
    guard_or(PANICKED, || vonnx_cli::main(arguments.map(|text| decode(text.to_bytes())), Some(&check)))
}
