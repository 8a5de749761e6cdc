//! Finds which steps must follow which: read after write, write after read and write after write.

use crate::lists::Lists;
use crate::{Buffer, Home, PlanError, Step};

/// The uses of a buffer that a later one may have to follow.
#[derive(Clone, Copy, Default)]
struct History {
    writer: Option<usize>,
    /// The head of the list of reads since that write.
    last_read: Option<usize>,
}

struct Read {
    step: usize,
    previous: Option<usize>,
}

/// The steps that each step must directly follow.
pub fn predecessors(buffers: &[Buffer], steps: &[Step]) -> Result<Lists, PlanError> {
    let mut histories = vec![History::default(); buffers.len()];
    let mut reads: Vec<Read> = Vec::with_capacity(2 * steps.len());
    let mut predecessors = Lists::with_capacity(steps.len());
    let mut last_follower = vec![usize::MAX; steps.len()];

    for (step, work) in steps.iter().enumerate() {
        let find = |buffer: usize| buffers.get(buffer).copied().ok_or(PlanError::UnknownBuffer { step, buffer });
        let mut follow = |earlier: usize| {
            if earlier != step && std::mem::replace(&mut last_follower[earlier], step) != step {
                predecessors.push(earlier);
            }
        };
        for &buffer in &work.reads {
            let Buffer { size, home } = find(buffer)?;
            if size == 0 || matches!(home, Home::Weight | Home::Input) {
                continue;
            }
            let history = &mut histories[buffer];
            match history.writer {
                Some(writer) => follow(writer),
                None if home == Home::State => {}
                None => return Err(PlanError::ReadOfUnwritten { step, buffer }),
            }
            reads.push(Read { step, previous: history.last_read.replace(reads.len()) });
        }
        for &buffer in &work.writes {
            let Buffer { size, home } = find(buffer)?;
            if matches!(home, Home::Weight | Home::Input) {
                return Err(PlanError::WriteToReadOnly { step, buffer });
            } else if size == 0 {
                continue;
            }
            let history = &mut histories[buffer];
            history.writer.replace(step).into_iter().for_each(&mut follow);
            while let Some(read) = history.last_read {
                follow(reads[read].step);
                history.last_read = reads[read].previous;
            }
        }
        predecessors.end_list();
    }
    Ok(predecessors)
}
