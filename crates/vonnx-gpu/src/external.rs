//! Working with a caller's own Vulkan objects.

use std::sync::Arc;

use ash::vk;

use crate::args::SLOT_ALIGNMENT;
use crate::buffer::Access;
use crate::queue_loan::{QueueLoan, ensure_queues_are_usable};
use crate::switches::Config;
use crate::vulkan::{Adapter, Driver, Features, Instance, QueuePlan, Span};
use crate::{Buffer, Device, Error, Result, ensure_not_forked};

/// The handles of a device.
#[derive(Clone, Copy, Debug)]
pub struct RawDevice {
    pub get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    pub instance: vk::Instance,
    /// The `apiVersion` that the instance was made with.
    pub api_version: u32,
    pub physical_device: vk::PhysicalDevice,
    pub device: vk::Device,
    pub queue_family: u32,
    pub queue: vk::Queue,
}

/// Where a buffer's bytes are. From the bucketized allocator, `offset` is 0 and nothing else lives in `buffer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawBuffer {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub len: u64,
    /// The device address of the byte at `offset`.
    pub address: u64,
}

impl RawBuffer {
    pub(crate) fn of(Span { buffer, offset, len, address, .. }: Span) -> RawBuffer {
        RawBuffer { buffer, offset, len, address }
    }
}

impl Device {
    /// Runs on a caller's device and queue, using only the features and extensions that `created_with` enabled.
    ///
    /// # Safety
    /// The handles must be valid, belong together, and outlive the result and all that is made from it.
    /// `created_with` must be what the device was made with. Nothing else may use the queue during a call into vonnx,
    /// except inside [`Device::with_queue`]. Dropping the last holder is such a call: it waits for the queue to idle.
    pub unsafe fn from_raw(raw: RawDevice, created_with: &vk::DeviceCreateInfo) -> Result<Arc<Device>> {
        use vk::Handle;
        if raw.instance.is_null() || raw.physical_device.is_null() || raw.device.is_null() || raw.queue.is_null() {
            return Err(Error::Invalid("the instance, physical device, device and queue must not be null".into()));
        }
        // SAFETY: the caller vouches for the instance.
        let instance =
            Arc::new(unsafe { Instance::borrow(raw.get_instance_proc_addr, raw.instance, raw.api_version) }?);
        let index = instance.physical_devices()?.iter().position(|&physical| physical == raw.physical_device);
        let index = index.ok_or_else(|| Error::Invalid("the physical device is not one of the instance's".into()))?;

        let mut adapter = Adapter::new(&instance, raw.physical_device);
        // SAFETY: the caller vouches for the description.
        adapter.features = unsafe { Features::enabled_by(created_with, adapter.features.api_version) };
        let family = raw.queue_family;
        let flags = adapter.families.get(family as usize).map(|family| family.queue_flags).unwrap_or_default();
        let sparse = flags.contains(vk::QueueFlags::SPARSE_BINDING).then_some((family, 0));
        adapter.queues = flags.contains(vk::QueueFlags::COMPUTE).then_some(QueuePlan { family, count: 1, sparse });
        let info = adapter.info(&instance, index);
        let unusable = |reason| Error::Invalid(format!("the given device, as it was created, {reason}"));
        let capabilities = info.capabilities.clone().map_err(unusable)?;

        // SAFETY: the caller vouches for the device.
        let device = unsafe { ash::Device::load(instance.raw.fp_v1_0(), raw.device) };
        let driver = Driver::new(instance, device, adapter, capabilities, family, vec![raw.queue], Config::default());
        Device::new(driver.finish()?, info)
    }

    /// The handles, which are valid while the device is held. Use the queue only inside [`Device::with_queue`].
    pub fn raw(&self) -> RawDevice {
        let driver = &self.driver;
        RawDevice {
            get_instance_proc_addr: driver.instance.entry.static_fn().get_instance_proc_addr,
            instance: driver.instance.raw.handle(),
            api_version: driver.instance.api_version,
            physical_device: driver.adapter.physical,
            device: driver.raw.handle(),
            queue_family: driver.family,
            queue: driver.shared_queue,
        }
    }

    /// Lends the first queue, keeping vonnx off it meanwhile. Within `work`, calls that need a queue fail.
    pub fn with_queue<T>(&self, work: impl FnOnce(vk::Queue) -> T) -> Result<T> {
        ensure_queues_are_usable()?;
        let (queue, _loan) = (self.driver.queues[0].lock(), QueueLoan::new());
        Ok(work(*queue))
    }
}

impl Buffer {
    /// Uses `len` bytes of a caller's buffer in place. Every call that uses the result returns with its work done.
    ///
    /// # Safety
    /// `buffer` must be a buffer of `device` that holds the range, has memory, was made with the usages `TRANSFER_SRC`,
    /// `TRANSFER_DST`, `STORAGE_BUFFER` and `SHADER_DEVICE_ADDRESS`, is usable from the device's queue family, and
    /// outlives the result and its clones. The caller's own work on it must be done before vonnx is asked to use it.
    pub unsafe fn from_raw(device: &Arc<Device>, buffer: vk::Buffer, offset: u64, len: u64) -> Result<Buffer> {
        if buffer == vk::Buffer::null() {
            return Err(Error::Invalid("the VkBuffer to wrap is null".into()));
        }
        ensure_not_forked()?;
        // SAFETY: the caller vouches for the buffer.
        let size = unsafe { device.driver.raw.get_buffer_memory_requirements(buffer) }.size;
        // SAFETY: as above.
        let whole = Buffer::new(device, unsafe { Span::whole(&device.driver, buffer, size) }, None);
        let part = device.driver.validated(whole.slice(offset, len))?;
        if !part.address().is_multiple_of(SLOT_ALIGNMENT) {
            return Err(Error::Invalid(format!(
                "offset {offset} of the VkBuffer is not aligned to {SLOT_ALIGNMENT} bytes"
            )));
        }
        Ok(part)
    }

    /// Returns when all submitted work that writes this buffer is done, on whichever stream.
    pub fn wait_until_written(&self) -> Result<()> {
        ensure_not_forked()?;
        self.wait_for(Access::Read)
    }

    /// The `VkBuffer` behind this one, which is valid while this is held. Wait for the buffer before using it.
    pub fn raw(&self) -> RawBuffer {
        // The caller may write it unseen.
        self.note_host_write();
        RawBuffer::of(self.span)
    }
}
