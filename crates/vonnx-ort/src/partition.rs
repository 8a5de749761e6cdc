//! A group of nodes, compiled by the engine, that ORT runs as one.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Once};

use vonnx_engine::Executable;
use vonnx_ir::import::compiled;

use crate::compiling::Writer;
use crate::logging::Logger;
use crate::memory::current_run;
use crate::ort::sys::*;
use crate::ort::{NewNode, guard, tables};
use crate::profiler::Profile;
use crate::provider::Provider;
use crate::split::Split;
use crate::weights::Weights;
use crate::{Error, Result, convert, counters, devices, exchange};

#[repr(C)]
pub struct Partition {
    base: OrtNodeComputeInfo,
    executable: Executable,
    /// The index that ORT gives each of the executable's inputs.
    input_places: Vec<usize>,
    adapter: usize,
    listed_as: usize,
    /// The address of the provider, which tells its profile from another session's.
    provider: usize,
    split: Arc<Split>,
    logger: Logger,
    first_run: Once,
}

impl Partition {
    /// With a `writer`, it also stores the partition, and gives the node that stands for it.
    pub fn compile(
        graph: &OrtGraph,
        fused: &OrtNode,
        provider: &Provider,
        writer: Option<&mut Writer>,
    ) -> Result<(Partition, Option<NewNode>)> {
        // SAFETY: an executable that still holds a borrowed weight is dropped below, while the graph is alive.
        let weights = unsafe { Weights::borrow(graph) }?;
        let model = graph.model_path()?.or_else(|| provider.compiling.path.clone());
        let (mut graph, input_places) = convert::partition(graph, fused, &weights)?;
        compiled::expand(&mut graph, model.as_deref()).map_err(Error::Model)?;
        let to_store = writer.map(|writer| (writer, graph.clone()));
        let executable = Executable::new(graph, &provider.context)?;
        let node = to_store.map(|(writer, graph)| writer.add(graph, fused)).transpose()?;
        assert!(weights.are_returned(), "the engine kept a large weight on the host");
        counters::PARTITIONS_COMPILED.add(1);
        let base = OrtNodeComputeInfo {
            ort_version_supported: ORT_API_VERSION,
            CreateState: Some(create_state),
            Compute: Some(compute),
            ReleaseState: Some(release_state),
        };
        let (adapter, listed_as) = (provider.context.device.info().index, provider.listed_as);
        let (split, logger) = (provider.split.clone(), provider.logger.clone());
        let provider = std::ptr::from_ref(provider).addr();
        let first_run = Once::new();
        Ok((Partition { base, executable, input_places, adapter, listed_as, provider, split, logger, first_run }, node))
    }

    /// Before 1.28, ORT releases a session's allocator through a pointer to the session's provider, and so crashes if
    /// a tensor outlives the session. One leaked reference prevents that release. The allocator holds no device.
    fn pin_allocator(&self, kernel: &OrtKernelContext) {
        if let Some(info) = devices::memory_info(self.listed_as).filter(|_| tables().version < (1, 28)) {
            // SAFETY: the context and the memory info are alive, and the result is never used.
            let _ = unsafe { get!(KernelContext_GetAllocator(kernel, info)) };
        }
    }
}

unsafe extern "C" fn compute(
    partition: *mut OrtNodeComputeInfo,
    _state: *mut c_void,
    kernel: *mut OrtKernelContext,
) -> *mut OrtStatus {
    // SAFETY: ORT passes one of our partitions, which threads may share, and a context that outlives the call.
    let (partition, kernel) = unsafe { (&*partition.cast::<Partition>(), &*kernel) };
    guard(|| {
        current_run::note_compute();
        partition.first_run.call_once(|| partition.pin_allocator(kernel));
        let Partition { executable, input_places, adapter, split, .. } = partition;
        let profile = Profile::current(partition.provider);
        partition.logger.scope(|| exchange::run(executable, input_places, *adapter, split, kernel, profile.as_deref()))
    })
}

unsafe extern "C" fn create_state(
    _: *mut OrtNodeComputeInfo,
    _: *mut OrtNodeComputeContext,
    state: *mut *mut c_void,
) -> *mut OrtStatus {
    // SAFETY: ORT passes a place for the state.
    unsafe { state.write(null_mut()) };
    null_mut()
}

extern "C" fn release_state(_: *mut OrtNodeComputeInfo, _: *mut c_void) {}

const _: () = {
    const fn shared_between_threads<T: Send + Sync>() {}
    shared_between_threads::<Partition>()
};
