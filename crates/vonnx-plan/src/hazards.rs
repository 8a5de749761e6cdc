//! Finds which steps must follow which: read after write, write after read and write after write, byte for byte.

use std::ops::Range;

use crate::homes::Span;
use crate::lists::Lists;
use crate::{Buffer, Home, PlanError, Step};

/// A run of bytes that no view begins or ends within.
#[derive(Clone, Copy, Default)]
struct Piece {
    writer: Option<usize>,
    /// The head of the list of reads since that write.
    last_read: Option<usize>,
}

struct Read {
    step: usize,
    previous: Option<usize>,
}

/// The steps that each step must directly follow.
pub fn predecessors(buffers: &[Buffer], spans: &[Span], steps: &[Step]) -> Result<Lists, PlanError> {
    let (pieces_of, piece_count) = cut_into_pieces(buffers, spans);
    let mut pieces = vec![Piece::default(); piece_count];
    let mut reads: Vec<Read> = Vec::with_capacity(2 * steps.len());
    let mut predecessors = Lists::with_capacity(steps.len());
    let mut last_follower = vec![usize::MAX; steps.len()];

    for (step, work) in steps.iter().enumerate() {
        let home = |buffer: usize| {
            spans.get(buffer).map(|span| buffers[span.root].home).ok_or(PlanError::UnknownBuffer { step, buffer })
        };
        let mut follow = |earlier: usize| {
            if earlier != step && std::mem::replace(&mut last_follower[earlier], step) != step {
                predecessors.push(earlier);
            }
        };
        for &buffer in &work.reads {
            let home = home(buffer)?;
            if matches!(home, Home::Weight | Home::Input) {
                continue;
            }
            for piece in &mut pieces[pieces_of[buffer].clone()] {
                match piece.writer {
                    Some(writer) => follow(writer),
                    None if home == Home::State => {}
                    None => return Err(PlanError::ReadOfUnwritten { step, buffer }),
                }
                reads.push(Read { step, previous: piece.last_read.replace(reads.len()) });
            }
        }
        for &buffer in &work.writes {
            if matches!(home(buffer)?, Home::Weight | Home::Input) {
                return Err(PlanError::WriteToReadOnly { step, buffer });
            }
            for piece in &mut pieces[pieces_of[buffer].clone()] {
                piece.writer.replace(step).into_iter().for_each(&mut follow);
                while let Some(read) = piece.last_read {
                    follow(reads[read].step);
                    piece.last_read = reads[read].previous;
                }
            }
        }
        predecessors.end_list();
    }
    Ok(predecessors)
}

/// The pieces of each buffer, and how many there are. Each root has one, and one more for each cut in it.
fn cut_into_pieces(buffers: &[Buffer], spans: &[Span]) -> (Vec<Range<usize>>, usize) {
    let mut cuts = Vec::new();
    for span in spans.iter().filter(|span| !span.is_empty()) {
        let inner = [span.start, span.end].into_iter().filter(|&at| at != 0 && at != buffers[span.root].size);
        cuts.extend(inner.map(|at| (span.root, at)));
    }
    cuts.sort_unstable();
    cuts.dedup();
    let piece_at = |root: usize, byte: u64| root + cuts.partition_point(|&cut| cut <= (root, byte));
    let pieces = |span: &Span| match span.is_empty() {
        true => 0..0,
        false => piece_at(span.root, span.start)..piece_at(span.root, span.end - 1) + 1,
    };
    (spans.iter().map(pieces).collect(), buffers.len() + cuts.len())
}
