//! Matches a graph's inputs and outputs to the roles that its config gives them.

use vonnx_ir::{DType, DeclaredDim, Graph, Value, ValueId};

use super::{Feed, batch_axis, token_axis};
use crate::state::{Axis, Kind, Layout};
use crate::tensors::numbers;
use crate::text::Config;

/// An input of some transformers.js exports.
const KEPT_LOGITS: &str = "num_logits_to_keep";

/// Of one tensor of one layer, for one token. Real ones take a few MiB at most.
const MOST_STATE_BYTES: usize = 1 << 30;

/// The roles of a past and its present. A layer has any of them, or none.
const ROLES: [([&str; 2], Reader); 5] = [
    (["past_key_names", "present_key_names"], |shape, config| cache(&[], shape, config)),
    (["past_value_names", "present_value_names"], |shape, config| cache(&[], shape, config)),
    // Older models keep keys and values in one tensor.
    (["past_names", "present_names"], |shape, config| cache(&[Axis::Fixed(2)], shape, config)),
    (["past_conv_names", "present_conv_names"], recurrent),
    (["past_recurrent_names", "present_recurrent_names"], recurrent),
];

/// Makes sense of a state's declared shape, or says what that should be.
type Reader = fn(Option<&[DeclaredDim]>, &Config) -> Result<(Kind, Vec<Axis>), String>;

/// `[batch, heads, tokens, head size]` after the `outer` axes. Layers may differ, so the graph's sizes come before the
/// config's.
fn cache(outer: &[Axis], shape: Option<&[DeclaredDim]>, config: &Config) -> Result<(Kind, Vec<Axis>), String> {
    let rank = outer.len() + 4;
    if shape.is_some_and(|shape| shape.len() != rank) {
        return Err(format!("must have {rank} axes"));
    }
    let size = |axis: usize, usual: Option<usize>, name: &str| match shape.map(|shape| &shape[outer.len() + axis]) {
        Some(&DeclaredDim::Fixed(size)) => Ok(Axis::Fixed(size)),
        _ => usual.map(Axis::Fixed).ok_or_else(|| format!("leaves a size open, and the config lacks {name}")),
    };
    let [heads, head_size] =
        [size(1, config.kv_heads, "num_key_value_heads")?, size(3, config.head_size, "head_size")?];
    Ok((Kind::CopiedCache, [outer, &[Axis::Batch, heads, Axis::Tokens, head_size]].concat()))
}

fn recurrent(shape: Option<&[DeclaredDim]>, _: &Config) -> Result<(Kind, Vec<Axis>), String> {
    let axis = |(index, size): (usize, &DeclaredDim)| match size {
        _ if index == 0 => Some(Axis::Batch),
        DeclaredDim::Fixed(size) => Some(Axis::Fixed(*size)),
        _ => None,
    };
    let axes = shape.filter(|shape| !shape.is_empty()).and_then(|shape| shape.iter().enumerate().map(axis).collect());
    Ok((Kind::Recurrent, axes.ok_or("must have fixed sizes after the batch")?))
}

/// Also declares the sizes, which newer builders leave open, so that kernels are made for them.
fn layout(past: &mut Value, read: Reader, config: &Config) -> Result<Layout, String> {
    let refuse = |cause: &str| format!("its state {:?} {cause}", past.name);
    let is_stored = |dtype: &DType| dtype.is_float() || matches!(dtype, DType::I8 | DType::U8 | DType::F8E4M3FN);
    let dtype = past.dtype.filter(is_stored).ok_or_else(|| refuse("does not hold floats or their codes"))?;
    let (kind, axes) = read(past.shape.as_deref(), config).map_err(|cause| refuse(&cause))?;
    let layout = Layout { kind, dtype, axes };
    let least = layout.shape(1, 1);
    if dtype.bytes_for(&least).is_none_or(|bytes| bytes > MOST_STATE_BYTES) {
        return Err(refuse(&format!("has the shape {least:?} for a single token, which takes more than 1 GiB")));
    }
    past.shape = Some(layout.declared(&batch_axis()));
    Ok(layout)
}

pub(super) struct Signature {
    /// One for each input.
    pub feeds: Vec<Feed>,
    pub states: Vec<Layout>,
    pub logits: ValueId,
    /// One for each state.
    pub presents: Vec<ValueId>,
}

impl Signature {
    pub fn read(graph: &mut Graph, config: &Config, staged: &[String]) -> Result<Signature, String> {
        if let Ok(index) = find(graph, &graph.inputs, "input", KEPT_LOGITS) {
            let value = &mut graph.values[graph.inputs[index].0];
            let rank = value.shape.as_ref().map_or(0, Vec::len);
            value.constant =
                value.dtype.filter(|&dtype| dtype == DType::I64).map(|dtype| numbers(dtype, vec![1; rank], [1.0]));
        }
        // An input with a default is a weight.
        graph.inputs.retain(|id| graph.values[id.0].constant.is_none());
        let mut feeds = vec![None; graph.inputs.len()];
        for (index, name) in staged.iter().enumerate() {
            let found = find(graph, &graph.inputs, "input", name).ok();
            if let Some(input) = found.filter(|&input| graph.value(graph.inputs[input]).dtype.is_some()) {
                feeds[input] = Some(Feed::Staged(index));
            }
        }
        let is_staged = feeds.iter().any(Option::is_some);
        if !is_staged && find(graph, &graph.inputs, "input", config.name("inputs_embeds")).is_ok() {
            return Err("it takes embeddings, but the config names no model.embedding graph that makes them".into());
        }
        for (feed, role) in
            [(Feed::Ids, "input_ids"), (Feed::Mask, "attention_mask"), (Feed::Positions, "position_ids")]
        {
            let index = match find(graph, &graph.inputs, "input", config.name(role)) {
                Err(_) if feed != Feed::Ids || is_staged => continue,
                found => found?,
            };
            let value = &mut graph.values[graph.inputs[index].0];
            if !matches!(value.dtype, Some(DType::I32 | DType::I64)) {
                return Err(format!("its input {:?} must be int32 or int64", value.name));
            }
            let (feed, shape) = match (feed, value.shape.as_ref().map(Vec::len)) {
                (Feed::Mask, _) => (feed, vec![batch_axis(), DeclaredDim::Unknown]),
                (Feed::Positions, Some(3)) => {
                    (Feed::SpatialPositions, vec![DeclaredDim::Fixed(3), batch_axis(), token_axis()])
                }
                _ => (feed, vec![batch_axis(), token_axis()]),
            };
            (feeds[index], value.shape) = (Some(feed), Some(shape));
        }

        let (mut states, mut presents) = (Vec::new(), Vec::new());
        for layer in 0..config.layers {
            for (roles, read) in ROLES {
                let [past, present] = roles.map(|role| config.name(role).replace("%d", &layer.to_string()));
                let found = find(graph, &graph.inputs, "input", &past).ok();
                let Some(index) = found.filter(|&index| feeds[index].is_none()) else { continue };
                feeds[index] = Some(Feed::Past(states.len()));
                states.push(layout(&mut graph.values[graph.inputs[index].0], read, config)?);
                presents.push(graph.outputs[find(graph, &graph.outputs, "output", &present)?]);
            }
        }
        if states.is_empty() {
            let example = config.name("past_key_names").replace("%d", "0");
            return Err(format!("it keeps no state: it lacks the input {example:?} that the config names"));
        }

        let known = |(feed, &id): (Option<Feed>, &ValueId)| {
            let name = &graph.value(id).name;
            feed.ok_or_else(|| {
                let layers = config.layers;
                format!(
                    "its input {name:?} is not tokens, a mask, positions, or the state of one of its {layers} layers"
                )
            })
        };
        let feeds = feeds.into_iter().zip(&graph.inputs).map(known).collect::<Result<_, _>>()?;
        Ok(Signature { feeds, states, logits: logits(graph, config)?, presents })
    }
}

fn logits(graph: &Graph, config: &Config) -> Result<ValueId, String> {
    let id = graph.outputs[find(graph, &graph.outputs, "output", config.name("logits"))?];
    match graph.value(id).shape.as_ref().and_then(|shape| shape.last()) {
        Some(&DeclaredDim::Fixed(size)) if size != config.vocab_size => {
            Err(format!("it gives {size} logits, but the config's vocab_size is {}", config.vocab_size))
        }
        _ => Ok(id),
    }
}

fn find(graph: &Graph, ids: &[ValueId], kind: &str, name: &str) -> Result<usize, String> {
    let found = ids.iter().position(|&id| graph.value(id).name == name);
    found.ok_or_else(|| format!("it lacks the {kind} {name:?} that the config names"))
}
