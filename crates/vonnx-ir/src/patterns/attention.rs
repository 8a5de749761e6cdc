//! `softmax(f(q k)) v` becomes attention, which never stores its scores. [`scores`] says what `f` may be.
//!
//! The weights may then be cleared where they are NaN, or where the last fill of `f` hid their scores.

use super::look::Look;
use super::scores::{self, Scores, Transform, ordinary_scale};
use super::{Pattern, softmax};
use crate::builder::{AttentionOptions, Builder, split_batch};
use crate::miss::{Match, Mismatch, require};
use crate::primitive::{Function, Layout, View};
use crate::symbolic::{Dim, product};

pub(super) const PATTERN: Pattern = Pattern { name: "attention", rewrite };

/// The lowest float16. Beside any real score, a fill this low has no weight, just as minus infinity has none.
const SWALLOWED: f64 = -65504.0;

fn rewrite(b: &Builder, result: &View) -> Match<View> {
    let look = Look { b, dtype: result.dtype };
    let is_enabled = b.features.largest_head > 0;
    let [weights, value] = is_enabled.then(|| look.factors(result)).flatten().ok_or(Mismatch::Unrelated)?;
    let (cleared, weights) =
        before_clearing(look, &weights).map_or((None, weights), |(at, weights)| (Some(at), weights));
    let softmax_of = softmax::find(look, &weights).ok_or(Mismatch::Unrelated)?;
    let ([query, transposed_key], mut transforms) =
        scores::find(look, &softmax_of).ok_or("the scores are not a product with only scales, masks and a cap")?;
    let ([keys, value_size], [_, size]) = (matrix(&value), matrix(&query));
    b.can_fuse_attention([query.dtype, value.dtype], keys, [size, value_size])?;

    let mut options = AttentionOptions::default();
    if let Some((condition, when)) = cleared {
        options.zero_when_all_masked = true;
        options.zero_when_nan =
            when && look.operands(&condition, Function::IsNan).is_some_and(|[x]| look.same(&x, &weights));
        if !options.zero_when_nan {
            hide_for_good(look, transforms.last_mut(), &condition, when)?;
        }
    }
    let (query, query_scale) = without_scale(look, &query);
    let (transposed_key, key_scale) = without_scale(look, &transposed_key);
    let masks: Vec<View> = transforms.iter_mut().flat_map(Transform::tensors).map(|mask| mask.clone()).collect();
    let batch = batch_and_heads(b, &query, &value, &masks);
    if b.equal(&batch[1], 0) {
        return Err(Mismatch::Unrelated);
    }
    let by_head = |view: &View| b.reshape(view, &[&batch, split_batch(view).1].concat());
    let mut scores = Scores::new(by_head(&query)?, query_scale * key_scale);
    options.mask_period = mask_period(b, &mut transforms, &batch[0]);
    for mut transform in transforms {
        for tensor in transform.tensors() {
            *tensor = match &options.mask_period {
                Some(period) => first_entries(b, tensor, period, &batch)?,
                None => by_head(tensor)?,
            };
        }
        scores.take(b, transform)?;
    }
    (options.scale, options.softcap, (options.mask, options.masking)) = (scores.scale, scores.cap, scores.mask(b)?);
    let [key, value] = without_repeated_heads(b, [b.move_axis(&by_head(&transposed_key)?, 3, 2), by_head(&value)?]);
    Ok(b.reshape(&b.attention(&scores.query, &key, &value, &options)?, result.shape())?)
}

fn matrix(view: &View) -> [&Dim; 2] {
    [2, 1].map(|from_end| &view.shape()[view.rank() - from_end])
}

/// If the weights are set to zero where a condition has some value: that, the value, and the weights before.
fn before_clearing(look: Look, weights: &View) -> Option<((View, bool), View)> {
    let [condition, if_true, if_false] = look.operands(weights, Function::Select)?;
    let clears = |(zero, _, _): &(View, View, bool)| look.b.uniform_value(zero) == Some(0.0);
    let (_, kept, when) =
        [(if_true.clone(), if_false.clone(), true), (if_false, if_true, false)].into_iter().find(clears)?;
    Some(((condition, when), kept))
}

/// Makes the last transform fill with minus infinity, if that is the same as clearing the weights afterwards.
fn hide_for_good(look: Look, last: Option<&mut Transform>, cleared: &View, cleared_when: bool) -> Match<()> {
    let reason = "weights are cleared after the softmax, by another mask or after a fill above -65,504";
    let Some(Transform::Fill { condition, when, value }) = last else { return Err(reason.into()) };
    let is_swallowed = look.b.uniform_value(value).is_some_and(|fill| fill <= SWALLOWED);
    require(is_swallowed && *when == cleared_when && look.same(condition, cleared), reason)?;
    *value = look.b.full(value.dtype, value.shape(), f64::NEG_INFINITY)?;
    Ok(())
}

/// A tensor before it was multiplied by a constant, and that constant.
fn without_scale(look: Look, view: &View) -> (View, f64) {
    let scaled = look.step(view).and_then(|(function, x)| {
        let scaled_at = |at: usize| Some((x[at].clone(), ordinary_scale(look.b, function, x.get(1 - at)?)?));
        scaled_at(0).or_else(|| (function == Function::Mul).then(|| scaled_at(1))?)
    });
    scaled.unwrap_or((view.clone(), 1.0))
}

/// Exporters merge the two axes for the products, which takes a copy, and part them only to add a mask.
fn batch_and_heads(b: &Builder, query: &View, value: &View, masks: &[View]) -> [Dim; 2] {
    let is_by_head = |original: &View| original.rank() == 4 && split_batch(original).1 == split_batch(query).1;
    let original = b.copied_from(query).filter(|found| is_by_head(found) && found.count() == query.count());
    let views = masks.iter().chain([query, value]).chain(&original);
    match views.map(|view| split_batch(view).0).find(|batch| batch.len() == 2).unwrap_or(split_batch(value).0) {
        // Heads would lie side by side in a position's row.
        [batch] if query.layout.is_dense() && b.copied_from(value).is_none() => [batch.clone(), Dim::ONE],
        [outer @ .., heads] => [product(outer), heads.clone()],
        [] => [Dim::ONE, Dim::ONE],
    }
}

/// How often a tensor repeats as a whole.
fn repeats(view: &View) -> Dim {
    view.layout.runs().into_iter().next().filter(|(_, stride)| *stride == 0).map_or(Dim::ONE, |(size, _)| size)
}

/// After how many entries of the batch the masks repeat, as they do for the windows of each image.
fn mask_period(b: &Builder, transforms: &mut [Transform], batch: &Dim) -> Option<Dim> {
    let scales_queries = |transform: &Transform| match transform {
        Transform::Apply(function @ (Function::Mul | Function::Div), x) => ordinary_scale(b, *function, x).is_none(),
        _ => false,
    };
    (!transforms.iter().any(scales_queries)).then_some(())?;
    let all: Vec<Dim> = transforms.iter_mut().flat_map(Transform::tensors).map(|mask| repeats(mask)).collect();
    let rounds = all.iter().find(|rounds| all.iter().all(|other| other.exact_div(rounds).is_some()))?;
    batch.exact_div(rounds).filter(|period| *rounds != 1 && period.fixed().is_some_and(|period| period > 1))
}

/// `[period, heads, queries, keys]` of a mask that repeats with that period.
fn first_entries(b: &Builder, mask: &View, period: &Dim, [batch, heads]: &[Dim; 2]) -> Match<View> {
    let (mut sizes, strides): (Vec<Dim>, Vec<Dim>) = mask.layout.runs().into_iter().unzip();
    sizes[0] = (&sizes[0] * period).exact_div(batch).ok_or("a mask does not repeat as the others do")?;
    let first = mask.with_layout(Layout::new(sizes, strides, mask.layout.offset.clone()));
    Ok(b.reshape(&first, &[&[period.clone(), heads.clone()], split_batch(mask).1].concat())?)
}

/// Exporters copy each key and value head for the queries that share it. The kernel needs no copies.
fn without_repeated_heads(b: &Builder, views: [View; 2]) -> [View; 2] {
    let original = |view: &View| {
        let (repeated, shape) = (b.copied_from(view)?, view.shape());
        let [batch, heads, group, positions, size] = repeated.shape() else { return None };
        let merged = [batch.clone(), heads * group, positions.clone(), size.clone()];
        let repeats = view.layout.is_dense() && repeated.layout.strides[2] == 0 && b.equal_shapes(shape, &merged);
        repeats.then(|| repeated.select(&[0, 1, 3, 4]))
    };
    match (original(&views[0]), original(&views[1])) {
        (Some(key), Some(value)) if key.shape()[1] == value.shape()[1] => [key, value],
        _ => views,
    }
}
