//! A Vulkan device, whoever made it.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use vonnx_engine::{Context, Options};
use vonnx_gpu::ash::vk::{self, Handle};
use vonnx_gpu::{LeakOnFork, RawDevice};

use crate::{Error, Result};

/// The Vulkan objects behind a [`Device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceHandles {
    /// The loader's `vkGetInstanceProcAddr`.
    pub get_instance_proc_addr: *const c_void,
    /// The `VkInstance`.
    pub instance: u64,
    /// The `apiVersion` that the instance was created with: 1.2 or later.
    pub api_version: u32,
    /// The `VkPhysicalDevice`.
    pub physical_device: u64,
    /// The `VkDevice`.
    pub device: u64,
    /// The family of the queue, which supports compute.
    pub queue_family: u32,
    /// The `VkQueue`. Use it only inside [`Device::with_queue`].
    pub queue: u64,
}

/// A hold on an open Vulkan device. Two holds are equal if they are on the same device.
#[derive(Clone)]
pub struct Device(pub(super) LeakOnFork<Context>);

impl Device {
    /// vonnx's own device with this [`id`](crate::DeviceInfo::id), or the fastest. Sessions share it.
    pub fn open(id: Option<usize>) -> Result<Device> {
        Device::hold(vonnx_gpu::Device::open(id))
    }

    /// Your own device and queue. vonnx uses only the features and extensions that `create_info` enabled, and names
    /// any that it needs and lacks. Call this once for a queue, and clone the result.
    ///
    /// # Safety
    /// - The handles are valid and belong together.
    /// - `create_info` points to the `VkDeviceCreateInfo` that the device was created with. It is read only here.
    /// - The device outlives the result and every clone, option, session, buffer and tensor that is made with it.
    /// - Until those are gone, you use the queue (and `vkDeviceWaitIdle`) only inside [`Device::with_queue`].
    pub unsafe fn from_handles(handles: &DeviceHandles, create_info: *const c_void) -> Result<Device> {
        if handles.get_instance_proc_addr.is_null() || create_info.is_null() {
            return Err(Error::invalid("vkGetInstanceProcAddr and the VkDeviceCreateInfo must not be null"));
        }
        // SAFETY: the caller vouches for the structure.
        let create_info = unsafe { &*create_info.cast::<vk::DeviceCreateInfo>() };
        if create_info.s_type != vk::StructureType::DEVICE_CREATE_INFO {
            return Err(Error::invalid("create_info is not a VkDeviceCreateInfo"));
        }
        let raw = RawDevice {
            // SAFETY: the caller vouches for the function, which is not null.
            get_instance_proc_addr: unsafe {
                std::mem::transmute::<*const c_void, vk::PFN_vkGetInstanceProcAddr>(handles.get_instance_proc_addr)
            },
            instance: Handle::from_raw(handles.instance),
            api_version: handles.api_version,
            physical_device: Handle::from_raw(handles.physical_device),
            device: Handle::from_raw(handles.device),
            queue_family: handles.queue_family,
            queue: Handle::from_raw(handles.queue),
        };
        // SAFETY: the caller makes the same promises.
        Device::hold(unsafe { vonnx_gpu::Device::from_raw(raw, create_info) })
    }

    /// Its Vulkan objects, which are valid while it is held.
    pub fn handles(&self) -> DeviceHandles {
        let raw = self.0.device.raw();
        DeviceHandles {
            get_instance_proc_addr: raw.get_instance_proc_addr as *const c_void,
            instance: raw.instance.as_raw(),
            api_version: raw.api_version,
            physical_device: raw.physical_device.as_raw(),
            device: raw.device.as_raw(),
            queue_family: raw.queue_family,
            queue: raw.queue.as_raw(),
        }
    }

    /// Lends the `VkQueue` to `work`, and keeps vonnx and other borrowers off it meanwhile.
    ///
    /// Inside `work`, a run, a copy or another `with_queue` fails rather than wait for ever.
    pub fn with_queue<T>(&self, work: impl FnOnce(u64) -> T) -> Result<T> {
        self.0.device.with_queue(|queue| work(queue.as_raw())).map_err(Error::from_gpu)
    }

    fn hold(opened: vonnx_gpu::Result<Arc<vonnx_gpu::Device>>) -> Result<Device> {
        Context::on(opened.map_err(Error::from_gpu)?, &Options::default())
            .map(LeakOnFork::new)
            .map(Device)
            .map_err(Error::from_engine)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0.device, &other.0.device)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.device.fmt(f)
    }
}
