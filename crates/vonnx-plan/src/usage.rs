//! How the steps use scratch memory, in the order in which they were given.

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

/// Only scratch buffers that are not empty count.
pub struct Usage {
    /// By buffer.
    pub uses: Vec<Uses>,
    /// The buffers that each step touches, each once.
    pub touched: Lists,
}

impl Usage {
    /// The steps' reads and writes must be known to exist.
    pub fn of(buffers: &[Buffer], steps: &[Step]) -> Result<Self, PlanError> {
        let mut usage = Self { uses: vec![Uses::default(); buffers.len()], touched: Lists::with_capacity(steps.len()) };
        let mut room = MAX_TOTAL_BYTES;
        for (index, step) in steps.iter().enumerate() {
            for &buffer in step.reads.iter().chain(&step.writes) {
                let (Buffer { size, home }, uses) = (buffers[buffer], &mut usage.uses[buffer]);
                if home != Home::Scratch || size == 0 || (uses.count > 0 && uses.last == index) {
                    continue;
                }
                if uses.count == 0 {
                    uses.bytes = size.checked_next_multiple_of(ALIGNMENT).ok_or(PlanError::TooLarge)?;
                    room = room.checked_sub(uses.bytes).ok_or(PlanError::TooLarge)?;
                    uses.first = index;
                }
                uses.count += 1;
                uses.last = index;
                usage.touched.push(buffer);
            }
            usage.touched.end_list();
        }
        Ok(usage)
    }

    /// The bytes live at each step, were they run one by one as given.
    pub fn serial_profile(&self) -> Vec<u64> {
        let mut live = 0;
        let at_step = |step: usize| {
            let touched = || self.touched[step].iter().map(|&buffer| &self.uses[buffer]);
            live += touched().filter(|uses| uses.first == step).map(|uses| uses.bytes).sum::<u64>();
            let during = live;
            live -= touched().filter(|uses| uses.last == step).map(|uses| uses.bytes).sum::<u64>();
            during
        };
        (0..self.touched.len()).map(at_step).collect()
    }
}
