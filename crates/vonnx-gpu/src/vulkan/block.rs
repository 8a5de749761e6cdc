//! Device memory and buffers.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::vk::{self, BufferUsageFlags as Usage};

use super::heaps::MemoryType;
use super::{Driver, Placement};
use crate::pace::scale;
use crate::{Error, Result};

/// The usages of all our buffers.
pub const USAGE: Usage = Usage::from_raw(
    Usage::STORAGE_BUFFER.as_raw()
        | Usage::UNIFORM_BUFFER.as_raw()
        | Usage::SHADER_DEVICE_ADDRESS.as_raw()
        | Usage::INDIRECT_BUFFER.as_raw()
        | Usage::TRANSFER_SRC.as_raw()
        | Usage::TRANSFER_DST.as_raw(),
);

/// A range of a buffer. It owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub buffer: vk::Buffer,
    /// Differs between buffers even when the driver reuses a handle or an address.
    pub buffer_id: u64,
    pub offset: u64,
    pub address: u64,
    pub len: u64,
    /// Where the whole range is mapped, if it is mapped in one piece.
    pub host: Option<NonNull<u8>>,
    /// The memory, if its mapping is not coherent. The buffer starts where it does.
    pub incoherent: Option<vk::DeviceMemory>,
}

// SAFETY: a mapping may be used from any thread; access to it is ordered by timelines and leases.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    /// # Safety
    /// `buffer` must be a live buffer of this device, with memory and a device address.
    pub unsafe fn whole(driver: &Driver, buffer: vk::Buffer, len: u64) -> Span {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let info = vk::BufferDeviceAddressInfo::default().buffer(buffer);
        // SAFETY: the caller vouches for the buffer.
        let address = unsafe { driver.raw.get_buffer_device_address(&info) };
        let buffer_id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Span { buffer, buffer_id, offset: 0, address, len, host: None, incoherent: None }
    }

    pub fn slice(&self, offset: u64, len: u64) -> Span {
        assert!(offset <= self.len && len <= self.len - offset, "a slice must lie within its span");
        // SAFETY: the offset lies within the mapping, as just checked.
        let host = self.host.map(|start| unsafe { start.add(offset as usize) });
        Span { offset: self.offset + offset, address: self.address + offset, len, host, ..*self }
    }

    pub fn addresses(&self) -> std::ops::Range<u64> {
        self.address..self.address + self.len
    }
}

/// One `VkBuffer`.
pub struct RawBuffer {
    pub driver: Arc<Driver>,
    pub raw: vk::Buffer,
    pub needs: vk::MemoryRequirements,
}

impl RawBuffer {
    pub fn new(
        driver: &Arc<Driver>,
        len: u64,
        flags: vk::BufferCreateFlags,
        handle_types: vk::ExternalMemoryHandleTypeFlags,
    ) -> Result<RawBuffer> {
        debug_assert!(len <= driver.adapter.extras.max_buffer, "a buffer of {len} bytes exceeds the device's limit");
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(handle_types);
        let mut info = vk::BufferCreateInfo::default().flags(flags).size(len).usage(USAGE);
        if !handle_types.is_empty() {
            info = info.push_next(&mut external);
        }
        // SAFETY: `info` outlives the call.
        let raw = driver.call("vkCreateBuffer", |device| unsafe { device.create_buffer(&info, None) })?;
        // SAFETY: the buffer was just made.
        let needs = unsafe { driver.raw.get_buffer_memory_requirements(raw) };
        Ok(RawBuffer { driver: driver.clone(), raw, needs })
    }

    pub fn memory_type(&self, placement: Placement) -> Result<MemoryType> {
        let found = self.driver.adapter.heaps.choose(placement, self.needs.memory_type_bits);
        found.ok_or(Error::Vulkan { call: "choosing a memory type", result: vk::Result::ERROR_FEATURE_NOT_PRESENT })
    }
}

impl Drop for RawBuffer {
    fn drop(&mut self) {
        // SAFETY: pools drop a buffer only when none of it is leased.
        unsafe { self.driver.raw.destroy_buffer(self.raw, None) };
    }
}

/// One `VkDeviceMemory`.
pub struct RawMemory {
    driver: Arc<Driver>,
    pub raw: vk::DeviceMemory,
    pub host: Option<NonNull<u8>>,
    len: u64,
    kind: MemoryType,
    placement: Placement,
}

// SAFETY: a mapping may be used from any thread.
unsafe impl Send for RawMemory {}
// SAFETY: a shared reference gives out only the handle and the address.
unsafe impl Sync for RawMemory {}

impl RawMemory {
    pub fn new(driver: &Arc<Driver>, len: u64, kind: MemoryType, placement: Placement) -> Result<RawMemory> {
        RawMemory::described(driver, vk::MemoryAllocateInfo::default().allocation_size(len), len, kind, placement)
    }

    /// `info` has the size, and may say more. `len` bytes count as ours.
    pub fn described(
        driver: &Arc<Driver>,
        info: vk::MemoryAllocateInfo,
        len: u64,
        kind: MemoryType,
        placement: Placement,
    ) -> Result<RawMemory> {
        let counters = &driver.counters;
        let most = driver.adapter.properties.limits.max_memory_allocation_count;
        if counters.live_allocations.load(Ordering::Relaxed) >= u64::from(most) {
            return Err(Error::Vulkan { call: "vkAllocateMemory", result: vk::Result::ERROR_TOO_MANY_OBJECTS });
        }
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let info = info.memory_type_index(kind.index).push_next(&mut flags);
        // SAFETY: `info` outlives the call.
        let raw = driver.call("vkAllocateMemory", |device| unsafe { device.allocate_memory(&info, None) })?;

        counters.allocations.fetch_add(1, Ordering::Relaxed);
        counters.live_allocations.fetch_add(1, Ordering::Relaxed);
        counters.reserved[kind.heap].fetch_add(len, Ordering::Relaxed);
        counters.part(placement).map(|part| part.fetch_add(len, Ordering::Relaxed));
        let mut memory = RawMemory { driver: driver.clone(), raw, host: None, len, kind, placement };
        if kind.mapped {
            // SAFETY: the memory is host-visible and not yet mapped.
            let map = |device: &ash::Device| unsafe { device.map_memory(raw, 0, vk::WHOLE_SIZE, Default::default()) };
            memory.host = NonNull::new(driver.call("vkMapMemory", map)?.cast());
        }
        Ok(memory)
    }
}

impl Drop for RawMemory {
    fn drop(&mut self) {
        // SAFETY: pools drop memory only when none of it is leased.
        unsafe { self.driver.raw.free_memory(self.raw, None) };
        let counters = &self.driver.counters;
        counters.live_allocations.fetch_sub(1, Ordering::Relaxed);
        counters.reserved[self.kind.heap].fetch_sub(self.len, Ordering::Relaxed);
        counters.part(self.placement).map(|part| part.fetch_sub(self.len, Ordering::Relaxed));
    }
}

/// A buffer with memory of its own.
pub struct Block {
    pub span: Span,
    buffer: RawBuffer,
    _memory: RawMemory,
}

impl Block {
    pub fn new(driver: &Arc<Driver>, len: u64, placement: Placement) -> Result<Block> {
        let buffer = RawBuffer::new(driver, len, vk::BufferCreateFlags::empty(), Default::default())?;
        let kind = buffer.memory_type(placement)?;
        driver.check_budget(kind.heap, buffer.needs.size)?;
        let memory = RawMemory::new(driver, buffer.needs.size, kind, placement)?;
        Block::bind(buffer, memory, len)
    }

    pub fn bind(buffer: RawBuffer, memory: RawMemory, len: u64) -> Result<Block> {
        let (driver, kind) = (&buffer.driver, memory.kind);
        // SAFETY: the memory was made to this buffer's requirements.
        driver.call("vkBindBufferMemory", |device| unsafe { device.bind_buffer_memory(buffer.raw, memory.raw, 0) })?;
        let incoherent = (kind.mapped && !kind.coherent).then_some(memory.raw);
        // SAFETY: the buffer now has memory, and both were made with device addresses.
        let span = Span { host: memory.host, incoherent, ..unsafe { Span::whole(driver, buffer.raw, len) } };
        Ok(Block { span, buffer, _memory: memory })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.buffer.driver.audit(|auditor| auditor.release(self.span.addresses()));
    }
}

impl Driver {
    /// The most that vonnx may hold of a heap, given what else is using it now.
    pub fn budget(&self, heap: usize) -> u64 {
        let (adapter, held) = (&self.adapter, self.counters.reserved[heap].load(Ordering::Relaxed));
        let budget = if adapter.features.has(ash::ext::memory_budget::NAME) {
            let mut stated = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
            let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut stated);
            // SAFETY: the device has the extension.
            unsafe { self.instance.raw.get_physical_device_memory_properties2(adapter.physical, &mut chain) };
            stated.heap_budget[heap].saturating_add(held).saturating_sub(stated.heap_usage[heap])
        } else {
            scale(adapter.heaps.size(heap), self.capabilities.profile.budget_tenths, 10)
        };
        budget.min(adapter.heaps.size(heap)).min(self.config.budget.unwrap_or(u64::MAX))
    }

    /// Drivers let a process exceed its budget, and then page its memory out or kill it.
    pub fn check_budget(&self, heap: usize, more: u64) -> Result<()> {
        if self.counters.reserved[heap].load(Ordering::Relaxed).saturating_add(more) > self.budget(heap) {
            return Err(Error::Vulkan { call: "vkAllocateMemory", result: vk::Result::ERROR_OUT_OF_DEVICE_MEMORY });
        }
        Ok(())
    }

    /// The size of the largest [`Block`].
    pub fn largest_block(&self) -> u64 {
        let extras = &self.adapter.extras;
        let largest = extras.max_allocation.min(extras.max_buffer).min(self.config.max_allocation.unwrap_or(u64::MAX));
        // A buffer's memory may be padded to a page.
        largest & !0xffff
    }
}
