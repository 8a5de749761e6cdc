//! A copy of the recurrent state. A recurrence cannot take tokens back, so a rewind goes on from the copy.

use vonnx_engine::{Context, DeviceTensor, Result};

use super::{Entry, Kind, allocate};

#[derive(Default)]
pub(super) struct Checkpoint {
    /// How many tokens the copy stands for. With 0 there is none, as the state then is zeros.
    length: usize,
    tensors: Vec<DeviceTensor>,
    is_restoring: bool,
}

fn recurrent(entries: &[Entry]) -> impl Iterator<Item = &DeviceTensor> {
    entries.iter().filter(|entry| entry.layout.kind == Kind::Recurrent).map(|entry| &entry.tensor)
}

impl Checkpoint {
    /// The most tokens, up to `length`, that the state can go back to.
    pub fn reach(&self, length: usize) -> usize {
        if self.length <= length { self.length } else { 0 }
    }

    /// `length` is its own [reach](Self::reach).
    pub fn rewind(&mut self, length: usize) {
        (self.length, self.is_restoring) = (length, length > 0);
    }

    /// Makes the entries stand for `held` tokens, and copies them if that is `wanted`.
    pub fn prepare(&mut self, entries: &[Entry], held: usize, wanted: bool, context: &Context) -> Result<()> {
        if self.is_restoring {
            for (tensor, copy) in recurrent(entries).zip(&self.tensors) {
                context.stream.copy(copy.buffer(), tensor.buffer())?;
            }
            self.is_restoring = false;
        } else if wanted && held > self.length {
            self.save(entries, held, context)?;
        }
        Ok(())
    }

    fn save(&mut self, entries: &[Entry], held: usize, context: &Context) -> Result<()> {
        if self.tensors.is_empty() {
            let room = recurrent(entries).map(|tensor| allocate(tensor.dtype(), tensor.shape().to_vec(), context));
            self.tensors = room.collect::<Result<_>>()?;
        }
        self.length = 0;
        for (tensor, copy) in recurrent(entries).zip(&self.tensors) {
            context.stream.copy(tensor.buffer(), copy.buffer())?;
        }
        self.length = held;
        Ok(())
    }
}
