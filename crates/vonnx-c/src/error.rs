//! Errors, and the guard that keeps panics from C.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use vonnx::ErrorKind;

use super::arguments::required;
use crate::ffi::{c_string, panic_message};

const OTHER: i32 = 1;
const INVALID_ARGUMENT: i32 = 6;

pub struct Error {
    kind: i32,
    pub message: CString,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A `vonnx_error *`.
pub type Status = Option<Box<Error>>;

/// A `T **` that receives a new object.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<Option<Box<T>>>>;

impl Error {
    pub fn invalid(message: impl AsRef<str>) -> Error {
        Error { kind: INVALID_ARGUMENT, message: c_string(message.as_ref()) }
    }
}

impl From<vonnx::Error> for Error {
    fn from(error: vonnx::Error) -> Error {
        let kind = match error.kind() {
            ErrorKind::NoDevice => 2,
            ErrorKind::Model => 3,
            ErrorKind::Download => 4,
            ErrorKind::Unsupported => 5,
            ErrorKind::InvalidArgument => INVALID_ARGUMENT,
            ErrorKind::OutOfMemory => 7,
            ErrorKind::DeviceLost => 8,
            ErrorKind::Cancelled => 9,
            _ => OTHER,
        };
        Error { kind, message: c_string(&error.to_string()) }
    }
}

pub fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let message = format!("vonnx failed internally; please report this: {}", panic_message(&*panic));
        Err(Error { kind: OTHER, message: c_string(&message) })
    });
    outcome.err().map(Box::new)
}

/// Guards a function that makes an object, and leaves NULL in its place after a failure.
pub fn produce<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Status {
    guard(|| {
        let place = required(out, "the pointer for the result")?.write(None);
        *place = Some(Box::new(make()?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_error_kind(error: Option<&Error>) -> i32 {
    error.map_or(0, |error| error.kind)
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_error_message(error: Option<&Error>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_error_new(message: *const c_char) -> Box<Error> {
    // SAFETY: the header's contract.
    let message = if message.is_null() { c"no message" } else { unsafe { CStr::from_ptr(message) } };
    Box::new(Error { kind: OTHER, message: message.into() })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_error_free(error: Status) {
    super::free(error);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_and_leaves_null() {
        let mut place = MaybeUninit::new(None);
        let error = produce::<u8>(Some(&mut place), || panic!("a bug")).unwrap();
        assert!(error.kind == OTHER && error.message.to_string_lossy().ends_with("a bug"));
        // SAFETY: it was initialised above.
        assert_eq!(unsafe { place.assume_init() }, None);
    }
}
