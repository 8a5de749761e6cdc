//! Hands a caller's file descriptor to the driver.

use crate::{Error, Result};

/// Calls `import` with a duplicate, which the driver owns if that succeeds. A file that has a size must hold `least_len`.
#[cfg(unix)]
pub fn lend<T>(handle: isize, least_len: u64, import: impl FnOnce(isize) -> Result<T>) -> Result<T> {
    let not_open = || Error::Invalid(format!("{handle} is not an open file descriptor"));
    let given = i32::try_from(handle).map_err(|_| not_open())?;
    let (identity, len) = describe(given).ok_or_else(not_open)?;
    if (1..least_len).contains(&len) {
        return Err(Error::Invalid(format!("it holds {len} bytes, not {least_len}")));
    }
    // SAFETY: any number may be passed.
    let duplicate = unsafe { libc::fcntl(given, libc::F_DUPFD_CLOEXEC, 0) };
    if duplicate < 0 {
        return Err(Error::Invalid(format!("it cannot be duplicated: {}", std::io::Error::last_os_error())));
    }
    import(duplicate as isize).inspect_err(|_| {
        // Vulkan leaves a refused descriptor to us, but some drivers close it.
        if describe(duplicate).is_some_and(|(found, _)| found == identity) {
            // SAFETY: it is still the duplicate, which nothing else holds.
            unsafe { libc::close(duplicate) };
        }
    })
}

/// What identifies an open descriptor's file, and its size.
#[cfg(unix)]
fn describe(descriptor: i32) -> Option<((libc::dev_t, libc::ino_t), u64)> {
    // SAFETY: the structure is plain data, and any number may be passed.
    unsafe {
        let mut status = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(((status.st_dev, status.st_ino), status.st_size as u64))
    }
}

#[cfg(not(unix))]
pub fn lend<T>(_: isize, _: u64, _: impl FnOnce(isize) -> Result<T>) -> Result<T> {
    Err(Error::Invalid("this system has no file descriptors".into()))
}
