//! What a model keeps on the device between steps: a list with an entry for each tensor of each layer.
//!
//! A step reads each entry's past and writes its present. Until [`State::commit`] the state still stands for the tokens
//! before that step, so a step that fails can be tried again.

mod cache;
mod checkpoint;
mod layout;
mod window;

use vonnx_engine::{Context, DeviceTensor, Error, Place, Result};
use vonnx_gpu::Buffer;
use vonnx_ir::DType;

pub use cache::Resizer;
use cache::{capacity_for, rows};
use checkpoint::Checkpoint;
pub use layout::{Axis, Kind, Layout};
use window::{Span, Windows};

/// How far before a prompt's end a rewind is expected. Chat templates rewrite the last few tokens in the next turn.
const MARGIN: usize = 16;

pub struct State {
    entries: Vec<Entry>,
    /// How many tokens of each sequence it stands for. They differ only if every entry is an in-place cache.
    lengths: Vec<usize>,
    phase: usize,
    /// If it has such entries.
    windows: Option<Windows>,
    checkpoint: Option<Checkpoint>,
    /// Every recurrent entry's past before the first token. It is as large as the largest.
    zeros: Buffer,
    /// A rewind to this many tokens or more is to stay cheap.
    mark: usize,
}

/// In tokens.
struct Extent {
    /// What the state holds of its shortest and its longest sequence.
    least: usize,
    held: usize,
    /// Of the next step.
    width: usize,
    /// Of the longest sequence, once it has been read.
    longest: usize,
}

/// What the caches need for a step.
pub struct Room {
    extent: Extent,
    capacity: usize,
    windows: Option<Span>,
    /// Whether any in-place cache gets a new buffer.
    pub moves: bool,
}

struct Entry {
    layout: Layout,
    tensor: DeviceTensor,
    /// The position of a window cache's first row.
    first: usize,
    /// Where a recurrent entry's present goes. The two tensors then change places.
    spare: Option<DeviceTensor>,
}

impl State {
    pub const PHASES: usize = 2;

    pub fn new(layouts: &[Layout], batch: usize, context: &Context) -> Result<State> {
        let entry = |layout: &Layout| {
            let new = || allocate(layout.dtype, layout.shape(batch, 0), context);
            let spare = (layout.kind == Kind::Recurrent).then(new).transpose()?;
            Ok(Entry { layout: layout.clone(), tensor: new()?, first: 0, spare })
        };
        let entries: Vec<Entry> = layouts.iter().map(entry).collect::<Result<_>>()?;
        let largest = entries.iter().map(|entry| entry.tensor.buffer().len()).max().unwrap_or(0);
        let zeros = context.allocator.alloc(largest)?;
        context.stream.upload_with(&zeros, 1, |_, bytes| bytes.fill(0))?;
        Ok(State {
            zeros,
            entries,
            lengths: vec![0; batch],
            phase: 0,
            windows: layouts.iter().filter_map(|layout| layout.kind.window()).max().map(Windows::new),
            checkpoint: layouts.iter().any(|layout| layout.kind == Kind::Recurrent).then(Checkpoint::default),
            mark: 0,
        })
    }

    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }

    /// Steps of one phase use the same buffers, as long as the caches do not grow.
    pub fn phase(&self) -> usize {
        self.phase
    }

    /// How many tokens the caches of sliding windows have forgotten.
    pub fn forgotten(&self) -> usize {
        self.windows.as_ref().map_or(0, Windows::first)
    }

    /// Notes that a prompt is about to make a lone sequence this long.
    pub fn expect_prompt(&mut self, length: usize) {
        if let [held] = self.lengths[..] {
            self.mark = held.max(length.saturating_sub(MARGIN));
        }
    }

    /// Forgets the tokens after the first `length`, and any more that an entry cannot go back to. A batch forgets all.
    pub fn rewind(&mut self, length: usize) {
        let mut length = match self.lengths[..] {
            [held] if held <= length => return,
            [_] => length,
            _ => 0,
        };
        let reach = |length: usize| {
            let length = self.checkpoint.as_ref().map_or(length, |checkpoint| checkpoint.reach(length));
            self.windows.as_ref().map_or(length, |windows| windows.reach(length))
        };
        while reach(length) < length {
            length = reach(length);
        }
        self.windows.iter_mut().for_each(|windows| windows.rewind(length));
        self.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.rewind(length));
        self.lengths.fill(length);
    }

    /// For a step of `width` tokens, on the way to `longest` in a context of `most`.
    pub fn room_for(&self, width: usize, longest: usize, most: usize) -> Room {
        let (least, held) =
            self.lengths.iter().fold((usize::MAX, 0), |(low, high), &each| (each.min(low), each.max(high)));
        let (extent, tokens) = (Extent { least, held, width, longest }, longest.max(held + width));
        let whole = self.entries.iter().filter(|entry| entry.layout.kind == Kind::InPlaceCache);
        let mut capacities = whole.map(|entry| rows(&entry.tensor));
        // Capacities differ only after a failure.
        let capacity = match capacities.clone().min() {
            Some(enough) if enough >= tokens => enough,
            _ => capacity_for(tokens).min(most).max(tokens),
        };
        let windows = self.windows.as_ref().and_then(|windows| windows.move_for(&self.entries, &extent));
        Room { extent, capacity, windows, moves: windows.is_some() || capacities.any(|rows| rows != capacity) }
    }

    /// Makes each entry a past that a step can read. One tensor moves at a time, so the caches are never held twice.
    pub fn prepare(&mut self, room: Room, resizer: &Resizer, context: &Context) -> Result<()> {
        let Extent { held, width, .. } = room.extent;
        if let (Some(windows), Some(span)) = (&mut self.windows, room.windows) {
            windows.move_to(span, &mut self.entries, [self.mark, held], resizer, context)?;
        }
        for Entry { layout, tensor, .. } in &mut self.entries {
            match layout.kind {
                Kind::InPlaceCache => resizer.resize(tensor, room.capacity, held)?,
                Kind::CopiedCache => resizer.resize(tensor, held, held)?,
                Kind::WindowCache(_) | Kind::Recurrent => {}
            }
        }
        let passes_mark = (held..held + width).contains(&self.mark);
        self.checkpoint
            .iter_mut()
            .try_for_each(|checkpoint| checkpoint.prepare(&self.entries, held, passes_mark, context))
    }

    /// Whether the next step reads zeros in place of its recurrent entries, and so is like no other.
    pub fn is_fresh(&self) -> bool {
        self.checkpoint.is_some() && self.lengths[0] == 0
    }

    pub fn past(&self, index: usize) -> Result<DeviceTensor> {
        let Entry { layout, tensor, .. } = &self.entries[index];
        match layout.kind {
            Kind::Recurrent if self.is_fresh() => {
                DeviceTensor::new(layout.dtype, tensor.shape().to_vec(), self.zeros.clone())
            }
            _ => Ok(tensor.clone()),
        }
    }

    /// Where a step of `width` tokens is to write an entry's present, which the model gives this shape.
    pub fn place_present(&self, index: usize, shape: &[usize], width: usize) -> Result<Place> {
        let (Entry { layout, tensor, spare, .. }, tokens) = (&self.entries[index], self.lengths[0] + width);
        let (place, expected) = match layout.kind {
            Kind::InPlaceCache | Kind::WindowCache(_) => return Ok(Place::Into(tensor.buffer().clone())),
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
