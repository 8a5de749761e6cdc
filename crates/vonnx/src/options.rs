//! How a session is set up.

use std::fmt;
use std::path::PathBuf;

use crate::{Error, Result, Tier, interop};

/// How GPU memory is handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AllocatorKind {
    /// Best fit within large shared buffers. It wastes the least.
    #[default]
    Pooled,
    /// One whole `VkBuffer` for each tensor, with sizes rounded up to buckets.
    Bucketized,
}

/// The types in which a model is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Those that the model states.
    #[default]
    Model,
    /// The products of an f32 model run in f16, on weights of half the size. Inputs and outputs keep their types.
    F16,
}

/// Options for [`Session::with_options`](crate::Session::with_options). The defaults suit most uses.
///
/// ```
/// use vonnx::{SessionOptions, Tier};
///
/// let options = SessionOptions::new().tier(Tier::Portable).gpu_mem_limit(512 << 20);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct SessionOptions {
    pub(crate) engine: vonnx_engine::Options,
    /// Every device that an option names. They must agree.
    pub(crate) devices: Vec<interop::Device>,
    pub(crate) external_data_folder: Option<PathBuf>,
}

impl SessionOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where [`Session::from_bytes`](crate::Session::from_bytes) finds the files of a model's external data.
    ///
    /// A model that is loaded by its path always finds them beside itself.
    pub fn external_data_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.external_data_folder = Some(folder.into());
        self
    }

    /// Runs on the device with this [`id`](crate::DeviceInfo::id) instead of the fastest.
    pub fn device_id(mut self, id: usize) -> Self {
        self.engine.device_id = Some(id);
        self
    }

    /// Uses no kernels above this tier.
    pub fn tier(mut self, tier: Tier) -> Self {
        self.engine.tier = Some(tier.to_gpu());
        self
    }

    /// Spreads independent branches of the model over this many streams.
    pub fn streams(mut self, streams: usize) -> Self {
        self.engine.streams = Some(streams);
        self
    }

    /// Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) rather than hold more bytes of GPU memory than this.
    pub fn gpu_mem_limit(mut self, bytes: u64) -> Self {
        self.engine.gpu_mem_limit = Some(bytes);
        self
    }

    /// Chooses how GPU memory is handed out.
    pub fn allocator(mut self, kind: AllocatorKind) -> Self {
        self.engine.allocator = match kind {
            AllocatorKind::Pooled => vonnx_gpu::AllocatorKind::Pooled,
            AllocatorKind::Bucketized => vonnx_gpu::AllocatorKind::Bucketized,
        };
        self
    }

    /// Trades an f32 model's last digits for speed and memory.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.engine.half_precision = precision == Precision::F16;
        self
    }

    /// Whether nodes are fused into larger kernels, as they are by default. Turn it off to narrow down a fault.
    pub fn fusion(mut self, enabled: bool) -> Self {
        self.engine.no_fusion = !enabled;
        self
    }

    /// Copies through staging buffers, as on a discrete GPU, even where the host can reach the device's memory.
    pub fn force_staging(mut self, enabled: bool) -> Self {
        self.engine.force_staging = enabled;
        self
    }

    /// Sets an option from text, with the keys and values of the ONNX Runtime provider's options.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        self.engine.set(key, value).map_err(Error::from_engine)?;
        Ok(self)
    }
}

impl fmt::Debug for SessionOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SessionOptions").field(&self.engine).finish()
    }
}
