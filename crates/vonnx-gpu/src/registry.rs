//! Lists adapters and finds open devices. It holds only weak references, so it keeps nothing alive.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use crate::external::ensure_no_queue_is_held;
use crate::memory::Memory;
use crate::testing::Config;
use crate::vulkan::{Adapter, Driver, Instance, QueuePlan};
use crate::{AdapterInfo, AdapterKind, Device, Error, MemoryStats, Result};

/// The devices that everyone shares. The lock is held while one opens, so that an adapter gets only one.
struct Shared {
    instance: Weak<Instance>,
    /// The instance's adapters.
    adapters: Vec<AdapterInfo>,
    devices: Vec<Weak<Device>>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { instance: Weak::new(), adapters: Vec::new(), devices: Vec::new() });

/// A device's memory, until the device closes.
type Entry = RwLock<Option<Arc<Memory>>>;

/// The shared devices and those that callers made.
static LIVE: Mutex<Vec<Weak<Entry>>> = Mutex::new(Vec::new());

impl Shared {
    fn instance(&mut self) -> Result<Arc<Instance>> {
        if let Some(instance) = self.instance.upgrade() {
            return Ok(instance);
        }
        let instance = Arc::new(Instance::new()?);
        let describe = |(index, physical)| Adapter::new(&instance, physical).info(&instance, index);
        self.adapters = instance.physical_devices()?.into_iter().enumerate().map(describe).collect();
        self.instance = Arc::downgrade(&instance);
        Ok(instance)
    }
}

/// Every Vulkan device of the system, usable or not. Listing leaves no thread and no GPU memory behind.
pub fn adapters() -> Result<Vec<AdapterInfo>> {
    let mut shared = SHARED.lock();
    shared.instance()?;
    Ok(shared.adapters.clone())
}

/// The index of the adapter that is likely the fastest. It is a software device only if there is no usable GPU.
pub fn default_adapter(adapters: &[AdapterInfo]) -> Result<usize> {
    let rank = |adapter: &AdapterInfo| {
        let able = adapter.capabilities.as_ref().ok()?;
        Some((Reverse(adapter.kind as u8), able.tier, able.compute_units, adapter.memory, Reverse(adapter.index)))
    };
    adapters.iter().filter_map(rank).max().map(|(.., Reverse(index))| index).ok_or_else(|| {
        Error::NoVulkan(format!("no usable Vulkan device was found ({}): update the GPU's driver", list(adapters)))
    })
}

/// The sum over all open devices.
pub fn memory_stats() -> MemoryStats {
    visit_memories(Memory::stats).into_iter().sum()
}

/// Returns the unused memory of every open device to the driver.
pub fn trim() {
    // Releasing tiles needs a queue.
    if ensure_no_queue_is_held().is_ok() {
        visit_memories(Memory::trim);
    }
}

pub(crate) fn open(adapter: Option<usize>) -> Result<Arc<Device>> {
    let mut shared = SHARED.lock();
    let instance = shared.instance()?;
    let index = choose(&shared.adapters, adapter)?;
    shared.devices.retain(|device| device.strong_count() > 0);
    let is_wanted = |device: &Arc<Device>| device.info().index == index && device.driver.ensure_alive().is_ok();
    if let Some(device) = shared.devices.iter().filter_map(Weak::upgrade).find(is_wanted) {
        return Ok(device);
    }
    let device = create(instance, index, Config::default())?;
    if adapter.is_none() && device.info().kind == AdapterKind::Software {
        tracing::warn!("no usable GPU was found, so vonnx runs on the CPU through {}", device.info().name);
    }
    shared.devices.push(Arc::downgrade(&device));
    Ok(device)
}

/// A device of the default adapter that `open` does not give to anyone else.
pub(crate) fn open_private(config: Config) -> Result<Arc<Device>> {
    let mut shared = SHARED.lock();
    let (instance, index) = (shared.instance()?, default_adapter(&shared.adapters)?);
    drop(shared);
    create(instance, index, config)
}

/// Lists a device's memory until it is dropped.
pub(crate) struct Membership(Arc<Entry>);

impl Membership {
    pub fn new(memory: &Arc<Memory>) -> Membership {
        let entry = Arc::new(RwLock::new(Some(memory.clone())));
        let mut live = LIVE.lock();
        live.retain(|entry| entry.strong_count() > 0);
        live.push(Arc::downgrade(&entry));
        Membership(entry)
    }
}

impl Drop for Membership {
    /// Waits for visitors, since a caller may destroy its own `VkDevice` as soon as it has let go of ours.
    fn drop(&mut self) {
        self.0.write().take();
    }
}

fn visit_memories<T>(visit: impl Fn(&Memory) -> T) -> Vec<T> {
    let entries: Vec<_> = LIVE.lock().iter().filter_map(Weak::upgrade).collect();
    entries.iter().filter_map(|entry| entry.read().as_deref().map(&visit)).collect()
}

fn choose(adapters: &[AdapterInfo], asked: Option<usize>) -> Result<usize> {
    match asked {
        None => default_adapter(adapters),
        Some(index) if index < adapters.len() => Ok(index),
        Some(index) => Err(Error::Invalid(format!("there is no device {index}; the devices are {}", list(adapters)))),
    }
}

fn create(instance: Arc<Instance>, index: usize, config: Config) -> Result<Arc<Device>> {
    let physical = instance.physical_devices()?.get(index).copied();
    let physical = physical.ok_or_else(|| Error::NoVulkan(format!("device {index} has been removed")))?;
    let mut adapter = Adapter::new(&instance, physical);
    adapter.heaps.unified &= !config.discrete;
    if let Some(family) = config.queue_family {
        adapter.queues = Some(QueuePlan::in_family(&adapter.families, family));
    }
    if let Some(queues) = adapter.queues.as_mut().filter(|_| config.no_sparse) {
        queues.sparse = None;
    }
    let info = adapter.info(&instance, index);
    let unusable = |reason: String| Error::NoVulkan(format!("device {index}, {}, {reason}", info.name));
    let capabilities = info.capabilities.clone().map_err(unusable)?;
    let queues = adapter.queues.expect("a usable adapter has a queue");
    Device::new(Driver::create(instance, adapter, capabilities, queues, config)?, info)
}

fn list(adapters: &[AdapterInfo]) -> String {
    let describe = |adapter: &AdapterInfo| match &adapter.capabilities {
        Ok(_) => format!("{}: {}", adapter.index, adapter.name),
        Err(reason) => format!("{}: {}, which {reason}", adapter.index, adapter.name),
    };
    adapters.iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Capabilities, Tier};

    fn listed(adapters: &[(AdapterKind, Option<Tier>, u64)]) -> Vec<AdapterInfo> {
        let describe = |(index, &(kind, tier, memory)): (usize, &(_, Option<Tier>, _))| AdapterInfo {
            index,
            name: format!("gpu{index}"),
            kind,
            vendor_id: 0,
            device_id: 0,
            driver: String::new(),
            memory,
            capabilities: tier
                .map(|tier| Capabilities { tier, ..Default::default() })
                .ok_or("lacks shaderInt64".into()),
        };
        adapters.iter().enumerate().map(describe).collect()
    }

    #[test]
    fn the_default_is_the_fastest_usable_gpu() {
        use AdapterKind::*;
        let (slow, fast) = (Some(Tier::Portable), Some(Tier::Coopmat));
        let default = |adapters: &[_]| default_adapter(&listed(adapters)).unwrap();
        assert_eq!(default(&[(Software, fast, 64), (Integrated, slow, 1)]), 1);
        assert_eq!(default(&[(Integrated, fast, 32), (Discrete, slow, 4), (Discrete, None, 24)]), 1);
        assert_eq!(default(&[(Discrete, slow, 16), (Discrete, fast, 8), (Discrete, fast, 8)]), 1);
        assert_eq!(default(&[(Discrete, None, 8), (Software, slow, 2)]), 1);
    }

    #[test]
    fn refusals_list_the_devices_and_what_they_lack() {
        let adapters = listed(&[(AdapterKind::Discrete, None, 8)]);
        for asked in [None, Some(3)] {
            let message = choose(&adapters, asked).unwrap_err().to_string();
            assert!(message.contains("0: gpu0, which lacks shaderInt64"), "{message}");
        }
    }
}
