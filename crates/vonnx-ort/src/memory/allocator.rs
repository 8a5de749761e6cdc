//! The allocator that ORT calls. It holds no device, so it may outlive every session.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::c_void;
use std::ptr::without_provenance_mut;
use std::sync::atomic::AtomicPtr;

use parking_lot::Mutex;

use super::owners::Owner;
use super::{allocation, current_run};
use crate::ort::guard_or;
use crate::ort::sys::{ORT_API_VERSION, OrtAllocator, OrtMemoryInfo};
use crate::{Result, devices};

#[repr(C)]
pub struct Allocator {
    base: OrtAllocator,
    info: &'static OrtMemoryInfo,
    owner: Owner,
}

impl Allocator {
    /// Makes a boxed `Allocator` for ORT to hold, as that of the device `listed_as`.
    pub fn create(owner: Owner, listed_as: usize) -> Result<*mut OrtAllocator> {
        let info = devices::memory_info(listed_as).ok_or_else(|| error!("there is no device {listed_as}"))?;
        let base = OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: Some(alloc),
            Reserve: Some(alloc),
            Free: Some(free),
            Info: Some(memory_info),
            ..Default::default()
        };
        Ok(Box::into_raw(Box::new(Allocator { base, info, owner })).cast())
    }

    /// One that is never released, for freeing tensors in imported memory.
    pub fn lasting(owner: Owner, listed_as: usize) -> Result<*mut OrtAllocator> {
        static MADE: Mutex<BTreeMap<usize, AtomicPtr<OrtAllocator>>> = Mutex::new(BTreeMap::new());
        Ok(match MADE.lock().entry(listed_as) {
            Entry::Occupied(known) => *known.into_mut().get_mut(),
            Entry::Vacant(place) => {
                let made = Allocator::create(owner, listed_as)?;
                // SAFETY: it was just made.
                unsafe { (*made).Free = Some(free_within) };
                *place.insert(made.into()).get_mut()
            }
        })
    }
}

unsafe extern "C" fn alloc(allocator: *mut OrtAllocator, len: usize) -> *mut c_void {
    // SAFETY: ORT passes one of our allocators.
    let owner = unsafe { (*allocator.cast::<Allocator>()).owner };
    let pointer = if len == 0 { None } else { guard_or(None, || allocation::allocate(owner, len)) };
    without_provenance_mut(pointer.unwrap_or(0))
}

extern "C" fn free(_: *mut OrtAllocator, pointer: *mut c_void) {
    guard_or((), || {
        current_run::note_free();
        if !pointer.is_null()
            && let Err(error) = allocation::free(pointer.addr())
        {
            // `Free` returns nothing, and the session's logger may be gone.
            eprintln!("vonnx: cannot free: {error}");
        }
    });
}

extern "C" fn free_within(_: *mut OrtAllocator, pointer: *mut c_void) {
    guard_or((), || allocation::free_within(pointer.addr()).expect("ORT frees a tensor once"));
}

unsafe extern "C" fn memory_info(allocator: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: ORT passes one of our allocators.
    unsafe { (*allocator.cast::<Allocator>()).info }
}
