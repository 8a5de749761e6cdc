//! Buffers over memory that is imported or exported.

use std::sync::Arc;

use ash::{khr, vk};

use super::{HandleKind, Object};
use crate::error::During;
use crate::vulkan::{Block, Driver, MemoryType, Placement, RawBuffer, RawMemory};
use crate::{Buffer, Device, Error, Result};

/// One allocation, as the API that made it describes it.
#[derive(Clone, Copy, Debug)]
pub struct SharedMemory {
    pub kind: HandleKind,
    pub handle: isize,
    pub size: u64,
    /// The memory types that it may have, or 0 for any.
    pub memory_type_bits: u32,
    pub is_dedicated: bool,
}

pub(crate) struct SharedBlock {
    pub block: Block,
    /// The queue family that stands for its other user.
    pub other_family: u32,
}

impl HandleKind {
    fn of_memory(self) -> Result<vk::ExternalMemoryHandleTypeFlags> {
        let Object::Memory(handle_type) = self.facts().2 else {
            return Err(Error::Invalid(format!("{self} is not memory")));
        };
        Ok(handle_type)
    }
}

impl Buffer {
    /// A buffer over all of another API's allocation. The handle stays the caller's, who may close it at once.
    ///
    /// # Safety
    /// If the handle is of the kind and of this GPU, `memory` must describe it truly. Drivers check only some of that.
    pub unsafe fn import(device: &Arc<Device>, memory: &SharedMemory) -> Result<Buffer> {
        let (driver, kind, handle_type) = (&device.driver, memory.kind, memory.kind.of_memory()?);
        let is_dedicated = kind.require(driver, true)?.needs_dedicated || memory.is_dedicated;
        let buffer = shared_buffer(driver, kind, memory.size)?;
        // D3D12 pads a resource by itself, and the driver then ignores the size.
        let size = if kind == HandleKind::D3D12Resource { buffer.needs.size } else { memory.size };
        if buffer.needs.size > size {
            let step = buffer.needs.alignment;
            return Err(Error::Invalid(format!(
                "{size} bytes are not a whole allocation, which is a multiple of {step}"
            )));
        }
        let stated = if memory.memory_type_bits == 0 { u32::MAX } else { memory.memory_type_bits };
        choose_type(&buffer, stated)?;
        let imported = kind.lend(memory.handle, memory.size, |handle| {
            let memory_type = choose_type(&buffer, stated & possible_types(driver, kind, handle)?)?;
            let mut by_descriptor = vk::ImportMemoryFdInfoKHR::default().handle_type(handle_type).fd(handle as i32);
            let mut by_handle = vk::ImportMemoryWin32HandleInfoKHR::default().handle_type(handle_type).handle(handle);
            let source: &mut dyn vk::ExtendsMemoryAllocateInfo =
                if kind.is_descriptor() { &mut by_descriptor } else { &mut by_handle };
            // Its bytes count against the API that made it.
            allocate(&buffer, size, 0, memory_type, is_dedicated, source)
        })?;
        finish(device, kind, Block::bind(buffer, imported, memory.size)?)
    }

    /// A new buffer of at least `len` bytes, and a handle to its memory, which the caller must close or give away.
    pub fn export(device: &Arc<Device>, kind: HandleKind, len: u64) -> Result<(Buffer, SharedMemory)> {
        let (driver, handle_type) = (&device.driver, kind.of_memory()?);
        let is_dedicated = kind.require(driver, false)?.needs_dedicated;
        let buffer = shared_buffer(driver, kind, len)?;
        let (size, memory_type) = (buffer.needs.size, choose_type(&buffer, u32::MAX)?);
        driver.check_budget(memory_type.heap, size).or_else(|_| {
            device.trim();
            driver.check_budget(memory_type.heap, size)
        })?;
        let mut exportable = vk::ExportMemoryAllocateInfo::default().handle_types(handle_type);
        let memory = allocate(&buffer, size, size, memory_type, is_dedicated, &mut exportable)?;
        let (raw, instance) = (memory.raw, &driver.instance.raw);
        let shared = finish(device, kind, Block::bind(buffer, memory, len)?)?;
        // SAFETY: the device has the extension, and `shared` holds the memory, which was made for this kind of handle.
        let handle = unsafe {
            if kind.is_descriptor() {
                let info = vk::MemoryGetFdInfoKHR::default().memory(raw).handle_type(handle_type);
                let extension = khr::external_memory_fd::Device::new(instance, &driver.raw);
                extension.get_memory_fd(&info).during("vkGetMemoryFdKHR")? as isize
            } else {
                let info = vk::MemoryGetWin32HandleInfoKHR::default().memory(raw).handle_type(handle_type);
                let extension = khr::external_memory_win32::Device::new(instance, &driver.raw);
                extension.get_memory_win32_handle(&info).during("vkGetMemoryWin32HandleKHR")?
            }
        };
        Ok((shared, SharedMemory { kind, handle, size, memory_type_bits: 1 << memory_type.index, is_dedicated }))
    }
}

fn shared_buffer(driver: &Arc<Driver>, kind: HandleKind, len: u64) -> Result<RawBuffer> {
    let largest = driver.largest_block();
    if !(1..=largest).contains(&len) {
        return Err(Error::Invalid(format!("shared memory must have from 1 to {largest} bytes, not {len}")));
    }
    RawBuffer::new(driver, len, vk::BufferCreateFlags::empty(), kind.of_memory()?)
}

/// The driver can tell only for a handle that is not opaque.
fn possible_types(driver: &Driver, kind: HandleKind, handle: isize) -> Result<u32> {
    let (instance, handle_type) = (&driver.instance.raw, kind.of_memory()?);
    // SAFETY: the device has the extension, and the driver checks the handle.
    unsafe {
        match kind {
            HandleKind::DmaBuf => {
                let (extension, mut found) =
                    (khr::external_memory_fd::Device::new(instance, &driver.raw), Default::default());
                let asked = extension.get_memory_fd_properties(handle_type, handle as i32, &mut found);
                asked.during("vkGetMemoryFdPropertiesKHR").map(|()| found.memory_type_bits)
            }
            HandleKind::D3D12Resource | HandleKind::D3D12Heap => {
                let (extension, mut found) =
                    (khr::external_memory_win32::Device::new(instance, &driver.raw), Default::default());
                let asked = extension.get_memory_win32_handle_properties(handle_type, handle, &mut found);
                asked.during("vkGetMemoryWin32HandlePropertiesKHR").map(|()| found.memory_type_bits)
            }
            _ => Ok(u32::MAX),
        }
    }
}

/// Without more to go by, it is the type that exporters take: the first that is local to the device.
fn choose_type(buffer: &RawBuffer, bits: u32) -> Result<MemoryType> {
    let found = buffer.driver.adapter.heaps.first_local(bits & buffer.needs.memory_type_bits);
    found.ok_or_else(|| Error::Invalid("the shared memory has no memory type that a storage buffer can use".into()))
}

fn allocate(
    buffer: &RawBuffer,
    size: u64,
    counted: u64,
    memory_type: MemoryType,
    is_dedicated: bool,
    external: &mut dyn vk::ExtendsMemoryAllocateInfo,
) -> Result<RawMemory> {
    let owner = if is_dedicated { buffer.raw } else { vk::Buffer::null() };
    let mut dedication = vk::MemoryDedicatedAllocateInfo::default().buffer(owner);
    let mut info = vk::MemoryAllocateInfo::default().allocation_size(size).push_next(external);
    if is_dedicated {
        info = info.push_next(&mut dedication);
    }
    RawMemory::described(&buffer.driver, info, counted, memory_type, Placement::Device)
}

fn finish(device: &Arc<Device>, kind: HandleKind, block: Block) -> Result<Buffer> {
    // A decoder or a camera may be another piece of hardware.
    let is_foreign =
        kind == HandleKind::DmaBuf && device.driver.adapter.features.has(ash::ext::queue_family_foreign::NAME);
    let other_family = if is_foreign { vk::QUEUE_FAMILY_FOREIGN_EXT } else { vk::QUEUE_FAMILY_EXTERNAL };
    device.driver.validated(Ok(Buffer::shared(device, SharedBlock { block, other_family })))
}
