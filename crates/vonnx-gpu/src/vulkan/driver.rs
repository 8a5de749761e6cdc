//! The logical device, and the one place where its calls are counted, audited and made to fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ash::vk;
use parking_lot::Mutex;

use super::commands::Kit;
use super::{Adapter, Instance, Placement, QueuePlan, Timeline, loader};
use crate::audit::Auditor;
use crate::error::During;
use crate::switches::{Config, Switches};
use crate::{Capabilities, Error, Result};

#[derive(Default)]
pub struct Counters {
    /// Bytes of `VkDeviceMemory`, by heap.
    pub reserved: [AtomicU64; vk::MAX_MEMORY_HEAPS],
    /// The part of `reserved` that holds no tensors.
    pub staging: AtomicU64,
    /// The part of `reserved` that is for spilled weights.
    pub spill: AtomicU64,
    pub live_allocations: AtomicU64,
    pub allocations: AtomicU64,
    pub submissions: AtomicU64,
    pub recordings: AtomicU64,
}

impl Counters {
    /// The part of `reserved` that a placement counts in, if any.
    pub fn part(&self, placement: Placement) -> Option<&AtomicU64> {
        match placement {
            Placement::Device => None,
            Placement::Window | Placement::Host => Some(&self.staging),
            Placement::Spill => Some(&self.spill),
        }
    }
}

/// Every Vulkan object holds this, so the device is destroyed after the last of them.
pub struct Driver {
    pub raw: ash::Device,
    pub adapter: Adapter,
    pub capabilities: Capabilities,
    pub config: Config,
    pub family: u32,
    /// The work queues, then perhaps one for binding tiles.
    pub queues: Vec<Mutex<vk::Queue>>,
    /// The first of `queues`, for naming it without waiting for its lock.
    pub shared_queue: vk::Queue,
    pub(super) sparse_queue: usize,
    /// Every shader has this layout: one uniform block at a dynamic offset.
    pub layout: vk::PipelineLayout,
    pub(super) set_layout: vk::DescriptorSetLayout,
    pub(super) timelines: Mutex<Vec<Arc<Timeline>>>,
    /// The semaphores that are destroyed with the device.
    pub(super) semaphores: Mutex<Vec<vk::Semaphore>>,
    pub(super) spare_kits: Mutex<Vec<Kit>>,
    pub counters: Counters,
    pub switches: Switches,
    auditor: Option<Mutex<Auditor>>,
    lost: AtomicBool,
    owned: bool,
    pub instance: Arc<Instance>,
}

impl Driver {
    pub fn create(
        instance: Arc<Instance>,
        mut adapter: Adapter,
        capabilities: Capabilities,
        plan: QueuePlan,
        config: Config,
    ) -> Result<Arc<Driver>> {
        let requests = plan.requests();
        let priorities = vec![0.5; plan.count as usize + 1];
        let request = |&(family, count): &(u32, u32)| {
            let info = vk::DeviceQueueCreateInfo::default().queue_family_index(family);
            info.queue_priorities(&priorities[..count as usize])
        };
        let requests: Vec<_> = requests.iter().map(request).collect();
        let extensions: Vec<_> = adapter.features.extensions.iter().map(|name| name.as_ptr()).collect();
        let physical = adapter.physical;
        let created = adapter.features.with_chain(|chain| {
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&requests);
            let info = info.enabled_extension_names(&extensions).push_next(chain);
            // SAFETY: the device reported each of these features, extensions and queues.
            loader::exclusively(|| unsafe { instance.raw.create_device(physical, &info, None) })
        });
        let raw = created.during("vkCreateDevice")?;

        let mut places: Vec<_> = (0..plan.count).map(|index| (plan.family, index)).collect();
        places.extend(plan.sparse.filter(|place| !places.contains(place)));
        // SAFETY: each of these queues was requested above.
        let queues = places.iter().map(|&(family, index)| unsafe { raw.get_device_queue(family, index) }).collect();
        let mut driver = Driver::new(instance, raw, adapter, capabilities, plan.family, queues, config);
        driver.owned = true;
        driver.finish()
    }

    /// Wraps a device without owning it. The last of `queues` binds tiles.
    pub fn new(
        instance: Arc<Instance>,
        raw: ash::Device,
        adapter: Adapter,
        capabilities: Capabilities,
        family: u32,
        queues: Vec<vk::Queue>,
        config: Config,
    ) -> Driver {
        Driver {
            raw,
            adapter,
            capabilities,
            family,
            shared_queue: queues[0],
            sparse_queue: queues.len() - 1,
            queues: queues.into_iter().map(Mutex::new).collect(),
            layout: vk::PipelineLayout::null(),
            set_layout: vk::DescriptorSetLayout::null(),
            timelines: Mutex::default(),
            semaphores: Mutex::default(),
            spare_kits: Mutex::default(),
            counters: Counters::default(),
            switches: Switches::default(),
            auditor: (instance.wants_auditor || config.audit).then(Mutex::default),
            config,
            lost: AtomicBool::new(false),
            owned: false,
            instance,
        }
    }

    pub fn finish(mut self) -> Result<Arc<Driver>> {
        let bindings = [vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE)];
        // SAFETY: each description outlives its call, and `drop` destroys what was made.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            self.set_layout =
                self.raw.create_descriptor_set_layout(&info, None).during("vkCreateDescriptorSetLayout")?;
            let sets = [self.set_layout];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            self.layout = self.raw.create_pipeline_layout(&info, None).during("vkCreatePipelineLayout")?;
        }
        Ok(Arc::new(self))
    }

    /// Makes a call that allocates or submits, unless the device is lost or a test has it fail.
    pub fn call<T>(&self, name: &'static str, call: impl FnOnce(&ash::Device) -> Result<T, vk::Result>) -> Result<T> {
        self.ensure_alive()?;
        self.note(name, self.switches.next_failure().map_or_else(|| call(&self.raw), Err))
    }

    /// Names a call's failure, and remembers the loss of the device.
    pub fn note<T>(&self, name: &'static str, result: Result<T, vk::Result>) -> Result<T> {
        result.during(name).inspect_err(|error| {
            if matches!(error, Error::DeviceLost) {
                self.lost.store(true, Ordering::Relaxed);
            }
        })
    }

    pub fn ensure_alive(&self) -> Result<()> {
        if self.lost.load(Ordering::Relaxed) { Err(Error::DeviceLost) } else { Ok(()) }
    }

    pub fn forget_loss(&self) {
        self.lost.store(false, Ordering::Relaxed);
    }

    pub fn is_audited(&self) -> bool {
        self.auditor.is_some()
    }

    pub fn audit(&self, event: impl FnOnce(&mut Auditor)) {
        if let Some(auditor) = &self.auditor {
            event(&mut auditor.lock());
        }
    }

    /// Ends a public call: anything that the layers or the auditor found becomes its error.
    pub fn validated<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(auditor) = &self.auditor {
            auditor.lock().findings.report()?;
            self.instance.findings.report()?;
        }
        result
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.wait_idle();
        self.drop_spare_kits();
        // SAFETY: no work is pending, and every other object of the device held this one, so it is gone.
        unsafe {
            // Mesa's submission thread still touches a submission's semaphores just after it has signalled them.
            for queue in &mut self.queues {
                let _ = self.raw.queue_wait_idle(*queue.get_mut());
            }
            for semaphore in self.semaphores.get_mut().drain(..) {
                self.raw.destroy_semaphore(semaphore, None);
            }
            self.raw.destroy_pipeline_layout(self.layout, None);
            self.raw.destroy_descriptor_set_layout(self.set_layout, None);
            if self.owned {
                loader::exclusively(|| self.raw.destroy_device(None));
            }
        }
    }
}
