//! Writes steps to command buffers.

use ash::vk::PipelineStageFlags as PipelineStages;

use super::batches::Batch;
use super::bind::Bound;
use super::slices::Piece;
use super::{CustomContext, Recording};
use crate::vulkan::{Encoder, Span, Timestamps};
use crate::{ERROR_SLOT, RawBuffer, Region, Result};

/// The stages that steps run in. A custom step may use any.
pub fn work_stages(recording: &Recording) -> PipelineStages {
    if recording.has_custom_steps { PipelineStages::ALL_COMMANDS } else { PipelineStages::COMPUTE_SHADER }
}

pub struct Recorder<'a> {
    recording: &'a Recording,
    bound: &'a Bound,
    work: PipelineStages,
    table: Span,
    /// An interval for each step.
    timestamps: Option<&'a Timestamps>,
}

impl<'a> Recorder<'a> {
    pub fn new(recording: &'a Recording, bound: &'a Bound, table: Span, timestamps: Option<&'a Timestamps>) -> Self {
        Recorder { recording, bound, work: work_stages(recording), table, timestamps }
    }

    pub fn batch(&self, encoder: &mut Encoder, batch: &Batch) -> Result<()> {
        self.reset_timestamps(encoder, &batch.steps);
        for &index in &batch.steps {
            let step = &self.recording.steps[index];
            self.timed_piece(encoder, &Piece::whole(index, step), step.barrier_before)?;
        }
        if batch.ends_lane {
            encoder.barrier(self.work, PipelineStages::TRANSFER | PipelineStages::HOST);
        }
        Ok(())
    }

    /// A slice has the steps of all lanes, so barriers stand in for their waits.
    pub fn slice(&self, encoder: &mut Encoder, pieces: &[Piece]) -> Result<()> {
        let started = pieces.iter().filter(|piece| piece.starts_step());
        self.reset_timestamps(encoder, &started.map(|piece| piece.step).collect::<Vec<_>>());
        for piece in pieces {
            let step = &self.recording.steps[piece.step];
            self.timed_piece(encoder, piece, step.barrier_before || !step.waits_for.is_empty())?;
        }
        encoder.barrier(self.work, self.work | PipelineStages::TRANSFER | PipelineStages::HOST);
        Ok(())
    }

    fn reset_timestamps(&self, encoder: &mut Encoder, steps: &[usize]) {
        let Some(timestamps) = self.timestamps else { return };
        for run in steps.chunk_by(|&earlier, &later| earlier + 1 == later) {
            encoder.reset_timestamps(timestamps, run[0]..run[0] + run.len());
        }
    }

    fn timed_piece(&self, encoder: &mut Encoder, piece: &Piece, barrier_before: bool) -> Result<()> {
        if barrier_before || self.timestamps.is_some() {
            encoder.barrier(self.work, self.work);
        }
        if let Some(timestamps) = self.timestamps.filter(|_| piece.starts_step()) {
            encoder.timestamp(timestamps, piece.step, false);
        }
        if piece.starts_step() {
            self.stream_weights(encoder, piece.step);
        }
        self.piece(encoder, piece)?;
        if let Some(timestamps) = self.timestamps.filter(|_| piece.ends_step()) {
            encoder.timestamp(timestamps, piece.step, true);
        }
        Ok(())
    }

    /// The lane's earlier steps may still be reading the copies that these replace.
    fn stream_weights(&self, encoder: &mut Encoder, step: usize) {
        let [start, end] = [step, step + 1].map(|step| self.bound.streamed.partition_point(|each| each.step < step));
        if start < end {
            encoder.barrier(self.work, PipelineStages::TRANSFER);
            self.bound.streamed[start..end].iter().for_each(|each| encoder.copy(&each.copy));
            encoder.barrier(PipelineStages::TRANSFER, self.work);
        }
    }

    fn piece(&self, encoder: &mut Encoder, piece: &Piece) -> Result<()> {
        let (index, step) = (piece.step, &self.recording.steps[piece.step]);
        let most_rows = self.recording.device.capabilities().max_workgroups[1];
        let dispatches = step.dispatches.iter().zip(self.recording.table.offsets(index, step));
        for (dispatch, offset) in dispatches.take(piece.dispatches.end).skip(piece.dispatches.start) {
            let (base, grid) = piece.of_grid(dispatch.grid, most_rows);
            if !grid.contains(&0) {
                encoder.dispatch(dispatch.pipeline.raw, offset, base, grid);
            }
        }
        if let Some(warming) = self.recording.warming.as_ref().filter(|_| piece.ends_step()) {
            warming.record(encoder, index);
        }
        if let Some(custom) = step.custom.as_ref().filter(|_| piece.starts_step()) {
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
        let constants = &self.bound.constants.spans;
        let span = match constants.get(region.slot as usize) {
            Some(constant) => *constant,
            None if region.slot == ERROR_SLOT => return RawBuffer::of(self.bound.error_flag),
            None => self.bound.spans[region.slot as usize - constants.len()],
        };
        // Only an empty region can start past the end.
        RawBuffer::of(span.slice(region.offset.min(span.len), region.len))
    }
}
