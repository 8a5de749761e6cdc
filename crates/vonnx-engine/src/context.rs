//! A session's hold on a device.

use std::sync::{Arc, Once, OnceLock};

use vonnx_gpu::{Allocator, AllocatorKind, Capabilities, Device, Stream, StreamOptions, Tier};
use vonnx_ir::DType;
use vonnx_ir::Features;
use vonnx_kernels::tuning::TunedChoices;
use vonnx_kernels::{Attention, Target};

use crate::proofs::{Unproved, trusted_capabilities, with_places};
use crate::sharing::Catalogue;
use crate::{CustomOperator, Options, Result};

/// Clones share the stream and the limit on memory.
#[derive(Clone)]
pub struct Context {
    pub device: Arc<Device>,
    pub allocator: Allocator,
    pub stream: Stream,
    /// It knows the places in fragments only in the context of an executable.
    pub(crate) target: Arc<Target>,
    pub(crate) custom_operators: Arc<[Arc<dyn CustomOperator>]>,
    pub(crate) catalogue: Arc<Catalogue>,
    shared: Arc<Shared>,
    features: Features,
}

/// What happens once for all clones.
struct Shared {
    spill_warning: Once,
    proved: OnceLock<Capabilities>,
}

impl Context {
    pub fn new(options: &Options) -> Result<Context> {
        options.stream_count()?;
        Context::on(Device::open_preferring(options.device_id, options.preference)?, options)
    }

    /// A context on a device that is open already. The options that choose a device play no part.
    pub fn on(device: Arc<Device>, options: &Options) -> Result<Context> {
        let lanes = options.stream_count()?;
        let mut target = Target::new(&trusted_capabilities(&device)?, options.highest_tier());
        target.rounds_runs = options.half_precision;
        let fits = |head: &u64| {
            [DType::F16, DType::BF16, DType::F32].iter().all(|&dtype| Attention::fits(&target, dtype, *head, *head))
        };
        let largest_head = [512, 256, 128, 64].into_iter().find(fits).filter(|_| !options.no_fusion).unwrap_or(0);
        let needs_whole_buffers = options.custom_operators.iter().any(|operator| operator.needs_whole_buffers());
        let kind = if needs_whole_buffers { AllocatorKind::Bucketized } else { options.allocator };
        let tuned_choices = TunedChoices::of(&device, target.tier);
        Ok(Context {
            custom_operators: options.custom_operators.as_slice().into(),
            allocator: Allocator::new(&device, kind, options.gpu_mem_limit),
            stream: Stream::new(&device, StreamOptions { force_staging: options.force_staging, lanes })?,
            catalogue: Arc::default(),
            shared: Arc::new(Shared { spill_warning: Once::new(), proved: OnceLock::new() }),
            features: Features {
                f64: device.capabilities().f64,
                largest_head: largest_head as i64,
                decodes: target.capabilities.subgroup_shuffle,
                matrix_units: target.fragment(DType::F16).is_some(),
                multiplies_bytes: target.multiplies_bytes(),
                fuses: !options.no_fusion,
                half_precision: options.half_precision,
            },
            target: Arc::new(target.with_tuned_choices(tuned_choices)),
            device,
        })
    }

    /// The context for an executable. If it presumes anything, it is good only for compiling.
    pub(crate) fn for_executable(&self, unproved: Unproved, keeps_prepared: bool) -> Result<Context> {
        let mut target = Target::clone(&self.target);
        let known = self.shared.proved.get().cloned();
        target.capabilities = known.map_or_else(|| with_places(&self.device, &target.capabilities, unproved), Ok)?;
        if unproved == Unproved::Try {
            self.shared.proved.get_or_init(|| target.capabilities.clone());
        }
        target.keeps_prepared = keeps_prepared;
        Ok(Context { target: Arc::new(target), ..self.clone() })
    }

    /// The highest tier that its kernels use.
    pub fn tier(&self) -> Tier {
        self.target.tier
    }

    /// Warns once. It is for the end of a run, since only then is it known what room the scratch has left.
    pub(crate) fn warn_of_spills(&self) {
        if self.allocator.spilled() == 0 {
            return;
        }
        self.shared.spill_warning.call_once(|| {
            let [gpu, host] = self.catalogue.bytes_by_place().map(|bytes| bytes as f64 / f64::from(1 << 20));
            tracing::warn!(
                "the model does not fit in the GPU memory that it may use: {gpu:.1} MiB of its weights are on the \
                 GPU, and {host:.1} MiB are in host memory, where they are slower to read"
            );
        });
    }

    pub fn features(&self) -> Features {
        self.features
    }
}
