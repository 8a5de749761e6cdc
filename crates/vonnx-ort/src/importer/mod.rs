//! ORT's importer of external resources: another API's memory as tensors, and its semaphores.

mod handles;
mod stream;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use vonnx_engine::Context;
use vonnx_gpu::{Buffer, HandleKind};

use crate::Result;
use crate::devices::Selection;
use crate::memory::{Allocation, Owner};
use crate::name::Name;
use crate::ort::sys::*;
use crate::ort::{self, guard, guard_or};
pub use stream::create_stream;

static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// Whether the process has made an importer.
pub fn is_in_use() -> bool {
    IS_IN_USE.load(Ordering::Relaxed)
}

#[repr(C)]
struct Importer {
    base: OrtExternalResourceImporterImpl,
    ep_device: *const OrtEpDevice,
    owner: Owner,
    listed_as: usize,
    context: Arc<Context>,
    /// ORT's waits and signals name no memory, so they are for all that was imported here and is still held.
    imported: Mutex<Vec<Weak<Allocation>>>,
}

/// # Safety
/// `ep_device` is one of ours, and outlives the importer.
pub unsafe fn create(name: Name, ep_device: *const OrtEpDevice) -> Result<*mut OrtExternalResourceImporterImpl> {
    // SAFETY: the caller's promise, and the metadata lives as long as the device.
    let adapter = Selection::from_metadata(name, unsafe { &*function!(EpDevice_EpMetadata)(ep_device) })?.adapter;
    let base = OrtExternalResourceImporterImpl {
        ort_version_supported: ORT_API_VERSION,
        CanImportMemory: Some(can_import_memory),
        ImportMemory: Some(handles::import_memory),
        ReleaseMemory: Some(release_memory),
        CreateTensorFromMemory: Some(handles::create_tensor),
        CanImportSemaphore: Some(can_import_semaphore),
        ImportSemaphore: Some(handles::import_semaphore),
        ReleaseSemaphore: Some(release_semaphore),
        WaitSemaphore: Some(wait),
        SignalSemaphore: Some(signal),
        Release: Some(release),
    };
    let (owner, listed_as) = (Owner::nobody(adapter), name.memory_id(adapter));
    let importer =
        Importer { base, ep_device, owner, listed_as, context: owner.fallback()?, imported: Mutex::default() };
    IS_IN_USE.store(true, Ordering::Relaxed);
    Ok(Box::into_raw(Box::new(importer)).cast())
}

impl Importer {
    fn can_import(&self, kind: Result<HandleKind>) -> bool {
        guard_or(false, || kind.is_ok_and(|kind| self.context.device.support_for(kind).imports))
    }

    fn buffers(&self) -> Vec<Buffer> {
        self.imported.lock().iter().filter_map(Weak::upgrade).filter_map(|allocation| allocation.whole()).collect()
    }
}

unsafe extern "C" fn can_import_memory(
    importer: *const OrtExternalResourceImporterImpl,
    code: OrtExternalMemoryHandleType,
) -> bool {
    // SAFETY: ORT passes our importer.
    unsafe { &*importer.cast::<Importer>() }.can_import(handles::memory_kind(code))
}

unsafe extern "C" fn can_import_semaphore(
    importer: *const OrtExternalResourceImporterImpl,
    code: OrtExternalSemaphoreType,
) -> bool {
    // SAFETY: ORT passes our importer.
    unsafe { &*importer.cast::<Importer>() }.can_import(handles::semaphore_kind(code))
}

unsafe extern "C" fn wait(
    importer: *mut OrtExternalResourceImporterImpl,
    handle: *mut OrtExternalSemaphoreHandle,
    _: *mut OrtSyncStream,
    value: u64,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our importer and a live handle.
    guard(|| unsafe { Ok(handles::semaphore(handle)?.wait(value, &(*importer.cast::<Importer>()).buffers())?) })
}

unsafe extern "C" fn signal(
    importer: *mut OrtExternalResourceImporterImpl,
    handle: *mut OrtExternalSemaphoreHandle,
    _: *mut OrtSyncStream,
    value: u64,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our importer and a live handle.
    guard(|| unsafe { Ok(handles::semaphore(handle)?.signal(value, &(*importer.cast::<Importer>()).buffers())?) })
}

unsafe extern "C" fn release_memory(_: *mut OrtExternalResourceImporterImpl, handle: *mut OrtExternalMemoryHandle) {
    // SAFETY: ORT gives back a handle of ours.
    unsafe { handles::release_memory(handle) }
}

unsafe extern "C" fn release_semaphore(
    _: *mut OrtExternalResourceImporterImpl,
    handle: *mut OrtExternalSemaphoreHandle,
) {
    // SAFETY: ORT gives back a handle of ours.
    unsafe { handles::release_semaphore(handle) }
}

unsafe extern "C" fn release(importer: *mut OrtExternalResourceImporterImpl) {
    // SAFETY: ORT gives back what `create` made.
    unsafe { ort::release(importer.cast::<Importer>()) }
}
