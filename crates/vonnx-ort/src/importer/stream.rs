//! The stream that ORT asks for with each wait and signal. It does nothing, since each buffer orders its own work.

use std::ffi::c_void;
use std::ptr::{from_ref, null_mut};

use crate::ort::sys::*;

static STREAM: OrtSyncStreamImpl = OrtSyncStreamImpl {
    ort_version_supported: ORT_API_VERSION,
    Release: Some(keep),
    GetHandle: Some(no_handle),
    CreateNotification: Some(create_notification),
    Flush: Some(succeed),
    OnSessionRunEnd: Some(succeed),
};

static NOTIFICATION: OrtSyncNotificationImpl = OrtSyncNotificationImpl {
    ort_version_supported: ORT_API_VERSION,
    Release: Some(keep),
    Activate: Some(succeed),
    WaitOnDevice: Some(wait_on_device),
    WaitOnHost: Some(succeed),
};

pub unsafe extern "C" fn create_stream(
    _: *mut OrtEpFactory,
    _: *const OrtMemoryDevice,
    _options: *const OrtKeyValuePairs,
    stream: *mut *mut OrtSyncStreamImpl,
) -> *mut OrtStatus {
    // SAFETY: ORT passes a place for the stream, and never writes to it.
    unsafe { stream.write(from_ref(&STREAM).cast_mut()) };
    null_mut()
}

unsafe extern "C" fn create_notification(
    _: *mut OrtSyncStreamImpl,
    notification: *mut *mut OrtSyncNotificationImpl,
) -> *mut OrtStatus {
    // SAFETY: ORT passes a place for the notification, and never writes to it.
    unsafe { notification.write(from_ref(&NOTIFICATION).cast_mut()) };
    null_mut()
}

extern "C" fn keep<T>(_: *mut T) {}

extern "C" fn succeed<T>(_: *mut T) -> *mut OrtStatus {
    null_mut()
}

extern "C" fn wait_on_device(_: *mut OrtSyncNotificationImpl, _: *mut OrtSyncStream) -> *mut OrtStatus {
    null_mut()
}

extern "C" fn no_handle(_: *mut OrtSyncStreamImpl) -> *mut c_void {
    null_mut()
}
