//! The operators of linear attention, which hybrid language models have in place of most of their attention.

use super::activation::{sigmoid, softplus};
use super::heads::*;
use super::prelude::*;
use crate::builder::LinearAttention;

pub(super) const OPERATORS: &[Operator] = &[
    operator(LINEAR_ATTENTION, 3..=6, types, linear_attention).since(27),
    operator(LINEAR_ATTENTION, 3..=6, types, linear_attention).domain(MICROSOFT).limits("no state_window"),
    operator("GatedDeltaNet", 1..=11, delta_net_types, delta_net)
        .domain(MICROSOFT)
        .limits("no packed batches, and no capture of updates"),
    operator("LinearAttentionGate", 3..=4, gate_types, gate).domain(MICROSOFT),
];

pub(crate) const LINEAR_ATTENTION: &str = "LinearAttention";

/// On an internal node: it has taken in the L2 norms of the heads of its query and key.
pub(crate) const UNIT_HEADS: &str = "unit_heads";

const PAST: usize = 3;
const DECAY: usize = 4;
const RATE: usize = 5;
// Of GatedDeltaNet.
const INITIAL_STATE: usize = 6;
const LOG_STRENGTH: usize = 7;
const DECAY_BIAS: usize = 8;

fn check_rule(site: &Site) -> Result<()> {
    let rule = site.choice("update_rule", &["gated_delta", "linear", "gated", "delta"])?;
    let fits = site.has_input(DECAY) == rule.starts_with("gated") && site.has_input(RATE) == rule.ends_with("delta");
    ensure!(fits, "its inputs decay and beta do not fit the update_rule {rule}");
    Ok(())
}

fn types(site: &Site) -> Result<Vec<DType>> {
    let (heads, kv_heads) = (head_count(site, "q_num_heads")?, head_count(site, "kv_num_heads")?);
    let fits = heads % kv_heads == 0 || (site.domain == MICROSOFT && kv_heads % heads == 0);
    ensure!(fits, "its {kv_heads} key and value heads do not divide its {heads} query heads");
    if let Some(values) = value_heads(site)? {
        let fits = heads == kv_heads && values % kv_heads == 0;
        ensure!(fits, "its {values} value heads need as many query heads as key heads, which must divide them");
    }
    check_rule(site).and(without_flags(site, &["state_window"])).and(site.expect([PAST], SHORT_FLOAT))?;
    let dtype = site.same([0, 1, 2, DECAY, RATE], SHORT_FLOAT)?;
    Ok(vec![dtype, if site.has_input(PAST) { site.dtype(PAST) } else { dtype }])
}

/// From opset 29 on, several heads of values may share a query and a key.
fn value_heads(node: &Node) -> Result<Option<i64>> {
    node.flag("v_num_heads", false)?.then(|| head_count(node, "v_num_heads")).transpose()
}

fn linear_attention(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let (heads, kv_heads) = (head_count(call, "q_num_heads")?, head_count(call, "kv_num_heads")?);
    let (key_heads, kv_heads) = (kv_heads, value_heads(call)?.unwrap_or(kv_heads));
    let [batch, tokens, _] = shape_of::<3>(b, call.input(0), "query")?;
    let width =
        |index: usize, what: &str| shape_of::<3>(b, call.input(index), what).map(|shape| b.specialize(&shape[2]));
    let input = |index: usize, heads: i64, what: &str| {
        let shape = [batch.clone(), tokens.clone(), width(index, what)?.into()];
        split_heads(b, &shaped(b, call.input(index), &shape, what)?, heads, what)
    };
    let (query, value) = (input(0, heads, "query")?, input(2, kv_heads, "value")?);
    let size = b.specialize(&query.shape()[3]);
    // In ONNX Runtime's own operator, values may share a key.
    let key_heads = if call.domain == MICROSOFT { (width(1, "key")? / size.max(1)).max(1) } else { key_heads };
    let key = input(1, key_heads, "key")?;
    ensure!(b.equal(&key.shape()[3], size), "the heads of its query and key differ in size");
    ensure!(kv_heads % key_heads == 0, "its {key_heads} key heads do not divide its {kv_heads} value heads");

    let decay = call.optional(DECAY).map(|_| input(DECAY, kv_heads, "decay")).transpose()?;
    let fits = decay.iter().all(|decay| decay.shape()[3] == 1 || decay.shape()[3] == size);
    ensure!(fits, "its decay must have one value for each head, or for each element of its keys");
    let rate = call.optional(RATE).map(|_| input(RATE, if width(RATE, "beta")? == 1 { 1 } else { kv_heads }, "beta"));
    let rate = rate.transpose()?;
    ensure!(rate.iter().all(|rate| rate.shape()[3] == 1), "its beta must have one value for each head, or one for all");

    let (dtype, shape) = (query.dtype(), [batch.clone(), kv_heads.into(), size.into(), value.shape()[3].clone()]);
    let [result, present] = b.linear_attention(&LinearAttention {
        scale: scale_or_default(b, call, &query)?,
        query,
        key,
        value,
        decay: decay.map(|decay| b.unary(Function::Exp, &b.widen(&decay))),
        rate: rate.map(|rate| b.widen(&rate)),
        state: call.optional(PAST).map_or_else(|| b.full(dtype, &shape, 0), |x| shaped(b, x, &shape, "past_state"))?,
        is_transposed: false,
        unit_epsilon: (call.is_internal && call.flag(UNIT_HEADS, false)?).then_some(f32::MIN_POSITIVE.into()),
    })?;
    Ok(vec![b.narrow(&merge_heads(b, &b.move_axis(&result, 2, 1))?, dtype), present])
}

/// `scale * softplus(x + bias)`, all in f32.
fn soft_decay(b: &Builder, x: &View, bias: &View, scale: &View) -> Result<View> {
    b.mul(softplus(b, &b.add(x, bias)?)?, scale)
}

fn gate_types(site: &Site) -> Result<Vec<DType>> {
    let dtype = site.expect([1, 2], SHORT_FLOAT).and(site.same([0, 3], SHORT_FLOAT))?;
    Ok(vec![dtype; 1 + usize::from(site.has_input(3))])
}

fn gate(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let x = call.input_of_rank(0, 1)?;
    let by_head = |index, what| shaped(b, &b.widen(call.input(index)), &x.shape()[x.rank() - 1..], what);
    let decay = soft_decay(b, &b.widen(x), &by_head(1, "dt_bias")?, &by_head(2, "decay_scale")?)?;
    let rate = call.optional(3).map(|rate| sigmoid(b, &shaped(b, rate, x.shape(), "b")?));
    [Ok(b.narrow(&decay, x.dtype()))].into_iter().chain(rate).collect()
}

#[derive(PartialEq)]
enum Gate {
    Plain,
    Softplus,
    Sigmoid,
}

fn gate_activation(node: &Node) -> Result<Gate> {
    Ok(match node.choice("gate_activation", &["none", "softplus", "qwen", "sigmoid", "kda"])? {
        "none" => Gate::Plain,
        "softplus" | "qwen" => Gate::Softplus,
        _ => Gate::Sigmoid,
    })
}

fn squashes_rate(node: &Node) -> Result<bool> {
    Ok(node.choice("beta_activation", &["none", "sigmoid"])? == "sigmoid")
}

fn delta_net_types(site: &Site) -> Result<Vec<DType>> {
    check_rule(site).and(squashes_rate(site)).and(site.all_or_none(&[1, 2]))?;
    without_inputs(site, &[(3, "cu_seqlens"), (9, "capture_count")])?;
    without_flags(site, &["state_update_capacity"])?;
    let is_activated = gate_activation(site)? != Gate::Plain;
    let fits = [LOG_STRENGTH, DECAY_BIAS].iter().all(|&index| site.has_input(index) == is_activated);
    ensure!(fits, "its inputs a_log and dt_bias do not fit its gate_activation");
    site.expect(DECAY..=DECAY_BIAS, SHORT_FLOAT)?;
    Ok(vec![site.same(0..3, SHORT_FLOAT)?, DType::F32])
}

/// The query, key and value, with the axes of the tokens before those of the heads and their elements.
fn unpacked(b: &Builder, call: &Call) -> Result<[View; 3]> {
    if let (Some(key), Some(value)) = (call.optional(1), call.optional(2)) {
        return Ok([call.input(0), key, value].map(View::clone));
    }
    let Some(state) = call.optional(INITIAL_STATE) else { bail!("its query is packed, but it lacks initial_state") };
    let [_, heads, value_size, size] = shape_of::<4>(b, state, "initial_state")?;
    let [heads, value_size, size] = [heads, value_size, size].map(|dim| b.specialize(dim));
    let (packed, last) = (call.input_of_rank(0, 2)?, call.input(0).rank() - 1);
    let key_heads = ((b.specialize(&packed.shape()[last]) - heads * value_size) / (2 * size).max(1)).max(0);
    let sizes = [[key_heads, size], [key_heads, size], [heads, value_size]];
    let parts = b.split(packed, last, &sizes.map(|[heads, size]| (heads * size).into()))?;
    let part = |index: usize| b.unflatten(&parts[index], last, &sizes[index].map(Dim::from));
    Ok([part(0)?, part(1)?, part(2)?])
}

fn delta_net(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let [query, key, value] = unpacked(b, call)?;
    let is_ranked = (3..=4).contains(&query.rank()) && value.rank() == query.rank();
    ensure!(is_ranked, "its query and value must both have rank 3 or 4");
    let outer = &query.shape()[..query.rank() - 2];
    let [[key_heads, size], [heads, value_size]] =
        [&query, &value].map(|x| [0, 1].map(|axis| b.specialize(&x.shape()[outer.len() + axis])));
    ensure!(heads > 0 && key_heads > 0 && heads % key_heads == 0, "its {key_heads} keys do not divide {heads} values");
    let (batch, tokens) = match (outer, call.optional(INITIAL_STATE)) {
        ([batch, tokens], _) => (batch.clone(), tokens.clone()),
        (_, Some(state)) => {
            let batch = shape_of::<4>(b, state, "initial_state")?[0].clone();
            let Some(tokens) = b.floor_div(&outer[0], &batch) else { bail!("its initial_state is empty") };
            (batch, tokens)
        }
        _ => bail!("it lacks the initial_state that would give its batch size"),
    };
    let by_head = |x: &View, inner: &[i64], what: &str| {
        let x = shaped(b, x, &[outer, &Vec::from_iter(inner.iter().map(|&size| Dim::from(size)))].concat(), what)?;
        let shape = [batch.clone(), tokens.clone(), inner[0].into(), inner.get(1).copied().unwrap_or(1).into()];
        Ok(b.move_axis(&b.reshape(&x, &shape)?, 2, 1))
    };
    let decay = call.optional(DECAY).map(|decay| {
        let inner = &[heads, size][..if decay.rank() == query.rank() { 2 } else { 1 }];
        Ok(b.unary(Function::Exp, &log_decay(b, call, &by_head(&b.widen(decay), inner, "decay")?)?))
    });
    let rate = call.optional(RATE).map(|rate| {
        let rate = by_head(&b.widen(rate), &[heads], "beta")?;
        if squashes_rate(call)? { sigmoid(b, &rate) } else { Ok(rate) }
    });
    let shape = [batch.clone(), heads.into(), value_size.into(), size.into()];
    let state = call.optional(INITIAL_STATE).map(|state| shaped(b, &b.widen(state), &shape, "initial_state"));
    // ONNX Runtime's choices, which its specification leaves out.
    let epsilon = if gate_activation(call)? == Gate::Sigmoid { 1e-6 } else { 1e-12 };
    let queries = by_head(&query, &[key_heads, size], "query")?;
    let [result, present] = b.linear_attention(&LinearAttention {
        scale: scale_or_default(b, call, &queries)?,
        query: queries,
        key: by_head(&key, &[key_heads, size], "key")?,
        value: by_head(&value, &[heads, value_size], "value")?,
        decay: decay.transpose()?,
        rate: rate.transpose()?,
        state: state.unwrap_or_else(|| b.full(DType::F32, &shape, 0))?,
        is_transposed: true,
        unit_epsilon: call.flag("qk_l2_norm", false)?.then_some(epsilon),
    })?;
    Ok(vec![b.narrow(&b.reshape(&result, value.shape())?, query.dtype()), present])
}

/// GatedDeltaNet's decay after its activation. `x` is f32, `[batch, heads, tokens, 1 or key size]`.
fn log_decay(b: &Builder, call: &Call, x: &View) -> Result<View> {
    let (Some(strength), Some(bias)) = (call.optional(LOG_STRENGTH), call.optional(DECAY_BIAS)) else {
        return Ok(x.clone());
    };
    let heads = &x.shape()[1];
    let strength = shaped(b, strength, std::slice::from_ref(heads), "a_log")?;
    let strength = b.along(&b.unary(Function::Exp, &b.widen(&strength)), 1, 4);
    let each = if b.equal(bias.count(), heads) { Dim::ONE } else { x.shape()[3].clone() };
    let bias = b.reshape(&b.widen(bias), &[heads.clone(), Dim::ONE, each])?;
    match gate_activation(call)? {
        Gate::Sigmoid => b.mul(sigmoid(b, &b.mul(b.add(x, bias)?, strength)?)?, call.float("gate_lower_bound", -5.0)?),
        _ => soft_decay(b, x, &bias, &b.unary(Function::Neg, &strength)),
    }
}
