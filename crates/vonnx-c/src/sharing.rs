//! Other APIs' memory and semaphores.

use vonnx::interop::{Buffer, Device, HandleKind, Semaphore, SharedMemory};

use super::arguments::{Growing, Place, array, read_struct, required, write_struct};
use super::error::{Error, Out, Result, Status, guard, produce};

/// Each one's code is the bit of its position.
const KINDS: [HandleKind; 8] = [
    HandleKind::MemoryFd,
    HandleKind::DmaBuf,
    HandleKind::MemoryWin32,
    HandleKind::D3D12Resource,
    HandleKind::D3D12Heap,
    HandleKind::SemaphoreFd,
    HandleKind::SemaphoreWin32,
    HandleKind::D3D12Fence,
];

#[repr(C)]
#[derive(Clone, Copy)]
struct SharingInfo {
    uuid: [u8; 16],
    imports: u32,
    exports: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Memory {
    handle: isize,
    size: u64,
    kind: u32,
    memory_type_bits: u32,
    is_dedicated: u64,
}

fn kind_of(code: u32) -> Result<HandleKind> {
    let found = KINDS.get(code.trailing_zeros() as usize).filter(|_| code.is_power_of_two());
    found.copied().ok_or_else(|| Error::invalid(format!("{code} is not a kind of handle")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_device_get_sharing_info(device: Option<&Device>, info: *mut Growing<SharingInfo>) -> Status {
    guard(|| {
        let device = required(device, "device")?;
        let codes = |can: fn(&Device, HandleKind) -> bool| {
            KINDS.iter().zip(0..).map(|(&kind, bit)| u32::from(can(device, kind)) << bit).sum()
        };
        let found =
            SharingInfo { uuid: device.uuid(), imports: codes(Device::can_import), exports: codes(Device::can_export) };
        // SAFETY: the header's contract.
        unsafe { write_struct(info, "info", found) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_buffer_import(
    device: Option<&Device>,
    memory: *const Growing<Memory>,
    buffer: Out<Buffer>,
) -> Status {
    produce(buffer, || {
        // SAFETY: the header's contract.
        let given = unsafe { read_struct(memory, "memory") }?;
        let mut memory = SharedMemory::new(kind_of(given.kind)?, given.handle, given.size);
        (memory.memory_type_bits, memory.is_dedicated) = (given.memory_type_bits, given.is_dedicated != 0);
        // SAFETY: the header's contract.
        Ok(unsafe { required(device, "device")?.import_memory(&memory) }?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_buffer_export(
    device: Option<&Device>,
    kind: u32,
    bytes: u64,
    memory: *mut Growing<Memory>,
    buffer: Out<Buffer>,
) -> Status {
    produce(buffer, || {
        // SAFETY: the header's contract.
        let write = |found| unsafe { write_struct(memory, "memory", found) };
        // A structure that cannot take the handle must fail before there is one.
        write(Memory { handle: -1, size: 0, kind, memory_type_bits: 0, is_dedicated: 0 })?;
        let (buffer, made) = required(device, "device")?.export_memory(kind_of(kind)?, bytes)?;
        let SharedMemory { handle, size, memory_type_bits, is_dedicated, .. } = made;
        write(Memory { handle, size, kind, memory_type_bits, is_dedicated: is_dedicated.into() }).map(|()| buffer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_buffer_slice(buffer: Option<&Buffer>, offset: u64, bytes: u64, part: Out<Buffer>) -> Status {
    produce(part, || Ok(required(buffer, "buffer")?.slice(offset, bytes)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_semaphore_import(
    device: Option<&Device>,
    kind: u32,
    handle: isize,
    semaphore: Out<Semaphore>,
) -> Status {
    // SAFETY: the header's contract.
    produce(semaphore, || Ok(unsafe { required(device, "device")?.import_semaphore(kind_of(kind)?, handle) }?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_semaphore_export(
    device: Option<&Device>,
    kind: u32,
    handle: Place<isize>,
    semaphore: Out<Semaphore>,
) -> Status {
    produce(semaphore, || {
        let place = required(handle, "handle")?;
        let (semaphore, handle) = required(device, "device")?.export_semaphore(kind_of(kind)?)?;
        place.write(handle);
        Ok(semaphore)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_semaphore_wrap(
    device: Option<&Device>,
    vk_semaphore: u64,
    semaphore: Out<Semaphore>,
) -> Status {
    // SAFETY: the header's contract.
    produce(semaphore, || Ok(unsafe { required(device, "device")?.wrap_semaphore(vk_semaphore) }?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_semaphore_wait(
    semaphore: Option<&Semaphore>,
    value: u64,
    buffers: *const Option<&Buffer>,
    count: usize,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| Ok(required(semaphore, "semaphore")?.wait(value, &unsafe { listed(buffers, count) }?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_semaphore_signal(
    semaphore: Option<&Semaphore>,
    value: u64,
    buffers: *const Option<&Buffer>,
    count: usize,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| Ok(required(semaphore, "semaphore")?.signal(value, &unsafe { listed(buffers, count) }?)?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_semaphore_free(semaphore: Option<Box<Semaphore>>) {
    super::free(semaphore);
}

/// # Safety
/// As for [`array`].
unsafe fn listed(buffers: *const Option<&Buffer>, count: usize) -> Result<Vec<&Buffer>> {
    // SAFETY: the caller's promise.
    unsafe { array(buffers, count, "buffers") }?.iter().map(|buffer| required(*buffer, "one of the buffers")).collect()
}
