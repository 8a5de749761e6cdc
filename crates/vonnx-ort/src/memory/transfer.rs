//! Copies between ORT's tensors. The transfer has no state: each copy finds its stream from the pointers.

use bytes::Bytes;

use super::allocation::{Contents, Span};
use super::current_run;
use super::original::Reader;
use super::storage::Storage;
use crate::ort::sys::*;
use crate::ort::{self, guard, guard_or};
use crate::{Result, counters};

pub static DATA_TRANSFER: OrtDataTransferImpl = OrtDataTransferImpl {
    ort_version_supported: ORT_API_VERSION,
    Release: Some(release),
    CanCopy: Some(can_copy),
    CopyTensors: Some(copy_tensors),
};

/// For a Memcpy node, which never reads an output of the model.
///
/// # Safety
/// ORT gave us `target` to write.
pub unsafe fn copy(source: &OrtValue, target: &OrtValue) -> Result<()> {
    let upload = |span: &Span, bytes: &[u8]| current_run::write(span, bytes, || Bytes::copy_from_slice(bytes));
    // SAFETY: the caller's promise.
    unsafe { copy_with(source, target, Reader::OfInput, upload) }
}

/// # Safety
/// ORT gave us `target` to write.
unsafe fn copy_with(
    source: &OrtValue,
    target: &OrtValue,
    reader: Reader,
    upload: fn(&Span, &[u8]) -> Result<()>,
) -> Result<()> {
    if source.holds_strings()? || target.holds_strings()? {
        return match source.is_on_host() && target.is_on_host() {
            true => target.copy_strings_from(source),
            false => Err(error!("a tensor of strings cannot be on the GPU")),
        };
    }
    let (source, target) = (Storage::of(source)?, Storage::of(target)?);
    if source.len() != target.len() {
        return Err(error!("cannot copy a tensor of {} bytes to one of {}", source.len(), target.len()));
    }
    match (source, target) {
        (Storage::Host(source), Storage::Host(mut target)) => {
            counters::FALLBACK_COPIES.add(1);
            // SAFETY: the caller's promise.
            unsafe { target.fill(source.bytes()) }
        }
        (Storage::Host(source), Storage::Device(target)) => upload(&target, source.bytes()),
        (Storage::Device(source), Storage::Host(mut target)) => match source.contents_for(reader)? {
            // A borrowed input may be the very array that the caller gave for this output.
            // SAFETY: the caller's promise.
            Contents::Host(bytes) => unsafe { target.fill(&bytes[..]) },
            // SAFETY: the caller's promise, and the source is on the GPU.
            contents => source.download(contents, unsafe { target.bytes_mut() }),
        },
        (Storage::Device(source), Storage::Device(target)) => copy_on_device(&source, &target, reader),
    }
}

fn copy_on_device(source: &Span, target: &Span, reader: Reader) -> Result<()> {
    match source.contents_for(reader)? {
        Contents::Host(bytes) => current_run::write(target, &bytes, || bytes.clone()),
        Contents::Device(buffer) if source.overlaps(target) => target.copy_from(&source.duplicate(&buffer)?),
        Contents::Device(buffer) => target.copy_from(&buffer),
    }
}

extern "C" fn release(_: *mut OrtDataTransferImpl) {}

unsafe extern "C" fn can_copy(
    _: *const OrtDataTransferImpl,
    source: *const OrtMemoryDevice,
    target: *const OrtMemoryDevice,
) -> bool {
    // SAFETY: ORT passes two live devices.
    let devices = unsafe { [&*source, &*target] };
    guard_or(false, || devices.iter().all(|device| device.is_plain_host() || device.adapter().is_some()))
}

unsafe extern "C" fn copy_tensors(
    _: *mut OrtDataTransferImpl,
    sources: *mut *const OrtValue,
    targets: *mut *mut OrtValue,
    _streams: *mut *mut OrtSyncStream,
    count: usize,
) -> *mut OrtStatus {
    // SAFETY: ORT passes `count` live tensors to read, and as many to write.
    guard(|| unsafe {
        let mut pairs = ort::slice(sources, count).iter().zip(ort::slice(targets, count));
        pairs.try_for_each(|(&source, &target)| copy_with(&*source, &*target, Reader::Transfer, current_run::feed))
    })
}
