//! Safe access to ORT's C interface.
//!
//! ORT's opaque objects appear as references (`&OrtGraph`). Callbacks make those from ORT's pointers for the length
//! of a call, and everything here relies on a reference pointing to a live object.

/// An entry of one of ORT's tables: `function!(Name)` for the main one, or as in `function!(ep.Name)` for another.
macro_rules! function {
    ($table:ident.$name:ident) => {
        $crate::ort::tables().$table.$name.expect(stringify!($name))
    };
    ($name:ident) => {
        $crate::ort::tables().api.$name.expect(stringify!($name))
    };
}

/// Calls a function that returns a status.
macro_rules! call {
    ($($name:ident).+($($argument:expr),*)) => { $crate::ort::check(function!($($name).+)($($argument),*)) };
}

/// Calls a function that returns a status and puts its result, a pointer or a number, in one more argument.
macro_rules! get {
    ($($name:ident).+($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        call!($($name).+($($argument,)* &mut result)).map(|()| result)
    }};
}

mod attribute;
mod graph;
mod new_node;
mod pairs;
pub mod sys;
mod types;
mod value;

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::OnceLock;

pub use graph::ExternalData;
pub use new_node::NewNode;
pub use pairs::Pairs;
use sys::{ORT_API_VERSION, OrtApi, OrtApiBase, OrtChar, OrtEpApi, OrtModelEditorApi, OrtStatus};
pub use types::{Declaration, Kind};
pub use value::dtype_of;
use vonnx_c::ffi::panic_message;
pub use vonnx_c::ffi::{c_string, guard_or};

use crate::Result;

pub struct Tables {
    pub api: &'static OrtApi,
    pub ep: &'static OrtEpApi,
    pub editor: &'static OrtModelEditorApi,
    /// The runtime's major and minor version.
    pub version: (u32, u32),
}

static TABLES: OnceLock<Tables> = OnceLock::new();

pub fn tables() -> &'static Tables {
    TABLES.get().expect("ORT calls CreateEpFactories first")
}

/// Takes ORT's tables, or returns a status that says why this runtime will not do.
pub fn connect(base: &OrtApiBase) -> *mut OrtStatus {
    let get_api = base.GetApi.expect("GetApi");
    // SAFETY: the version is a static string, and a table is static or null. Version 1 always has `CreateStatus`.
    unsafe {
        let version = text(base.GetVersionString.expect("GetVersionString")());
        let Some(api) = is_supported(&version).then(|| get_api(ORT_API_VERSION).as_ref()).flatten() else {
            let message = format!("vonnx needs ONNX Runtime 1.{ORT_API_VERSION} or later, but this is {version}");
            return (*get_api(1)).CreateStatus.expect("CreateStatus")(sys::ORT_FAIL, c_string(&message).as_ptr());
        };
        TABLES.get_or_init(|| Tables {
            api,
            ep: &*api.GetEpApi.expect("GetEpApi")(),
            editor: &*api.GetModelEditorApi.expect("GetModelEditorApi")(),
            version: parse_version(&version),
        });
    }
    std::ptr::null_mut()
}

fn parse_version(version: &str) -> (u32, u32) {
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

fn is_supported(version: &str) -> bool {
    parse_version(version) >= (1, ORT_API_VERSION)
}

/// Turns a status into a result.
///
/// # Safety
/// `status` is null, or a status that the caller owns and gives up.
pub unsafe fn check(status: *mut OrtStatus) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the status is ours, and its message is copied before it is released.
    unsafe {
        let message = text(function!(GetErrorMessage)(status));
        function!(ReleaseStatus)(status);
        Err(crate::Error::Other(message))
    }
}

/// Runs the body of a callback. An error or a panic becomes the status that ORT gets.
pub fn guard(body: impl FnOnce() -> Result<()>) -> *mut OrtStatus {
    let message = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return std::ptr::null_mut(),
        Ok(Err(error)) => format!("vonnx: {error}"),
        Err(panic) => format!("vonnx: internal error (a bug; please report it): {}", panic_message(&*panic)),
    };
    // Not ORT_EP_FAIL, on which ORT's Python package moves the session to the CPU for good.
    // SAFETY: ORT copies the message.
    unsafe { function!(CreateStatus)(sys::ORT_FAIL, c_string(&message).as_ptr()) }
}

/// Frees an object that was handed to ORT, except in a forked child.
///
/// # Safety
/// `object` is null or came from `Box::<T>::into_raw`, and is not used again.
pub unsafe fn release<T>(object: *mut T) {
    if !object.is_null() && !vonnx_gpu::is_forked() {
        // SAFETY: the caller's promise.
        guard_or((), || drop(unsafe { Box::from_raw(object) }));
    }
}

/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is a string that ends in a zero.
unsafe fn path(pointer: *const OrtChar) -> PathBuf {
    // SAFETY: the caller's promise.
    let units = unsafe { slice(pointer, (0..).take_while(|&index| *pointer.add(index) != 0).count()) };
    #[cfg(windows)]
    let path = <std::ffi::OsString as std::os::windows::ffi::OsStringExt>::from_wide(units);
    #[cfg(not(windows))]
    let path: std::ffi::OsString =
        std::os::unix::ffi::OsStringExt::from_vec(units.iter().map(|unit| unit.to_ne_bytes()[0]).collect());
    path.into()
}

/// Like `slice::from_raw_parts`, but an empty array may be null.
///
/// # Safety
/// Unless `len` is 0, `data` points to that many items, which stay unchanged for `'a`.
pub unsafe fn slice<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_compare_as_numbers() {
        for (version, expected) in [("1.24.4", false), ("1.3.0", false), ("", false), ("1.25.0", true), ("2.0.0", true)]
        {
            assert_eq!(super::is_supported(version), expected, "{version}");
        }
    }
}
