//! Vector clocks over streams.

use crate::MAX_STREAMS;

/// A set of steps that holds, of each stream, those at positions below a bound.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock([u32; MAX_STREAMS]);

impl Clock {
    pub const EVERYTHING: Self = Self([u32::MAX; MAX_STREAMS]);

    /// Adds the step at `position`, and so all earlier steps of its stream.
    pub fn include(&mut self, stream: usize, position: usize) {
        self.0[stream] = self.0[stream].max(position as u32 + 1);
    }

    pub fn latest(&self, stream: usize) -> Option<usize> {
        (self.0[stream] as usize).checked_sub(1)
    }

    pub fn unite(&mut self, other: &Self) {
        self.0 = std::array::from_fn(|stream| self.0[stream].max(other.0[stream]));
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0 = std::array::from_fn(|stream| self.0[stream].min(other.0[stream]));
    }

    pub fn is_within(&self, other: &Self) -> bool {
        (0..MAX_STREAMS).fold(true, |within, stream| within & (self.0[stream] <= other.0[stream]))
    }
}
