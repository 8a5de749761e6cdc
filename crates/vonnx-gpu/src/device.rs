use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use crate::copier::Copier;
use crate::live::Membership;
use crate::memory::Memory;
use crate::pace::Pace;
use crate::pipeline::PipelineCache;
use crate::residency::Residency;
use crate::vulkan::Driver;
use crate::{AdapterInfo, CacheKind, Capabilities, DiskCache, Inspection, MemoryStats, Pipeline, Result, Shader};

/// An open GPU. Allocators, buffers, streams and recordings hold it, and it closes with the last of them.
pub struct Device {
    info: AdapterInfo,
    _membership: Membership,
    pub(crate) memory: Arc<Memory>,
    pub(crate) residency: Residency,
    pipelines: PipelineCache,
    pub(crate) copier: Copier,
    pub(crate) pace: Pace,
    /// Held from reading buffers' uses until the submission that waits for them is noted as their next use.
    pub(crate) ordering: Mutex<()>,
    /// How often a recording's constant has been written by a submission, or a weight has moved.
    pub(crate) constant_writes: AtomicU64,
    pub(crate) driver: Arc<Driver>,
}

impl Device {
    pub(crate) fn new(driver: Arc<Driver>, info: AdapterInfo) -> Result<Arc<Device>> {
        let memory = Arc::new(Memory::new(&driver));
        let device = Arc::new(Device {
            pace: Pace::new(driver.capabilities.profile.starting_rate),
            info,
            _membership: Membership::new(&memory),
            memory,
            residency: Residency::default(),
            pipelines: PipelineCache::new(&driver),
            copier: Copier::default(),
            ordering: Mutex::default(),
            constant_writes: AtomicU64::new(0),
            driver: driver.clone(),
        });
        driver.validated(Ok(device))
    }

    pub fn info(&self) -> &AdapterInfo {
        &self.info
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.driver.capabilities
    }

    /// Whether the hazard auditor is on, so that callers may check their own work too.
    pub fn is_audited(&self) -> bool {
        self.driver.is_audited()
    }

    /// One pipeline for each shader. Those in neither the memory cache nor the disk cache compile in parallel.
    pub fn pipelines(&self, shaders: &[Arc<Shader>]) -> Result<Vec<Arc<Pipeline>>> {
        self.driver.validated(self.pipelines.get(shaders))
    }

    /// What the compiler says of the pipelines that were made since the last call, if the device was opened for that.
    pub fn inspect_new_pipelines(&self) -> Result<Vec<Inspection>> {
        self.driver.validated(self.pipelines.inspect_new())
    }

    /// This device's and driver's entries of a kind, unless the cache on disk is off.
    pub fn disk_cache(&self, kind: CacheKind) -> Option<DiskCache> {
        self.pipelines.disk().map(|disk| disk.beside(kind))
    }

    pub fn memory_stats(&self) -> MemoryStats {
        self.memory.stats()
    }

    /// Starts measuring the peak afresh from what is in use.
    pub fn reset_peak(&self) {
        self.memory.reset_peak();
    }

    /// Waits for pending frees, then returns all unused memory to the driver.
    pub fn trim(&self) {
        self.memory.trim();
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Device({})", self.info.name)
    }
}
