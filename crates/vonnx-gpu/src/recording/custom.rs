//! Steps whose commands a caller records.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ash::vk;

use crate::{Error, RawBuffer, Result};

/// What a custom step records into, and on.
pub struct CustomContext<'a> {
    pub device: &'a ash::Device,
    pub command_buffer: vk::CommandBuffer,
    /// The step's regions, in order. A slot that is scratch or host data has a buffer from the run's allocator.
    pub reads: &'a [RawBuffer],
    pub writes: &'a [RawBuffer],
}

type Callback = dyn Fn(&CustomContext) -> Result<(), String> + Send + Sync;

/// A callback that records commands. Buffers differ between runs, so each run calls it, on that run's thread.
#[derive(Clone)]
pub struct CustomCommands(Arc<Callback>);

impl CustomCommands {
    /// # Safety
    /// `record` must record only valid compute and transfer commands, which touch no memory of vonnx's but the step's
    /// regions. It must leave the command buffer recording, and keep what the commands use until the run returns.
    pub unsafe fn new(record: impl Fn(&CustomContext) -> Result<(), String> + Send + Sync + 'static) -> CustomCommands {
        CustomCommands(Arc::new(record))
    }

    pub(super) fn record(&self, context: &CustomContext) -> Result<()> {
        // Unwinding would leave the command buffer recording, and its next user could not begin it.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.0(context))).unwrap_or_else(|_| Err("it panicked".into()));
        outcome.map_err(|cause| Error::Invalid(format!("a custom operator failed: {cause}")))
    }
}

impl fmt::Debug for CustomCommands {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("CustomCommands")
    }
}
