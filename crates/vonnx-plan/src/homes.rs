//! Follows views to the buffers that own their bytes.

use crate::{Buffer, Home, PlanError};

/// A byte range of `root`, which is not a view.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub root: usize,
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }
}

pub fn resolve(buffers: &[Buffer]) -> Result<Vec<Span>, PlanError> {
    let mut spans: Vec<_> = (0..buffers.len()).map(|root| Span { root, start: 0, end: buffers[root].size }).collect();
    let mut chain = Vec::new();
    for first in 0..buffers.len() {
        let mut buffer = first;
        // A view is its own root until it is resolved.
        while let Home::View { of, offset } = buffers[buffer].home
            && spans[buffer].root == buffer
        {
            if of >= buffers.len() || chain.len() == buffers.len() {
                return Err(PlanError::Homeless { buffer });
            }
            chain.push((buffer, of, offset));
            buffer = of;
        }
        while let Some((buffer, of, offset)) = chain.pop() {
            let size = buffers[buffer].size;
            if offset.checked_add(size).is_none_or(|end| end > buffers[of].size) {
                return Err(PlanError::ViewOutOfRange { buffer, of });
            }
            let start = spans[of].start + offset;
            spans[buffer] = Span { root: spans[of].root, start, end: start + size };
        }
    }
    Ok(spans)
}
