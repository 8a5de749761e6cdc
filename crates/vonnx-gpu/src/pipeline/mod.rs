//! Pipelines, and the cache of them in memory.

mod build;
mod emulation;
mod inspection;
mod spirv;

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ash::vk;
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use parking_lot::Mutex;

use crate::parallel::{DEEP_STACK, on_threads};
use crate::vulkan::Driver;
use crate::{DiskCache, Result, Shader};
use build::Builder;
pub(crate) use build::compiler_warm_up;
pub use inspection::Inspection;

/// How many pipelines are kept that no recording uses. One can take megabytes, and the disk has the rest.
const MAX_IDLE: usize = 256;

/// A compiled shader.
pub struct Pipeline {
    pub(crate) driver: Arc<Driver>,
    pub(crate) raw: vk::Pipeline,
    name: String,
}

impl Pipeline {
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Pipeline({})", self.name)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: a recording holds its pipelines, and outlives its runs.
        unsafe { self.driver.raw.destroy_pipeline(self.raw, None) };
    }
}

/// A map that keeps what others hold too, and the most recently used of the rest.
struct Recent<V> {
    entries: HashMap<[u8; 32], (Arc<V>, u64)>,
    clock: u64,
    capacity: usize,
}

impl<V> Recent<V> {
    fn new(capacity: usize) -> Self {
        Recent { entries: HashMap::new(), clock: 0, capacity }
    }

    fn get(&mut self, key: &[u8; 32]) -> Option<Arc<V>> {
        let (value, used) = self.entries.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(value.clone())
    }

    fn insert(&mut self, key: [u8; 32], value: Arc<V>) {
        self.clock += 1;
        self.entries.insert(key, (value, self.clock));
        let mut idle: Vec<_> = self.entries.iter().filter(|(_, (value, _))| Arc::strong_count(value) == 1).collect();
        idle.sort_unstable_by_key(|(_, (_, used))| Reverse(*used));
        let dropped: Vec<[u8; 32]> = idle.iter().skip(self.capacity).map(|(key, _)| **key).collect();
        dropped.iter().for_each(|key| drop(self.entries.remove(key)));
    }
}

pub(crate) struct PipelineCache {
    builder: Builder,
    recent: Mutex<Recent<Pipeline>>,
    /// On a device that inspects, the pipelines that no one has asked about yet.
    uninspected: Mutex<Vec<Arc<Pipeline>>>,
}

impl PipelineCache {
    pub fn new(driver: &Arc<Driver>) -> PipelineCache {
        PipelineCache {
            builder: Builder::new(driver),
            recent: Mutex::new(Recent::new(MAX_IDLE)),
            uninspected: Mutex::default(),
        }
    }

    pub fn inspect_new(&self) -> Result<Vec<Inspection>> {
        std::mem::take(&mut *self.uninspected.lock()).iter().map(|pipeline| pipeline.inspect()).collect()
    }

    pub fn disk(&self) -> Option<&DiskCache> {
        self.builder.disk()
    }

    pub fn get(&self, shaders: &[Arc<Shader>]) -> Result<Vec<Arc<Pipeline>>> {
        let mut recent = self.recent.lock();
        let cached: Vec<_> = shaders.iter().map(|shader| recent.get(&shader.key())).collect();
        drop(recent);

        let mut seen = HashSet::new();
        let missing =
            shaders.iter().zip(&cached).filter(|(shader, found)| found.is_none() && seen.insert(shader.key()));
        let mut missing = Vec::from_iter(missing.map(|(shader, _)| &**shader));
        // The slowest start first. Those for matrix units, which ask for a subgroup size, take far longer than others.
        missing.sort_by_key(|shader| Reverse((shader.required_subgroup_size().is_some(), shader.source().len())));
        let built = self.build_all(&missing);
        let resolve =
            |(shader, found): (&Arc<Shader>, Option<_>)| found.map_or_else(|| built[&shader.key()].clone(), Ok);
        shaders.iter().zip(cached).map(resolve).collect()
    }

    fn build_all(&self, shaders: &[&Shader]) -> HashMap<[u8; 32], Result<Arc<Pipeline>>> {
        if shaders.is_empty() {
            return HashMap::new();
        }
        crate::switches::BUILT_PIPELINES.fetch_add(shaders.len() as u64, Ordering::Relaxed);
        let (next, built) = (AtomicUsize::new(0), Mutex::new(HashMap::new()));
        let work = || {
            while let Some(shader) = shaders.get(next.fetch_add(1, Ordering::Relaxed)) {
                let pipeline = self.builder.build(shader).map(Arc::new);
                if let Ok(pipeline) = &pipeline {
                    self.recent.lock().insert(shader.key(), pipeline.clone());
                    self.uninspected.lock().extend(pipeline.driver.config.inspects.then(|| pipeline.clone()));
                }
                built.lock().insert(shader.key(), pipeline);
            }
        };
        // With more threads than cores, a slow shader does not wait for its turn and then finish alone.
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() * 3 / 2).min(shaders.len());
        let compiler = |_| std::thread::Builder::new().name("vonnx-compile".into()).stack_size(DEEP_STACK);
        // This thread only waits, since its stack may be too small.
        on_threads((0..threads).map(compiler), work, || ());
        // There is work left only if no thread could be started.
        work();
        built.into_inner()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_unused_entry_that_no_one_holds_is_evicted() {
        let (mut recent, held) = (Recent::new(2), Arc::new(0));
        recent.insert([0; 32], held.clone());
        recent.insert([1; 32], 1.into());
        recent.insert([2; 32], 2.into());
        recent.get(&[1; 32]);
        recent.insert([3; 32], 3.into());
        assert_eq!([0, 1, 2, 3].map(|key| recent.get(&[key; 32]).is_some()), [true, true, false, true]);
    }
}
