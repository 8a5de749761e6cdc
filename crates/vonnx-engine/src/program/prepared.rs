//! Weights in the form that a kernel prepares, which a model that has memory to spare keeps from one run to the next.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::{Allocator, Args, Binding, Dispatch, Recording, Region, Step, WeakWeight, Weight};
use vonnx_kernels::{Preparation, WORKSPACE};

use crate::{Executable, Result};

/// The weights of a model that keeps them twice take at most one part in this many of the GPU's memory.
const SHARE_OF_MEMORY: u64 = 64;

/// The weight, and the shader and arguments that prepare it.
type Key = (usize, [u8; 32], Args);

/// The programs own them, and those for other sizes find them here.
#[derive(Default)]
pub(crate) struct PreparedWeights(Mutex<HashMap<Key, WeakWeight>>);

impl PreparedWeights {
    /// Otherwise each run prepares them in its scratch. Whoever sets a limit has no memory to spare.
    pub fn have_room(allocator: &Allocator, weight_bytes: u64) -> bool {
        !allocator.has_limit() && weight_bytes <= allocator.capacity() / SHARE_OF_MEMORY
    }

    /// The prepared form of each of these weights. Those that no program has yet are made in one run.
    pub fn get(&self, executable: &Executable, wanted: &[(usize, Arc<Preparation>)]) -> Result<Vec<Weight>> {
        let key =
            |(weight, each): &(usize, Arc<Preparation>)| (*weight, each.launch.shader.key(), each.launch.args.clone());
        let (mut known, mut missing) = (self.0.lock(), Vec::new());
        let mut found: HashMap<Key, Option<Weight>> = HashMap::new();
        for each in wanted {
            if let Entry::Vacant(entry) = found.entry(key(each)) {
                let alive = known.get(entry.key()).and_then(WeakWeight::upgrade);
                missing.extend(entry.insert(alive).is_none().then_some(each));
            }
        }
        for (each, made) in missing.iter().zip(prepare(executable, &missing)?) {
            known.insert(key(each), made.downgrade());
            found.insert(key(each), Some(made));
        }
        Ok(wanted.iter().filter_map(|each| found[&key(each)].clone()).collect())
    }

    pub fn alive(&self) -> Vec<Weight> {
        self.0.lock().values().filter_map(WeakWeight::upgrade).collect()
    }
}

fn prepare(executable: &Executable, jobs: &[&(usize, Arc<Preparation>)]) -> Result<Vec<Weight>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let context = &executable.context;
    let sources = Vec::from_iter(jobs.iter().map(|(weight, _)| executable.weights[*weight].clone()));
    let results = jobs.iter().map(|(_, preparation)| context.allocator.alloc_for_weight(preparation.bytes));
    let results = results.collect::<vonnx_gpu::Result<Vec<_>>>()?;
    let pipelines =
        context.device.pipelines(&Vec::from_iter(jobs.iter().map(|(_, each)| each.launch.shader.clone())))?;
    let step = |(index, pipeline): (usize, _)| {
        let Preparation { launch, bytes, .. } = &*jobs[index].1;
        let source = Region { slot: index as u32, offset: 0, len: sources[index].buffer().len() };
        let result = Region { slot: (jobs.len() + index) as u32, offset: 0, len: *bytes };
        let mut args = launch.args.clone();
        args.relocate(|slot| (if slot == WORKSPACE { result.slot } else { source.slot }, 0));
        let dispatches = vec![Dispatch { pipeline, grid: launch.grid, args }];
        Step { dispatches, reads: vec![source], writes: vec![result], ..Step::default() }
    };
    let steps = pipelines.into_iter().enumerate().map(step).collect();
    let mut bindings = Vec::from_iter(results.iter().map(Binding::Device));
    Recording::with_weights(&context.device, sources, steps)?.run(
        &context.stream,
        &context.allocator,
        &mut bindings,
        false,
    )?;
    Ok(results.into_iter().map(|buffer| Weight::new(&context.allocator, buffer)).collect())
}
