//! Lets the device start on a first run while the host still records its commands.

use super::Recording;
use super::bind::Bound;
use super::frame::{Frame, REST, SLICE, copies_of};
use super::slices::Piece;
use crate::vulkan::Point;
use crate::{Result, Stream};

/// Fewer are recorded in about the time that one more submission takes.
const FEWEST_STEPS: usize = 48;
/// The head is one in this many steps. The device should be busy with it until the rest is recorded.
const HEAD_DIVISOR: usize = 4;

impl Recording {
    /// Custom steps are recorded once for a run, and a profile's steps must not wait for the host.
    pub(super) fn gains_by_head_start(&self, frame: &Frame) -> bool {
        let is_plain = self.batches.len() == 1 && !self.has_custom_steps && frame.timestamps.is_none();
        is_plain && !frame.is_recorded && self.steps.len() >= FEWEST_STEPS
    }

    /// Adds each submission to `submitted`, which the caller must wait for even after a failure.
    pub(super) fn submit_with_head_start(
        &self,
        stream: &Stream,
        frame: &mut Frame,
        bound: &Bound,
        submitted: &mut Vec<Point>,
    ) -> Result<()> {
        let pieces: Vec<_> = self.steps.iter().enumerate().map(|(index, step)| Piece::whole(index, step)).collect();
        let (head, rest) = pieces.split_at(pieces.len() / HEAD_DIVISOR);
        let (slots, [copies_in, copies_out]) = (self.audited_addresses(bound), copies_of(bound));
        let mut submit = |frame: &Frame, waits: &[Point], indices: [Option<usize>; 2]| {
            let end = self.device.driver.submit(&stream.lanes()[0], waits, &frame.commands(&indices), &slots);
            end.inspect(|end| submitted.push(end.clone()))
        };
        frame.record_slice(SLICE, self, bound, head)?;
        // Held until the second submission, so that no other thread's write can land between the two.
        let _ordering = self.device.ordering.lock();
        let waits = bound.waits();
        submit(frame, &waits, [copies_in, Some(SLICE)])?;
        frame.record_slice(REST, self, bound, rest)?;
        let end = submit(frame, &waits, [Some(REST), copies_out])?;
        bound.note_use(&end);
        Ok(())
    }
}
