//! MultiHeadAttention for one token, with a cache of fixed capacity that the beams of a search share.

use super::heads::*;
use super::multi_head::multi_head;
use super::prelude::*;
use crate::builder::Coordinate;

pub(super) const OPERATORS: &[Operator] = &[operator("DecoderMaskedMultiHeadAttention", 1..=11, types, attention)
    .domain(MICROSOFT)
    .limits("no packed query, key and value; a past only with past_present_share_buffer")];

const MASK: usize = 3;
const SCORE_BIAS: usize = 4;
const PAST_KEY: usize = 5;
const PAST_VALUE: usize = 6;
const PAST_LENGTH: usize = 7;
const BEAM_WIDTH: usize = 8;
const INDIRECTION: usize = 9;
const BIAS: usize = 10;

fn types(site: &Site) -> Result<Vec<DType>> {
    head_count(site, "num_heads").and(site.expect([MASK, PAST_LENGTH, BEAM_WIDTH, INDIRECTION], INTEGER))?;
    ensure!(site.has_input(1) && site.has_input(2), "vonnx does not take its query, key and value packed in one input");
    let has_output = |index: usize| site.outputs.get(index).is_some_and(Option::is_some);
    if site.has_input(PAST_KEY) || site.has_input(PAST_VALUE) {
        site.all_or_none(&[PAST_KEY, PAST_VALUE, PAST_LENGTH])?;
        ensure!(site.flag("past_present_share_buffer", false)?, "it has a past, but no past_present_share_buffer");
    } else {
        ensure!(!has_output(1) && !has_output(2), "it has a present state, but no past one");
    }
    ensure!(!has_output(3) || site.flag("output_qk", false)?, "it has an output of scores, but no output_qk");
    Ok(vec![site.same([0, 1, 2, SCORE_BIAS, PAST_KEY, PAST_VALUE, BIAS], SHORT_FLOAT)?; 4])
}

fn attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let [batch, _, width] = shape_of::<3>(b, call.input(0), "query")?;
    let token = [batch.clone(), Dim::ONE, width.clone()];
    shaped(b, call.input(0), &token, "query")?;
    call.optional(MASK).map(|mask| shape_of::<2>(b, mask, "mask_index")).transpose()?;
    let mut plain = call.rearranged(call, &[0, 1, 2, BIAS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE]);
    let Some(past_key) = call.optional(PAST_KEY) else {
        shape_of::<4>(b, call.input(1), "key for cross-attention")?;
        return multi_head(b, &plain);
    };
    shaped(b, call.input(1), &token, "key").and(shaped(b, call.input(2), &token, "value"))?;
    let shape = shape_of::<4>(b, past_key, "past_key")?;
    let caches = [past_key.clone(), shaped(b, call.input(PAST_VALUE), shape, "past_value")?];
    let length = b.read_dim(call.input(PAST_LENGTH))?;
    let (given, capacity) = (b.hint(&length), b.hint(&shape[2]));
    let has_room = b.at_most(0, &length) && b.below(&length, &shape[2]);
    ensure!(has_room, "its past_sequence_length is {given}, but its cache holds {capacity} tokens with the new one");

    let beams = Beams::new(b, call, batch, &shape[2], &length)?;
    for (view, cache) in plain.views[6..].iter_mut().zip(&caches) {
        let used = b.slice(cache, 2, &Dim::ZERO, &length, 1)?;
        *view = Some(beams.as_ref().map_or(Ok(used.clone()), |beams| beams.history(b, &used))?);
    }
    if let (Some(beams), Some(bias)) = (&beams, call.optional(SCORE_BIAS)) {
        shape_of::<4>(b, bias, "attention_bias")?;
        if !b.equal(&bias.shape()[0], 1) {
            plain.views[5] = Some(b.take_along(bias, 0, &beams.searches)?);
        }
    }
    let mut outputs = multi_head(b, &plain)?;
    let is_new = b.eq(counting(b, &shape[2], 2), &length)?;
    for (present, cache) in outputs[1..3].iter_mut().zip(&caches) {
        *present = b.select(&is_new, b.slice(present, 2, &length, &Dim::ONE, 1)?, cache)?;
    }
    Ok(outputs)
}

/// The batch as searches, each of several beams.
struct Beams {
    /// For each entry of the batch, the number of its search.
    searches: View,
    /// For each entry and past token, the entry whose cache holds that token.
    sources: View,
}

impl Beams {
    fn new(b: &Builder, call: &Call, batch: &Dim, capacity: &Dim, length: &Dim) -> Result<Option<Beams>> {
        let width = call.optional(BEAM_WIDTH).map(|width| b.read_dim(width)).transpose()?;
        let width = width.map_or(1, |width| b.specialize(&width));
        let Some(indirection) = call.optional(INDIRECTION) else {
            ensure!(width <= 1, "it has {width} beams, but no cache_indirection");
            return Ok(None);
        };
        let Some(count) = b.floor_div(batch, width).filter(|count| width > 0 && b.equal(count * width, batch)) else {
            bail!("its batch of {} is not a multiple of its beam_width, {width}", b.hint(batch))
        };
        let indirection = shaped(b, indirection, &[count, width.into(), capacity.clone()], "cache_indirection")?;
        let beams = b.reshape(&indirection, &[batch.clone(), capacity.clone()])?;
        let beams = b.cast(&b.slice(&beams, 1, &Dim::ZERO, length, 1)?, DType::I64);
        let exists = b.and(b.le(0, &beams)?, b.lt(&beams, width)?)?;
        let beams = b.check(&beams, &exists, "its cache_indirection names a beam that does not exist")?;
        let searches = b.div(b.iota(DType::I64, batch), width)?;
        let sources = b.add(b.unsqueeze(&b.mul(&searches, width)?, 1), beams)?;
        Ok(Some(Beams { searches, sources }))
    }

    /// Each beam's own past, from the used part of a cache.
    fn history(&self, b: &Builder, cache: &View) -> Result<View> {
        let mut coordinates: Vec<_> = (0..4).map(Coordinate::Axis).collect();
        coordinates[0] = Coordinate::Index(b.unsqueeze(&b.unsqueeze(&self.sources, 1), 3));
        b.take(cache, cache.shape(), &coordinates)
    }
}
