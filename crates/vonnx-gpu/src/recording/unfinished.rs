//! Runs that return before the device is done, so that the host waits for neither them nor another API's work.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Recording;
use super::bind::Bound;
use super::frame::Frame;
use crate::Result;
use crate::vulkan::{Driver, Point};

/// Each holds scratch of its own, so a caller that gets further ahead of the device than this is made to wait.
const MOST_UNFINISHED: usize = 3;

/// The frames that the device may still be using, oldest first.
pub struct Unfinished {
    driver: Arc<Driver>,
    frames: Mutex<VecDeque<(Point, Frame)>>,
}

impl Unfinished {
    pub fn new(driver: &Arc<Driver>) -> Unfinished {
        Unfinished { driver: driver.clone(), frames: Mutex::default() }
    }

    /// The oldest frame, if its run has ended or there are too many.
    pub fn take_oldest(&self) -> Result<Option<Frame>> {
        let mut frames = self.frames.lock();
        let is_due = frames.len() >= MOST_UNFINISHED || frames.front().is_some_and(|(end, _)| self.driver.is_done(end));
        let oldest = if is_due { frames.pop_front() } else { None };
        drop(frames);
        oldest.map(|(end, frame)| self.driver.wait(&end).map(|()| frame)).transpose()
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        for (end, _) in self.frames.get_mut() {
            // A lost device no longer uses the frame either.
            let _ = self.driver.wait(end);
        }
    }
}

impl Recording {
    /// Submits a whole run, and leaves its memory to be freed when it ends. The constants are pinned.
    pub(super) fn start(&self, stream: &crate::Stream, mut frame: Frame, bound: Bound) -> Result<()> {
        frame.record_batches(self, &bound)?;
        let mut submitted = Vec::new();
        if let Err(error) = self.submit(stream, &frame, &bound, &mut submitted) {
            return self.device.driver.wait_all(&submitted).and(Err(error));
        }
        let end = submitted.pop().expect("a run has a submission");
        self.constants.note_read(&end);
        bound.release_after(&self.device, &end);
        self.unfinished.frames.lock().push_back((end, frame));
        Ok(())
    }
}
