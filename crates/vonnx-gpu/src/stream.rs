//! A session's timelines.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::vulkan::{Point, Timeline};
use crate::{Buffer, Device, Error, Result};

/// Bounds the staging memory and the command buffers that a stream's unfinished copies hold.
const MAX_COPIES_IN_FLIGHT: usize = 4;
const MAX_LANES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamOptions {
    /// Moves all data through staging memory, as for a discrete GPU whose memory the host cannot map.
    pub force_staging: bool,
    /// How many timelines a run may spread over. 0 counts as 1.
    pub lanes: usize,
}

struct Shared {
    lanes: Vec<Arc<Timeline>>,
    force_staging: bool,
    copies: Mutex<VecDeque<Point>>,
    device: Arc<Device>,
}

/// Where copies and runs are submitted. Work is ordered by the buffers that it uses, within a stream and between
/// streams alike. Dropping a stream neither waits for its work nor cancels it.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

impl Stream {
    /// Each lane has a queue of its own, for as long as the device has more.
    pub fn new(device: &Arc<Device>, StreamOptions { force_staging, lanes }: StreamOptions) -> Result<Stream> {
        crate::ensure_not_forked()?;
        if lanes > MAX_LANES {
            return Err(Error::Invalid(format!("a stream has at most {MAX_LANES} lanes, not {lanes}")));
        }
        let mut shared = Shared { lanes: Vec::new(), force_staging, copies: Mutex::default(), device: device.clone() };
        for _ in 0..lanes.max(1) {
            shared.lanes.push(device.driver.lease_timeline(&shared.lanes)?);
        }
        Ok(Stream(Arc::new(shared)))
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.0.device
    }

    pub fn options(&self) -> StreamOptions {
        StreamOptions { force_staging: self.0.force_staging, lanes: self.0.lanes.len() }
    }

    /// Returns when all that was submitted to this stream is done.
    pub fn synchronize(&self) -> Result<()> {
        self.device().driver.wait_all(&self.0.lanes.iter().map(Timeline::last).collect::<Vec<_>>())
    }

    pub(crate) fn lanes(&self) -> &[Arc<Timeline>] {
        &self.0.lanes
    }

    pub(crate) fn ensure_same_device(&self, buffer: &Buffer) -> Result<()> {
        if Arc::ptr_eq(buffer.device(), self.device()) {
            return Ok(());
        }
        let (theirs, ours) = (&buffer.device().info().name, &self.device().info().name);
        Err(Error::Invalid(format!("the tensor is on another device ({theirs}) than the one in use ({ours})")))
    }

    /// Notes a submitted copy, and waits for an old one if too many are unfinished.
    pub(crate) fn pace(&self, copy: &Point) -> Result<()> {
        let mut copies = self.0.copies.lock();
        copies.push_back(copy.clone());
        let oldest = if copies.len() > MAX_COPIES_IN_FLIGHT { copies.pop_front() } else { None };
        drop(copies);
        self.device().driver.wait_all(oldest.as_slice())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Stream({:?}, {:?})", self.device(), self.options())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.lanes.iter().for_each(|lane| lane.release());
    }
}
