//! What the hooks for tests set and count, and the rest of the crate consults.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering};

use ash::vk;
use parking_lot::Mutex;

use crate::Profile;
use crate::vulkan::Imitation;

/// How a private device differs from the adapter's usual one.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Turns the hazard auditor on, whatever `VONNX_VALIDATE` says.
    pub audit: bool,
    /// Replaces the device's profile, apart from the workarounds that its driver needs.
    pub profile: Option<Profile>,
    /// Declares no float controls, as on a device that offers none.
    pub no_float_controls: bool,
    /// Has no cache on disk, and keeps what the compiler says of each pipeline.
    pub inspects: bool,
    pub no_sparse: bool,
    /// Fails every binding of a sparse buffer's tiles.
    pub refuses_binds: bool,
    pub imitation: Option<Imitation>,
    /// Treats unified memory as a discrete GPU's.
    pub discrete: bool,
    /// Lowers the driver's budget for each heap.
    pub budget: Option<u64>,
    /// Lowers the driver's largest allocation.
    pub max_allocation: Option<u64>,
    pub queue_family: Option<u32>,
    pub cache_dir: Option<PathBuf>,
}

/// A guard to switch off, to show that a test notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Commands are recorded without the barriers between them.
    DropBarriers,
    /// Nothing makes the device's writes available to the host.
    DropHostBarriers,
    /// Nothing waits for a buffer's earlier writer or readers.
    SkipBufferWaits,
    /// Lanes do not wait for each other's steps.
    SkipLaneWaits,
    /// Dropped buffers are reused at once.
    FreeEarly,
}

#[derive(Default)]
pub(crate) struct Switches {
    pub faults: AtomicU32,
    /// The failure is due when this falls from 1 to 0.
    pub calls_to_failure: AtomicU64,
    pub failure: AtomicI32,
    /// Calls after the one that failed fail too.
    pub lasts: AtomicBool,
    pub compiled_shaders: AtomicU64,
}

impl Switches {
    pub fn has(&self, fault: Fault) -> bool {
        self.faults.load(Ordering::Relaxed) >> fault as u32 & 1 == 1
    }

    pub fn next_failure(&self) -> Option<vk::Result> {
        let left = self.calls_to_failure.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
        (left == Ok(1) || (left.is_err() && self.lasts.load(Ordering::SeqCst)))
            .then(|| vk::Result::from_raw(self.failure.load(Ordering::SeqCst)))
    }
}

/// What the shared devices that open from now on imitate.
pub(crate) static IMITATION: Mutex<Option<Imitation>> = Mutex::new(None);
pub(crate) static BUILT_PIPELINES: AtomicU64 = AtomicU64::new(0);
pub(crate) static INSTANCES: AtomicU64 = AtomicU64::new(0);
