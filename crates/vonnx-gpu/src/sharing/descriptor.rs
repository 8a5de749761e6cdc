//! Hands a caller's file descriptor to the driver.

use crate::{Error, Result};

/// Calls `import` with a duplicate, which the driver owns if that succeeds. A file that has a size must hold `least_len`.
#[cfg(unix)]
pub fn lend<T>(handle: isize, least_len: u64, import: impl FnOnce(isize) -> Result<T>) -> Result<T> {
    let not_open = || Error::Invalid(format!("{handle} is not an open file descriptor"));
    let given = i32::try_from(handle).map_err(|_| not_open())?;
    let status = status_of(given).ok_or_else(not_open)?;
    // A driver need not cope with these.
    if let Some(what) = everyday_kind(given, &status) {
        return Err(Error::Invalid(format!("descriptor {given} is {what}")));
    }
    let len = status.st_size as u64;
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
        if status_of(duplicate).is_some_and(|found| (found.st_dev, found.st_ino) == (status.st_dev, status.st_ino)) {
            // SAFETY: it is still the duplicate, which nothing else holds.
            unsafe { libc::close(duplicate) };
        }
    })
}

/// What a descriptor is, if that is nothing that a driver exports.
#[cfg(unix)]
fn everyday_kind(descriptor: i32, status: &libc::stat) -> Option<&'static str> {
    let path = std::fs::read_link(format!("/proc/self/fd/{descriptor}")).unwrap_or_default();
    match status.st_mode & libc::S_IFMT {
        libc::S_IFIFO => Some("a pipe"),
        libc::S_IFSOCK => Some("a socket"),
        libc::S_IFDIR => Some("a folder"),
        // Anonymous memory is a regular file too, but has no name.
        libc::S_IFREG if path.is_file() => Some("an ordinary file"),
        libc::S_IFCHR if path.starts_with("/dev/null") => Some("/dev/null"),
        // SAFETY: any number may be passed.
        libc::S_IFCHR if unsafe { libc::isatty(descriptor) } == 1 => Some("a terminal"),
        _ => None,
    }
}

#[cfg(unix)]
fn status_of(descriptor: i32) -> Option<libc::stat> {
    // SAFETY: the structure is plain data, and any number may be passed.
    unsafe {
        let mut status = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status)
    }
}

#[cfg(not(unix))]
pub fn lend<T>(_: isize, _: u64, _: impl FnOnce(isize) -> Result<T>) -> Result<T> {
    Err(Error::Invalid("this system has no file descriptors".into()))
}
