//! Checks on what C passes.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use super::error::{Error, Result};

/// A structure that starts with its own size. One that grows must still accept the sizes that it had before, as
/// [`write_grown`] does.
#[repr(C)]
pub struct Growing<T> {
    struct_size: usize,
    fields: T,
}

/// A structure's first fields, and those that a later version added.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Grown<T, Later>(pub T, pub Later);

/// A `T *` that receives a value.
pub type Place<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Far above any real size, so that an uninitialised one is unlikely to pass.
const MAX_STRUCT_SIZE: usize = 4096;

pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| Error::invalid(format!("{name} is NULL")))
}

pub fn element<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    list.get(index).ok_or_else(|| Error::invalid(format!("there is no {what} {index}; there are {}", list.len())))
}

/// # Safety
/// `pointer` is NULL or a C string that outlives `'a`.
pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    required((!pointer.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| Error::invalid(format!("{name} is not UTF-8")))
}

/// # Safety
/// `pointer` is NULL or has `count` elements that outlive `'a`.
pub unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    required((!pointer.is_null()).then_some(()), name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid(format!("{name} cannot have {count} elements")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// # Safety
/// `pointer` is NULL or has as many bytes as it says, and any bytes make a valid `T`.
pub unsafe fn read_struct<T: Copy>(pointer: *const Growing<T>, name: &str) -> Result<T> {
    // SAFETY: the caller's promise, and the size is checked first.
    unsafe {
        let unknown = unknown_bytes(pointer, name)?;
        if std::slice::from_raw_parts(pointer.add(1).cast::<u8>(), unknown).iter().any(|&byte| byte != 0) {
            return Err(Error::invalid(format!("{name} sets fields that vonnx {} lacks", env!("CARGO_PKG_VERSION"))));
        }
        Ok((*pointer).fields)
    }
}

/// # Safety
/// `pointer` is NULL or has as many writable bytes as it says.
pub unsafe fn write_struct<T: Copy>(pointer: *mut Growing<T>, name: &str, fields: T) -> Result<()> {
    // SAFETY: the caller's promise, and the size is checked first.
    unsafe {
        let unknown = unknown_bytes(pointer, name)?;
        pointer.add(1).cast::<u8>().write_bytes(0, unknown);
        (&raw mut (*pointer).fields).write(fields);
    }
    Ok(())
}

/// For a structure that has grown: the fields of `Later` are written only if the caller's version has them.
///
/// # Safety
/// As for [`write_struct`].
pub unsafe fn write_grown<T: Copy, Later: Copy>(
    pointer: *mut Growing<T>,
    name: &str,
    fields: Grown<T, Later>,
) -> Result<()> {
    // SAFETY: the caller's promise. Both versions start alike, and the size says which one this is.
    unsafe {
        if size_of::<Growing<T>>() + unknown_bytes(pointer, name)? < size_of::<Growing<Grown<T, Later>>>() {
            return write_struct(pointer, name, fields.0);
        }
        write_struct(pointer.cast(), name, fields)
    }
}

/// How much longer the caller's structure is than ours.
unsafe fn unknown_bytes<T>(pointer: *const Growing<T>, name: &str) -> Result<usize> {
    required((!pointer.is_null()).then_some(()), name)?;
    // SAFETY: every version of the structure starts with its size.
    let (theirs, ours) = (unsafe { pointer.cast::<usize>().read() }, size_of::<Growing<T>>());
    if !(ours..=MAX_STRUCT_SIZE).contains(&theirs) {
        return Err(Error::invalid(format!("the struct_size of {name} is {theirs}; set it to the structure's sizeof")));
    }
    Ok(theirs - ours)
}
