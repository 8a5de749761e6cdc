//! The command buffers and the argument table that one run at a time uses.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ash::vk::PipelineStageFlags as PipelineStages;

use super::Recording;
use super::bind::Bound;
use super::constants::Places;
use super::recorder::{Recorder, work_stages};
use super::slices::Piece;
use super::streaming::Streamed;
use crate::memory::{Lease, Source};
use crate::vulkan::{CommandBuffer, Commands, Placement, Timestamps, Transfer};
use crate::{Result, Stream};

/// The indices of a frame's command buffers. Only those of the copies name a run's buffers.
const COPIES_IN: usize = 0;
const COPIES_OUT: usize = 1;
pub const SLICE: usize = 2;
/// The rest of a run whose first steps were submitted in `SLICE`, while those are still pending.
pub const REST: usize = 3;
pub const FIRST_BATCH: usize = 4;

/// The command buffers that a run needs before its steps and after them.
pub fn copies_of(bound: &Bound) -> [Option<usize>; 2] {
    [(&bound.copies_in, COPIES_IN), (&bound.copies_out, COPIES_OUT)]
        .map(|(copies, index)| (!copies.is_empty()).then_some(index))
}

pub struct Frame {
    commands: Commands,
    pub timestamps: Option<Timestamps>,
    table: Lease,
    /// The addresses of the bindings and the error flag that the table holds.
    addresses: Vec<u64>,
    /// The places of the constants that the table holds.
    constants: Arc<Places>,
    /// The copies of weights that the table points at, and that the steps make.
    streamed: Vec<Streamed>,
    /// What the command buffers `COPIES_IN` and `COPIES_OUT` hold.
    copies: [Vec<Transfer>; 2],
    pub is_recorded: bool,
}

impl Frame {
    pub fn new(recording: &Recording, profile: bool) -> Result<Frame> {
        let device = &recording.device;
        let lease = |placement| device.memory.lease(Source::Pool(placement), recording.table.len());
        // Other programs may have filled the window, and weights the rest.
        let table =
            lease(Placement::Window).or_else(|_| lease(Placement::Device)).or_else(|_| lease(Placement::Host))?;
        let mut commands = Commands::new(&device.driver, FIRST_BATCH + recording.batches.len())?;
        commands.point_at(&table.span, recording.table.range)?;
        let timestamps = profile.then(|| Timestamps::new(&device.driver, recording.steps.len())).transpose()?;
        let (addresses, constants, streamed, copies) = Default::default();
        Ok(Frame { commands, timestamps, table, addresses, constants, streamed, copies, is_recorded: false })
    }

    /// Brings the table and the copies up to date. In a steady run nothing has changed.
    pub fn prepare(&mut self, recording: &Recording, stream: &Stream, bound: &mut Bound) -> Result<()> {
        if self.streamed != bound.streamed {
            (self.streamed, self.addresses, self.is_recorded) = (bound.streamed.clone(), Vec::new(), false);
        }
        self.update_table(recording, stream, bound)?;
        self.record_copies(COPIES_IN, &bound.copies_in, work_stages(recording))?;
        self.record_copies(COPIES_OUT, &bound.copies_out, PipelineStages::HOST)
    }

    /// Records every step, unless an earlier run has.
    pub fn record_batches(&mut self, recording: &Recording, bound: &Bound) -> Result<()> {
        if self.is_recorded && !recording.has_custom_steps {
            return Ok(());
        }
        let recorder = Recorder::new(recording, bound, self.table.span, self.timestamps.as_ref());
        for (index, batch) in recording.batches.iter().enumerate() {
            self.commands.record(FIRST_BATCH + index, |encoder| recorder.batch(encoder, batch))?;
        }
        self.is_recorded = true;
        recording.device.driver.counters.recordings.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Replaces the command buffer `SLICE` or `REST`.
    pub fn record_slice(&mut self, index: usize, recording: &Recording, bound: &Bound, pieces: &[Piece]) -> Result<()> {
        let recorder = Recorder::new(recording, bound, self.table.span, self.timestamps.as_ref());
        self.commands.record(index, |encoder| recorder.slice(encoder, pieces))
    }

    /// For a submission.
    pub fn commands(&self, indices: &[Option<usize>]) -> Vec<&CommandBuffer> {
        indices.iter().flatten().map(|&index| &self.commands[index]).collect()
    }

    fn update_table(&mut self, recording: &Recording, stream: &Stream, bound: &mut Bound) -> Result<()> {
        let addresses = || bound.spans.iter().chain([&bound.error_flag]).map(|span| span.address);
        if addresses().eq(self.addresses.iter().copied()) && Arc::ptr_eq(&self.constants, &bound.constants) {
            return Ok(());
        }
        (self.addresses, self.constants) = (addresses().collect(), bound.constants.clone());
        let bytes =
            recording.table.resolve(&self.addresses, &self.streamed, bound.error_flag.address, self.table.span.address);
        let table = self.table.span.slice(0, bytes.len() as u64);
        if table.host.is_none() || stream.options().force_staging {
            return bound.upload_staged(stream, &bytes, table);
        }
        // SAFETY: the frame holds the memory, and its last run is done.
        unsafe { recording.device.write_mapped(&table, &bytes) }
    }

    fn record_copies(&mut self, index: usize, copies: &[Transfer], before: PipelineStages) -> Result<()> {
        if copies.is_empty() || self.copies[index] == copies {
            return Ok(());
        }
        self.copies[index] = copies.to_vec();
        self.commands.record(index, |encoder| {
            copies.iter().for_each(|copy| encoder.copy(copy));
            encoder.barrier(PipelineStages::TRANSFER, before);
            Ok(())
        })
    }
}
