//! GroupQueryAttention's `sliding_window_cache`, which holds only the latest tokens, from its first row on.
//!
//! A step runs on a copy with room for all its tokens, whose latest rows then become the present cache.

use super::heads::counting;
use super::prelude::*;
use super::quantized_cache;
use crate::builder::{AttentionOptions, Coordinate, Tokens};

/// As [`Builder::cached_attention`], given bounds that count from the start of each sequence.
pub(super) fn attention(
    b: &Builder,
    call: &Call,
    tokens: Tokens,
    options: AttentionOptions,
    window: i64,
) -> Result<[View; 3]> {
    let shape = tokens.past[0].shape().to_vec();
    let (capacity, rows) = (&shape[2], b.hint(&shape[2]));
    ensure!(b.at_most(window, capacity), "its cache has {rows} rows, which is less than its local_window_size");
    // Once the cache overflows, it drops all that the window no longer needs.
    let gap = capacity - window + 1;
    let dropped = |column: i64| {
        let excess = b.max(b.sub(b.bound(&tokens.bounds, column)?, capacity)?, 0)?;
        b.mul(b.div(b.add(excess, &gap - 1)?, &gap)?, &gap)
    };
    let (before, after) = (dropped(0)?, dropped(1)?);
    let bounds = b.sub(&tokens.bounds, b.cast(&b.squeeze(&before, &[2, 3])?, DType::I32))?;
    let room = capacity + &tokens.new[0].shape()[2];
    let options = AttentionOptions { bounds: Some(bounds.clone()), ..options };
    let [result, keys, values] =
        quantized_cache::attention(b, call, Tokens { capacity: room.clone(), bounds, ..tokens }, &room, &options)?;

    let row = Coordinate::Index(b.add(b.sub(after, before)?, counting(b, capacity, 2))?);
    let coordinates = [Coordinate::Axis(0), Coordinate::Axis(1), row, Coordinate::Axis(3)];
    Ok([result, b.take(&keys, &shape, &coordinates)?, b.take(&values, &shape, &coordinates)?])
}
