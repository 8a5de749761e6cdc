//! The command buffers and the argument table that one run at a time uses.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ash::vk::PipelineStageFlags as Stages;

use super::batches::Batch;
use super::bind::Bound;
use super::{CustomContext, Recording, Step};
use crate::memory::{Lease, Source};
use crate::vulkan::{Commands, Encoder, Placement, Span, Timestamps, Transfer};
use crate::{ERROR_SLOT, RawBuffer, Region, Result, Stream};

/// The indices of a frame's command buffers. Only those of the copies name a run's buffers.
pub const COPIES_IN: usize = 0;
pub const COPIES_OUT: usize = 1;
pub const FIRST_BATCH: usize = 2;

pub struct Frame {
    pub commands: Commands,
    pub timestamps: Option<Timestamps>,
    /// How long the last run waited for the device.
    pub last_wait: Duration,
    table: Lease,
    /// The addresses of the bindings and the error flag that the table holds.
    addresses: Vec<u64>,
    /// What the command buffers `COPIES_IN` and `COPIES_OUT` hold.
    copies: [Vec<Transfer>; 2],
    is_recorded: bool,
}

impl Frame {
    pub fn new(recording: &Recording, profile: bool) -> Result<Frame> {
        let device = &recording.device;
        let lease = |placement| device.memory.lease(Source::Pool(placement), recording.table.len());
        // Other programs may have filled the window.
        let table = lease(Placement::Window).or_else(|_| lease(Placement::Device))?;
        let mut commands = Commands::new(&device.driver, FIRST_BATCH + recording.batches.len())?;
        commands.point_at(&table.span, recording.table.range)?;
        let timestamps = profile.then(|| Timestamps::new(&device.driver, recording.steps.len())).transpose()?;
        let (last_wait, addresses, copies) = Default::default();
        Ok(Frame { commands, timestamps, last_wait, table, addresses, copies, is_recorded: false })
    }

    /// Brings the table and the commands up to date. In a steady run nothing has changed.
    pub fn prepare(&mut self, recording: &Recording, stream: &Stream, bound: &mut Bound) -> Result<()> {
        self.update_table(recording, stream, bound)?;
        // A custom step may use any stage.
        let work = if recording.has_custom_steps { Stages::ALL_COMMANDS } else { Stages::COMPUTE_SHADER };
        self.record_copies(COPIES_IN, &bound.copies_in, work)?;
        self.record_copies(COPIES_OUT, &bound.copies_out, Stages::HOST)?;
        if self.is_recorded && !recording.has_custom_steps {
            return Ok(());
        }
        let timestamps = self.timestamps.as_ref();
        let mut recorder = Recorder { recording, bound, work, table: self.table.span, timestamps, timed: 0 };
        for (index, batch) in recording.batches.iter().enumerate() {
            self.commands.record(FIRST_BATCH + index, |encoder| recorder.batch(encoder, batch))?;
        }
        self.is_recorded = true;
        recording.device.driver.counters.recordings.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn update_table(&mut self, recording: &Recording, stream: &Stream, bound: &mut Bound) -> Result<()> {
        let addresses = || bound.spans.iter().chain([&bound.error_flag]).map(|span| span.address);
        if addresses().eq(self.addresses.iter().copied()) {
            return Ok(());
        }
        self.addresses = addresses().collect();
        let bytes = recording.table.resolve(recording.constants.len(), &self.addresses, bound.error_flag.address);
        let table = self.table.span.slice(0, bytes.len() as u64);
        if table.host.is_none() || stream.options().force_staging {
            return bound.stage(stream, &bytes, table);
        }
        // SAFETY: the frame holds the memory, and its last run is done.
        unsafe { recording.device.write_mapped(&table, &bytes) };
        Ok(())
    }

    fn record_copies(&mut self, index: usize, copies: &[Transfer], before: Stages) -> Result<()> {
        if copies.is_empty() || self.copies[index] == copies {
            return Ok(());
        }
        self.copies[index] = copies.to_vec();
        self.commands.record(index, |encoder| {
            copies.iter().for_each(|copy| encoder.copy(copy));
            encoder.barrier(Stages::TRANSFER, before);
            Ok(())
        })
    }
}

struct Recorder<'a> {
    recording: &'a Recording,
    bound: &'a Bound,
    /// The stages that steps run in.
    work: Stages,
    table: Span,
    timestamps: Option<&'a Timestamps>,
    /// Steps are timed in the order of their batches.
    timed: usize,
}

impl Recorder<'_> {
    fn batch(&mut self, encoder: &mut Encoder, batch: &Batch) -> Result<()> {
        if let Some(timestamps) = self.timestamps {
            encoder.reset_timestamps(timestamps, self.timed..self.timed + batch.steps.len());
        }
        for &index in &batch.steps {
            let step = &self.recording.steps[index];
            if step.barrier_before || self.timestamps.is_some() {
                encoder.barrier(self.work, self.work);
            }
            self.timestamps.inspect(|timestamps| encoder.timestamp(timestamps, self.timed, false));
            self.step(encoder, index, step)?;
            self.timestamps.inspect(|timestamps| encoder.timestamp(timestamps, self.timed, true));
            self.timed += 1;
        }
        if batch.ends_lane {
            encoder.barrier(self.work, Stages::TRANSFER | Stages::HOST);
        }
        Ok(())
    }

    fn step(&self, encoder: &mut Encoder, index: usize, step: &Step) -> Result<()> {
        for (dispatch, offset) in step.dispatches.iter().zip(self.recording.table.offsets(index, step)) {
            if !dispatch.grid.contains(&0) {
                encoder.dispatch(dispatch.pipeline.raw, offset, dispatch.grid);
            }
        }
        if let Some(custom) = &step.custom {
            let locate = |regions: &[Region]| regions.iter().map(|region| self.locate(region)).collect::<Vec<_>>();
            custom.record(&CustomContext {
                device: &self.recording.device.driver.raw,
                command_buffer: encoder.lend(),
                reads: &locate(&step.reads),
                writes: &locate(&step.writes),
            })?;
        }
        let kernel = step.dispatches.first().map_or("custom", |dispatch| dispatch.pipeline.name());
        encoder.declare(|| format!("step {index} ({kernel})"), &step.reads, &step.writes, &self.table);
        Ok(())
    }

    fn locate(&self, region: &Region) -> RawBuffer {
        let constants = &self.recording.constants;
        let span = match constants.get(region.slot as usize) {
            Some(constant) => constant.span,
            None if region.slot == ERROR_SLOT => return RawBuffer::of(self.bound.error_flag),
            None => self.bound.spans[region.slot as usize - constants.len()],
        };
        // Only an empty region can start past the end.
        RawBuffer::of(span.slice(region.offset.min(span.len), region.len))
    }
}
