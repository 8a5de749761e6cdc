//! What a model keeps on the device between steps: a list with an entry for each tensor of each layer.
//!
//! A step reads each entry's past and writes its present. Until [`State::commit`] the state still stands for the tokens
//! before that step, so a step that fails can be tried again.

mod cache;
mod layout;

use vonnx_engine::{Context, DeviceTensor, Error, Place, Result};
use vonnx_ir::DType;

pub use cache::Resizer;
use cache::{capacity_for, rows};
pub use layout::{Axis, Kind, Layout};

pub struct State {
    entries: Vec<Entry>,
    /// How many tokens of each sequence it stands for. They differ only if every entry is an in-place cache.
    lengths: Vec<usize>,
    phase: usize,
}

struct Entry {
    layout: Layout,
    tensor: DeviceTensor,
    /// Where a recurrent entry's present goes. The two tensors then change places.
    spare: Option<DeviceTensor>,
}

impl State {
    pub const PHASES: usize = 2;

    pub fn new(layouts: &[Layout], batch: usize, context: &Context) -> Result<State> {
        let entry = |layout: &Layout| {
            let new = || allocate(layout.dtype, layout.shape(batch, 0), context);
            let spare = (layout.kind == Kind::Recurrent).then(new).transpose()?;
            Ok(Entry { layout: layout.clone(), tensor: new()?, spare })
        };
        Ok(State { entries: layouts.iter().map(entry).collect::<Result<_>>()?, lengths: vec![0; batch], phase: 0 })
    }

    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// Steps of one phase use the same buffers, as long as the caches do not grow.
    pub fn phase(&self) -> usize {
        self.phase
    }

    /// Forgets the tokens after the first `length`, and any more that an entry cannot go back to. A batch forgets all.
    pub fn rewind(&mut self, length: usize) {
        if self.lengths.len() > 1 {
            self.lengths.fill(0);
        } else if length < self.lengths[0] {
            self.lengths[0] =
                self.entries.iter().map(|entry| entry.layout.kind.rewound(length)).fold(length, usize::min);
        }
    }

    /// The capacity that in-place caches need for `tokens`, in a context of `most`.
    pub fn capacity_for(&self, tokens: usize, most: usize) -> usize {
        // Capacities differ only after a failure.
        match self.in_place_capacities().min() {
            Some(enough) if enough >= tokens => enough,
            _ => capacity_for(tokens).min(most).max(tokens),
        }
    }

    pub fn has_capacity(&self, capacity: usize) -> bool {
        self.in_place_capacities().all(|rows| rows == capacity)
    }

    fn in_place_capacities(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().filter(|entry| entry.layout.kind == Kind::InPlaceCache).map(|entry| rows(&entry.tensor))
    }

    /// Makes each entry a past that a step can read. One tensor moves at a time, so the caches are never held twice.
    pub fn prepare(&mut self, capacity: usize, resizer: &Resizer, context: &Context) -> Result<()> {
        let held = self.lengths.iter().copied().max().unwrap_or(0);
        for Entry { layout, tensor, .. } in &mut self.entries {
            match layout.kind {
                Kind::InPlaceCache => resizer.resize(tensor, capacity, held)?,
                Kind::CopiedCache => resizer.resize(tensor, held, held)?,
                Kind::Recurrent if held > 0 => {}
                Kind::Recurrent => context.stream.upload_with(tensor.buffer(), 1, |_, bytes| bytes.fill(0))?,
            }
        }
        Ok(())
    }

    pub fn past(&self, index: usize) -> &DeviceTensor {
        &self.entries[index].tensor
    }

    /// Where a step of `width` tokens is to write an entry's present, which the model gives this shape.
    pub fn place_present(&self, index: usize, shape: &[usize], width: usize) -> Result<Place> {
        let (Entry { layout, tensor, spare }, tokens) = (&self.entries[index], self.lengths[0] + width);
        let (place, expected) = match layout.kind {
            Kind::InPlaceCache => return Ok(Place::Into(tensor.buffer().clone())),
            Kind::CopiedCache => (Place::Device, "a cache"),
            Kind::Recurrent => (Place::Into(spare.as_ref().expect("it has one").buffer().clone()), "a recurrent state"),
        };
        let wrong = || Error::Model(format!("the model gives {expected} of shape {shape:?} after {tokens} tokens"));
        (shape == layout.shape(self.lengths.len(), tokens)).then_some(place).ok_or_else(wrong)
    }

    /// Takes in a step that read so many tokens of each sequence. Only copied caches need their `presents`.
    pub fn commit(&mut self, counts: impl Iterator<Item = usize>, presents: Vec<DeviceTensor>) {
        self.lengths.iter_mut().zip(counts).for_each(|(length, count)| *length += count);
        for (entry, present) in self.entries.iter_mut().zip(presents) {
            if entry.layout.kind == Kind::CopiedCache {
                entry.tensor = present;
            }
        }
        let next = (self.phase + 1) % State::PHASES;
        for Entry { tensor, spare, .. } in &mut self.entries {
            if let Some(spare) = spare {
                std::mem::swap(tensor, spare);
                self.phase = next;
            }
        }
    }
}

fn allocate(dtype: DType, shape: Vec<usize>, context: &Context) -> Result<DeviceTensor> {
    let buffer = context.allocator.alloc(dtype.bytes_for(&shape).map_or(u64::MAX, |bytes| bytes as u64))?;
    DeviceTensor::new(dtype, shape, buffer)
}
