//! The execution provider of one session.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use vonnx_engine::{Context, Options};

use crate::compiling::{self, Compiling};
use crate::devices::Selection;
use crate::logging::Logger;
use crate::memcpy::KernelRegistry;
use crate::memory::{Allocator, Registration, current_run};
use crate::name::Name;
use crate::ort::sys::*;
use crate::ort::{self, guard};
use crate::partition::Partition;
use crate::settings::Settings;
use crate::split::Split;
use crate::{Result, capability, profiler};

#[repr(C)]
pub struct Provider {
    base: OrtEp,
    name: Name,
    kernels: KernelRegistry,
    registration: Registration,
    /// Without one, nothing marks the end of the inputs, and ORT's next copies are of outputs.
    has_partitions: AtomicBool,
    /// Unused memory goes back to the driver after each run.
    trims: bool,
    /// The device that ORT takes the session's memory to be on. A preference may have chosen another.
    pub listed_as: usize,
    pub compiling: Compiling,
    pub context: Arc<Context>,
    pub split: Arc<Split>,
    pub logger: Logger,
}

/// Makes a provider, which goes back through [`release`].
pub fn create(selection: &Selection, session: &OrtSessionOptions, logger: Logger) -> Result<*mut OrtEp> {
    let Settings { options, trims, compiling } = logger.scope(|| Settings::read(selection, session))?;
    let context = Arc::new(logger.scope(|| open(selection, &options))?);
    let base = OrtEp {
        ort_version_supported: ORT_API_VERSION,
        GetName: Some(get_name),
        GetCapability: Some(get_capability),
        Compile: Some(compile),
        ReleaseNodeComputeInfos: Some(release_partitions),
        CreateAllocator: Some(create_allocator),
        GetKernelRegistry: Some(kernel_registry),
        CreateProfiler: Some(profiler::create),
        GetCompiledModelCompatibilityInfo: Some(compiling::compatibility),
        OnRunStart: Some(run_started),
        OnRunEnd: Some(run_ended),
        ..Default::default()
    };
    let name = selection.name;
    let (kernels, registration) = (KernelRegistry::new(name)?, Registration::new(&context, &options));
    let (split, has_partitions) = Default::default();
    let listed_as = name.memory_id(selection.adapter);
    let provider = Provider {
        base,
        name,
        kernels,
        registration,
        split,
        has_partitions,
        trims,
        listed_as,
        compiling,
        context,
        logger,
    };
    Ok(Box::into_raw(Box::new(provider)).cast())
}

pub unsafe extern "C" fn release(_: *mut OrtEpFactory, ep: *mut OrtEp) {
    // SAFETY: ORT gives back what `create` made.
    unsafe { ort::release(ep.cast::<Provider>()) }
}

fn open(selection: &Selection, options: &Options) -> Result<Context> {
    static SOFTWARE_WARNING: Once = Once::new();
    let context = Context::new(options)?;
    let name = &context.device.info().name;
    if selection.is_default && context.device.info().kind == vonnx_gpu::AdapterKind::Software {
        SOFTWARE_WARNING.call_once(|| tracing::warn!("no usable GPU was found: running slowly in software on {name}"));
    }
    tracing::info!("running on device {}, {name}, in the {} tier", context.device.info().index, context.tier());
    Ok(context)
}

unsafe extern "C" fn get_name(ep: *const OrtEp) -> *const c_char {
    // SAFETY: ORT passes our provider.
    unsafe { (*ep.cast::<Provider>()).name.text().as_ptr() }
}

unsafe extern "C" fn get_capability(
    ep: *mut OrtEp,
    graph: *const OrtGraph,
    support: *mut OrtEpGraphSupportInfo,
) -> *mut OrtStatus {
    guard(|| {
        // SAFETY: ORT passes our provider and a graph that outlives the call.
        let (provider, graph) = unsafe { (&*ep.cast::<Provider>(), &*graph) };
        let (parent, mut features, stores) = (graph.parent()?, provider.context.features(), provider.compiling.is_on);
        // What is left out of a compiled model's partitions stays in it as nodes, and is offered again when it is
        // loaded. ORT stores no partition of a body, and what is stored must run on any device.
        if stores && parent.is_some() {
            return Ok(());
        }
        features.f64 &= !stores;
        // ORT offers a body before its If, Loop or Scan, which cannot be taken whole once parts of it are fused.
        if parent.map(|parent| capability::takes(parent, &features)).transpose()? == Some(true) {
            return Ok(());
        }
        let claim = provider.logger.scope(|| capability::claim(graph, &features, stores))?;
        if parent.is_none() {
            *provider.split.boundary.write() = claim.boundary;
            *provider.compiling.captured.lock() = claim.captured;
        }
        let drop_constant_initializers = !provider.compiling.leaves_weights_to_ort();
        let options = OrtNodeFusionOptions { ort_version_supported: ORT_API_VERSION, drop_constant_initializers };
        for group in claim.groups {
            // SAFETY: the nodes belong to the graph, and references have the layout of pointers.
            unsafe {
                call!(ep.EpGraphSupportInfo_AddNodesToFuse(support, group.as_ptr().cast(), group.len(), &options))
            }?;
        }
        Ok(())
    })
}

unsafe extern "C" fn compile(
    ep: *mut OrtEp,
    graphs: *mut *const OrtGraph,
    fused_nodes: *mut *const OrtNode,
    count: usize,
    partitions: *mut *mut OrtNodeComputeInfo,
    context_nodes: *mut *mut OrtNode,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our provider and arrays of `count` items. It releases what is written, even after an error.
    guard(|| unsafe {
        let provider = &*ep.cast::<Provider>();
        let source = ort::slice(graphs, count).first().map_or(Ok(None), |&graph| (*graph).model_path())?;
        let stores = provider.compiling.is_on && count > 0;
        let mut writer = stores.then(|| provider.compiling.writer(source.as_deref())).transpose()?;
        for index in 0..count {
            let (graph, fused) = (&**graphs.add(index), &**fused_nodes.add(index));
            let (partition, node) =
                provider.logger.scope(|| Partition::compile(graph, fused, provider, writer.as_mut()))?;
            node.into_iter().for_each(|node| context_nodes.add(index).write(node.0));
            provider.has_partitions.store(true, Ordering::Relaxed);
            partitions.add(index).write(Box::into_raw(Box::new(partition)).cast());
        }
        writer.map_or(Ok(()), compiling::Writer::finish)
    })
}

unsafe extern "C" fn release_partitions(_: *mut OrtEp, partitions: *mut *mut OrtNodeComputeInfo, count: usize) {
    // SAFETY: ORT gives back `count` of the partitions that `compile` made.
    unsafe { ort::slice(partitions, count).iter().for_each(|partition| ort::release(partition.cast::<Partition>())) }
}

unsafe extern "C" fn create_allocator(
    ep: *mut OrtEp,
    _: *const OrtMemoryInfo,
    allocator: *mut *mut OrtAllocator,
) -> *mut OrtStatus {
    // SAFETY: ORT passes our provider and a place for the allocator.
    guard(|| unsafe {
        let provider = &*ep.cast::<Provider>();
        allocator.write(Allocator::create(provider.registration.owner(), provider.listed_as)?);
        Ok(())
    })
}

unsafe extern "C" fn kernel_registry(ep: *mut OrtEp, registry: *mut *const OrtKernelRegistry) -> *mut OrtStatus {
    // SAFETY: ORT passes our provider and a place for the registry.
    unsafe { registry.write((*ep.cast::<Provider>()).kernels.as_ptr()) };
    null_mut()
}

unsafe extern "C" fn run_started(ep: *mut OrtEp, _: *const OrtRunOptions) -> *mut OrtStatus {
    // SAFETY: ORT passes our provider. Before a model's only partition, it copies nothing but the caller's inputs, and
    // no node of its own can write to them.
    guard(|| unsafe {
        vonnx_gpu::ensure_not_forked()?;
        let provider = &*ep.cast::<Provider>();
        let is_split = provider.split.boundary.read().is_some();
        if is_split {
            provider.split.start_run();
        }
        let may_borrow = provider.has_partitions.load(Ordering::Relaxed) && !is_split;
        current_run::start(provider.registration.owner(), may_borrow)
    })
}

unsafe extern "C" fn run_ended(ep: *mut OrtEp, _: *const OrtRunOptions, sync_stream: bool) -> *mut OrtStatus {
    // SAFETY: ORT passes our provider.
    let provider = unsafe { &*ep.cast::<Provider>() };
    guard(|| {
        let ended = current_run::end();
        if provider.split.boundary.read().is_some() {
            provider.split.end_run();
        }
        // Only a run on imported memory can still be under way.
        if sync_stream && crate::importer::is_in_use() {
            provider.context.stream.synchronize()?;
        }
        if provider.trims {
            provider.context.device.trim();
        }
        ended
    })
}
