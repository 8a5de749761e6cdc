//! The system's devices and their memory.

use std::fmt;
use std::str::FromStr;

use vonnx_gpu::{AdapterInfo, AdapterKind};

use crate::{Error, Result};

/// A family of kernels. A device that has a tier has every lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Plain compute shaders.
    Portable,
    /// The matrix units, through `VK_KHR_cooperative_matrix`.
    Coopmat,
    /// The matrix units, through `VK_NV_cooperative_matrix2`.
    Coopmat2,
}

impl Tier {
    fn from_gpu(tier: vonnx_gpu::Tier) -> Tier {
        match tier {
            vonnx_gpu::Tier::Portable => Tier::Portable,
            vonnx_gpu::Tier::Coopmat => Tier::Coopmat,
            vonnx_gpu::Tier::Coopmat2 => Tier::Coopmat2,
        }
    }

    pub(crate) fn to_gpu(self) -> vonnx_gpu::Tier {
        match self {
            Tier::Portable => vonnx_gpu::Tier::Portable,
            Tier::Coopmat => vonnx_gpu::Tier::Coopmat,
            Tier::Coopmat2 => vonnx_gpu::Tier::Coopmat2,
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_gpu().fmt(f)
    }
}

impl FromStr for Tier {
    type Err = Error;

    fn from_str(text: &str) -> Result<Tier> {
        text.parse().map(Tier::from_gpu).map_err(Error::from_gpu)
    }
}

/// What sort of processor a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU that a hypervisor provides.
    Virtual,
    /// A driver that computes on the CPU, such as lavapipe.
    Software,
    /// None of these.
    Other,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DeviceKind::Discrete => "discrete",
            DeviceKind::Integrated => "integrated",
            DeviceKind::Virtual => "virtual",
            DeviceKind::Software => "software",
            DeviceKind::Other => "other",
        })
    }
}

/// One of the system's Vulkan devices.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The value for [`SessionOptions::device_id`](crate::SessionOptions::device_id).
    pub id: usize,
    /// The driver's name for the device.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// The driver's name and version.
    pub driver: String,
    /// The size of its memory in bytes.
    pub memory: u64,
    /// Its highest tier, or why vonnx cannot use it.
    pub tier: Result<Tier, String>,
}

impl DeviceInfo {
    pub(crate) fn from_gpu(adapter: &AdapterInfo) -> DeviceInfo {
        let kind = match adapter.kind {
            AdapterKind::Discrete => DeviceKind::Discrete,
            AdapterKind::Integrated => DeviceKind::Integrated,
            AdapterKind::Virtual => DeviceKind::Virtual,
            AdapterKind::Software => DeviceKind::Software,
            AdapterKind::Other => DeviceKind::Other,
        };
        DeviceInfo {
            id: adapter.index,
            name: adapter.name.clone(),
            kind,
            driver: adapter.driver.clone(),
            memory: adapter.memory,
            tier: adapter.capabilities.as_ref().map(|found| Tier::from_gpu(found.tier)).map_err(String::clone),
        }
    }
}

/// Lists every Vulkan device, the default first and the rest by `id`. It leaves no thread and no GPU memory behind.
///
/// The default is the fastest usable GPU, or a software device where there is none.
/// If the first device is unusable, all are.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let adapters = vonnx_gpu::adapters().map_err(Error::from_gpu)?;
    let default = vonnx_gpu::default_adapter(&adapters).ok();
    let mut devices: Vec<_> = adapters.iter().map(DeviceInfo::from_gpu).collect();
    devices.sort_by_key(|device| Some(device.id) != default);
    Ok(devices)
}

/// GPU memory in bytes, summed over the devices that are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by weights, tensors and runs in flight.
    pub in_use: u64,
    /// The highest that `in_use` has been.
    pub peak: u64,
    /// Taken from the driver, in use or not.
    pub reserved: u64,
    /// Weights that are in host memory, because the GPU has no room for them. The other figures leave them out.
    pub spilled: u64,
}

/// The process's use of GPU memory.
pub fn memory_stats() -> MemoryStats {
    let stats = vonnx_gpu::memory_stats();
    MemoryStats { in_use: stats.in_use, peak: stats.peak, reserved: stats.reserved, spilled: stats.spilled }
}

/// Returns to the driver the GPU memory that is reserved but not in use.
pub fn trim() {
    vonnx_gpu::trim();
}
