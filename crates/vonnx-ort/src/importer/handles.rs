//! Imported memory and semaphores, as ORT holds them.

use std::collections::BTreeSet;
use std::ptr::without_provenance_mut;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::{Buffer, HandleKind, Semaphore, SharedMemory};

use super::Importer;
use crate::Result;
use crate::memory::{Allocation, Allocator};
use crate::ort::sys::*;
use crate::ort::{self, guard};

/// The addresses of our live handles, and whether each is memory. ORT passes on another provider's unchecked.
static LIVE: Mutex<BTreeSet<(usize, bool)>> = Mutex::new(BTreeSet::new());

#[repr(C)]
struct MemoryHandle {
    base: OrtExternalMemoryHandle,
    /// Its tensors hold it too.
    allocation: Arc<Allocation>,
    adapter: usize,
}

#[repr(C)]
struct SemaphoreHandle {
    base: OrtExternalSemaphoreHandle,
    semaphore: Semaphore,
}

pub fn memory_kind(code: OrtExternalMemoryHandleType) -> Result<HandleKind> {
    Ok(match code {
        ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE => HandleKind::D3D12Resource,
        ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP => HandleKind::D3D12Heap,
        ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_WIN32 => HandleKind::MemoryWin32,
        ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD => HandleKind::MemoryFd,
        _ => return Err(error!("{code} is not a type of memory handle that vonnx knows")),
    })
}

pub fn semaphore_kind(code: OrtExternalSemaphoreType) -> Result<HandleKind> {
    Ok(match code {
        ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE => HandleKind::D3D12Fence,
        ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_WIN32 => HandleKind::SemaphoreWin32,
        ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD => HandleKind::SemaphoreFd,
        _ => return Err(error!("{code} is not a type of semaphore that vonnx knows")),
    })
}

fn publish<T>(handle: T, is_memory: bool) -> *mut T {
    let pointer = Box::into_raw(Box::new(handle));
    LIVE.lock().insert((pointer.addr(), is_memory));
    pointer
}

fn ensure_live(address: usize, is_memory: bool) -> Result<()> {
    vonnx_gpu::ensure_not_forked()?;
    let what = if is_memory { "memory" } else { "semaphore" };
    let is_live = LIVE.lock().contains(&(address, is_memory));
    is_live.then_some(()).ok_or_else(|| error!("the {what} handle has been released, or is another provider's"))
}

pub unsafe extern "C" fn import_memory(
    importer: *mut OrtExternalResourceImporterImpl,
    descriptor: *const OrtExternalMemoryDescriptor,
    handle: *mut *mut OrtExternalMemoryHandle,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our importer, a descriptor and a place for the handle. ORT's caller vouches for the memory.
    guard(|| unsafe {
        let (importer, descriptor) = (&*importer.cast::<Importer>(), descriptor.read());
        let (size, offset) = (descriptor.size_bytes as u64, descriptor.offset_bytes as u64);
        if offset > size {
            return Err(error!("offset_bytes is {offset}, but size_bytes only {size}"));
        }
        let (kind, native) = (memory_kind(descriptor.handle_type)?, descriptor.native_handle.addr() as isize);
        let memory = SharedMemory { kind, handle: native, size, memory_type_bits: 0, is_dedicated: false };
        let allocation = Allocation::imported(importer.owner, Buffer::import(&importer.context.device, &memory)?);
        let mut imported = importer.imported.lock();
        imported.retain(|other| other.strong_count() > 0);
        imported.push(Arc::downgrade(&allocation));
        let (version, ep_device) = (ORT_API_VERSION, importer.ep_device);
        let base = OrtExternalMemoryHandle { version, ep_device, descriptor, Release: Some(release_memory) };
        handle.write(publish(MemoryHandle { base, allocation, adapter: importer.owner.adapter }, true).cast());
        Ok(())
    })
}

pub unsafe extern "C" fn create_tensor(
    importer: *mut OrtExternalResourceImporterImpl,
    handle: *const OrtExternalMemoryHandle,
    descriptor: *const OrtExternalTensorDescriptor,
    tensor: *mut *mut OrtValue,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our importer, a descriptor with its shape, and a place for the tensor. The handle is checked.
    guard(|| unsafe {
        ensure_live(handle.addr(), true)?;
        let (importer, memory) = (&*importer.cast::<Importer>(), &*handle.cast::<MemoryHandle>());
        let OrtExternalTensorDescriptor { element_type, shape, rank, offset_bytes, .. } = *descriptor;
        if rank > 0 && shape.is_null() {
            return Err(error!("the tensor's shape is null"));
        }
        let (dtype, dims) = (ort::dtype_of(element_type)?, ort::slice(shape, rank));
        let sizes: Option<Vec<usize>> = dims.iter().map(|&dim| dim.try_into().ok()).collect();
        let len = sizes.and_then(|sizes| dtype.bytes_for(&sizes)).ok_or_else(|| error!("{dims:?} is not a shape"))?;
        if memory.adapter != importer.owner.adapter {
            return Err(error!("the memory was imported for another device"));
        }
        let start = memory.base.descriptor.offset_bytes;
        let room = memory.base.descriptor.size_bytes - start;
        if offset_bytes.saturating_add(len) > room {
            return Err(error!(
                "{dtype} {dims:?} takes {len} bytes at offset {offset_bytes}, but the memory has {room}"
            ));
        }
        let deleter = Allocator::lasting(importer.owner, importer.listed_as)?;
        let data = without_provenance_mut(memory.allocation.point_into(start + offset_bytes)?);
        let made = get!(CreateTensorWithDataAndDeleterAsOrtValue(deleter, data, len, shape, rank, element_type));
        tensor.write(made.inspect_err(|_| (*deleter).Free.expect("Free")(deleter, data))?);
        Ok(())
    })
}

pub unsafe extern "C" fn import_semaphore(
    importer: *mut OrtExternalResourceImporterImpl,
    descriptor: *const OrtExternalSemaphoreDescriptor,
    handle: *mut *mut OrtExternalSemaphoreHandle,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our importer, a descriptor and a place for the handle. ORT's caller vouches for the semaphore.
    guard(|| unsafe {
        let (importer, descriptor) = (&*importer.cast::<Importer>(), descriptor.read());
        let (kind, native) = (semaphore_kind(descriptor.type_)?, descriptor.native_handle.addr() as isize);
        let semaphore = Semaphore::import(&importer.context.device, kind, native)?;
        let (version, ep_device) = (ORT_API_VERSION, importer.ep_device);
        let base = OrtExternalSemaphoreHandle { version, ep_device, descriptor, Release: Some(release_semaphore) };
        handle.write(publish(SemaphoreHandle { base, semaphore }, false).cast());
        Ok(())
    })
}

/// # Safety
/// The handle is not released during `'a`.
pub unsafe fn semaphore<'a>(handle: *mut OrtExternalSemaphoreHandle) -> Result<&'a Semaphore> {
    // SAFETY: a live handle of that kind is ours.
    ensure_live(handle.addr(), false).map(|()| unsafe { &(*handle.cast::<SemaphoreHandle>()).semaphore })
}

pub unsafe extern "C" fn release_memory(handle: *mut OrtExternalMemoryHandle) {
    if !vonnx_gpu::is_forked() && LIVE.lock().remove(&(handle.addr(), true)) {
        // SAFETY: it came from `publish`.
        unsafe { ort::release(handle.cast::<MemoryHandle>()) }
    }
}

pub unsafe extern "C" fn release_semaphore(handle: *mut OrtExternalSemaphoreHandle) {
    if !vonnx_gpu::is_forked() && LIVE.lock().remove(&(handle.addr(), false)) {
        // SAFETY: it came from `publish`.
        unsafe { ort::release(handle.cast::<SemaphoreHandle>()) }
    }
}
