//! How the steps use scratch memory, in the order in which they were given.

use crate::homes::Span;
use crate::lists::Lists;
use crate::{ALIGNMENT, Buffer, Home, PlanError, Step};

/// Leaves room to add percentages to any sum of sizes.
const MAX_TOTAL_BYTES: u64 = 1 << 62;

#[derive(Clone, Copy, Default)]
pub struct Uses {
    /// Padded to the alignment.
    pub bytes: u64,
    /// How many steps use the buffer.
    pub count: usize,
    pub first: usize,
    pub last: usize,
}

/// Here, a buffer is always a scratch root.
pub struct Usage {
    /// By buffer.
    pub uses: Vec<Uses>,
    /// The buffers that each step touches, each once.
    pub touched: Lists,
    /// For each step, the input and output that could be one.
    pub in_place: Vec<Option<(usize, usize)>>,
}

impl Usage {
    /// The steps' reads and writes must be known to exist.
    pub fn of(buffers: &[Buffer], spans: &[Span], steps: &[Step]) -> Result<Self, PlanError> {
        let mut usage = Self {
            uses: vec![Uses::default(); buffers.len()],
            touched: Lists::with_capacity(steps.len()),
            in_place: Vec::with_capacity(steps.len()),
        };
        let mut room = MAX_TOTAL_BYTES;
        for (index, step) in steps.iter().enumerate() {
            for span in step.reads.iter().chain(&step.writes).map(|&buffer| spans[buffer]) {
                let uses = &mut usage.uses[span.root];
                if buffers[span.root].home != Home::Scratch || span.is_empty() || (uses.count > 0 && uses.last == index)
                {
                    continue;
                }
                if uses.count == 0 {
                    uses.bytes =
                        buffers[span.root].size.checked_next_multiple_of(ALIGNMENT).ok_or(PlanError::TooLarge)?;
                    room = room.checked_sub(uses.bytes).ok_or(PlanError::TooLarge)?;
                    uses.first = index;
                }
                uses.count += 1;
                uses.last = index;
                usage.touched.push(span.root);
            }
            usage.touched.end_list();
        }
        for (index, step) in steps.iter().enumerate() {
            if step
                .in_place
                .is_some_and(|(input, output)| !step.reads.contains(&input) || !step.writes.contains(&output))
            {
                return Err(PlanError::InvalidInPlace { step: index });
            }
            let possible = step.in_place.filter(|&offer| usage.allows(index, step, offer, buffers, spans));
            usage.in_place.push(possible.map(|(input, output)| (spans[input].root, spans[output].root)));
        }
        Ok(usage)
    }

    fn allows(&self, index: usize, step: &Step, offer: (usize, usize), buffers: &[Buffer], spans: &[Span]) -> bool {
        let (input, output) = offer;
        let (from, to) = (spans[input].root, spans[output].root);
        let size = buffers[input].size;
        // Through another view, the step might read an element that it has already overwritten.
        let is_apart = |buffer: usize| spans[buffer].root != from && spans[buffer].root != to;
        from != to
            && size > 0
            && [from, to].iter().all(|&root| buffers[root] == Buffer { size, home: Home::Scratch })
            && buffers[output].size == size
            && self.uses[from].last == index
            && self.uses[to].first == index
            && step.reads.iter().all(|&buffer| buffer == input || is_apart(buffer))
            && step.writes.iter().all(|&buffer| buffer == output || is_apart(buffer))
    }

    /// The bytes live at each step, were they run one by one as given.
    pub fn serial_profile(&self) -> Vec<u64> {
        let mut live = 0;
        let at_step = |(step, in_place): (usize, &Option<(usize, usize)>)| {
            let touched = || self.touched[step].iter().map(|&buffer| &self.uses[buffer]);
            live += touched().filter(|uses| uses.first == step).map(|uses| uses.bytes).sum::<u64>();
            let during = live - in_place.map_or(0, |(input, _)| self.uses[input].bytes);
            live -= touched().filter(|uses| uses.last == step).map(|uses| uses.bytes).sum::<u64>();
            during
        };
        self.in_place.iter().enumerate().map(at_step).collect()
    }
}
