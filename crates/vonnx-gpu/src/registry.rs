//! Lists adapters and finds open devices. It holds only weak references, so it keeps nothing alive.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::choice::{choose, default_adapter};
use crate::fork::{InUse, inherits_drivers};
use crate::parallel::side_by_side;
use crate::pipeline::compiler_warm_up;
use crate::switches::{Config, IMITATION};
use crate::vulkan::{Adapter, Driver, Features, Instance, OfferedControls, QueuePlan};
use crate::{AdapterInfo, AdapterKind, Device, Error, Preference, Result};

/// The devices that everyone shares. The lock is held while one opens, so that an adapter gets only one.
struct Shared {
    instance: Weak<Instance>,
    /// The instance's adapters.
    adapters: Vec<AdapterInfo>,
    devices: Vec<Weak<Device>>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { instance: Weak::new(), adapters: Vec::new(), devices: Vec::new() });

impl Shared {
    fn instance(&mut self) -> Result<Arc<Instance>> {
        if let Some(instance) = self.instance.upgrade() {
            return Ok(instance);
        }
        let listed = Instance::new().map(Arc::new).and_then(|instance| Ok((adapters_of(&instance)?, instance)));
        // The loader leaves out a driver that fails to start, and another device would then get its id.
        if inherits_drivers() && listed.as_ref().map_or(0, |(adapters, _)| adapters.len()) < self.adapters.len() {
            return Err(Error::Forked);
        }
        let instance;
        (self.adapters, instance) = listed?;
        self.instance = Arc::downgrade(&instance);
        Ok(instance)
    }
}

fn adapters_of(instance: &Arc<Instance>) -> Result<Vec<AdapterInfo>> {
    let describe = |(index, physical)| Adapter::new(instance, physical).info(instance, index);
    Ok(instance.physical_devices()?.into_iter().enumerate().map(describe).collect())
}

/// Every Vulkan device of the system, usable or not. Listing leaves no thread and no GPU memory behind.
pub fn adapters() -> Result<Vec<AdapterInfo>> {
    let _in_use = InUse::new()?;
    let mut shared = SHARED.lock();
    shared.instance()?;
    Ok(shared.adapters.clone())
}

impl Device {
    /// A device of its own, which compiles every shader afresh and keeps what the compiler says of it.
    pub fn open_for_inspection(adapter: Option<usize>) -> Result<Arc<Device>> {
        let instance = Arc::new(Instance::new()?);
        let index = choose(&adapters_of(&instance)?, adapter, Preference::default())?;
        create(instance, index, Config { inspects: true, ..Config::default() })
    }

    /// The device of an adapter, or of the default one. While anyone holds it, opening it again gives the same device.
    pub fn open(adapter: Option<usize>) -> Result<Arc<Device>> {
        Device::open_preferring(adapter, Preference::default())
    }

    /// As [`open`](Self::open), but `preference` chooses if no adapter is named. Listing the adapters first would make
    /// a Vulkan instance only for that, which is slow with some drivers.
    pub fn open_preferring(adapter: Option<usize>, preference: Preference) -> Result<Arc<Device>> {
        let _in_use = InUse::new()?;
        let open = || open(adapter, preference);
        // Whoever opened a device before has seen to the compiler.
        let is_first = SHARED.lock().devices.iter().all(|device| device.strong_count() == 0);
        match is_first.then(|| compiler_warm_up(&Config::default())).flatten() {
            Some(warm_up) => side_by_side(open, warm_up).0,
            None => open(),
        }
    }
}

fn open(adapter: Option<usize>, preference: Preference) -> Result<Arc<Device>> {
    let mut shared = SHARED.lock();
    let instance = shared.instance()?;
    let index = choose(&shared.adapters, adapter, preference)?;
    shared.devices.retain(|device| device.strong_count() > 0);
    let is_wanted = |device: &Arc<Device>| device.info().index == index && device.driver.ensure_alive().is_ok();
    if let Some(device) = shared.devices.iter().filter_map(Weak::upgrade).find(is_wanted) {
        return Ok(device);
    }
    let config = Config { imitation: *IMITATION.lock(), ..Config::default() };
    let device = create(instance, index, config).map_err(|error| match error {
        Error::Vulkan { .. } if inherits_drivers() && !error.is_exhaustion() => Error::Forked,
        error => error,
    })?;
    if adapter.is_none() && preference == Preference::default() && device.info().kind == AdapterKind::Software {
        tracing::warn!("no usable GPU was found, so vonnx runs on the CPU through {}", device.info().name);
    }
    shared.devices.push(Arc::downgrade(&device));
    Ok(device)
}

/// A device of the default adapter that `open` does not give to anyone else.
///
/// It has an instance to itself. The devices of one share their validation messages, and lavapipe compiles for only one
/// of them at a time.
pub(crate) fn open_private(config: Config) -> Result<Arc<Device>> {
    let instance = Arc::new(Instance::new()?);
    let index = default_adapter(&adapters_of(&instance)?)?;
    create(instance, index, config)
}

fn create(instance: Arc<Instance>, index: usize, config: Config) -> Result<Arc<Device>> {
    let physical = instance.physical_devices()?.get(index).copied();
    let physical = physical.ok_or_else(|| Error::NoVulkan(format!("device {index} has been removed")))?;
    let mut adapter = Adapter::new(&instance, physical);
    if let Some(imitation) = &config.imitation {
        imitation.apply(&mut adapter);
    }
    adapter.heaps.unified &= !config.discrete;
    if let Some(profile) = config.profile {
        adapter.profile = profile.in_place_of(&adapter.profile);
    }
    if config.inspects {
        adapter.features.add_inspection(&Features::supported(&instance, physical, adapter.features.api_version));
    }
    if config.no_float_controls {
        adapter.extras.float_controls = OfferedControls::default();
    }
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
