//! Matches a graph's inputs and outputs to the roles that its config gives them.

use vonnx_ir::{DType, DeclaredDim, Graph, Value, ValueId};

use super::{Feed, batch_axis, token_axis};
use crate::state::{Axis, Kind, Layout};
use crate::text::Config;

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
    let dtype = past.dtype.filter(|dtype| dtype.is_float()).ok_or_else(|| refuse("does not hold floats"))?;
    let (kind, axes) = read(past.shape.as_deref(), config).map_err(|cause| refuse(&cause))?;
    let layout = Layout { kind, dtype, axes };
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
    pub fn read(graph: &mut Graph, config: &Config) -> Result<Signature, String> {
        // An input with a default is a weight.
        graph.inputs.retain(|id| graph.values[id.0].constant.is_none());
        let mut feeds = vec![None; graph.inputs.len()];
        for (feed, role) in
            [(Feed::Ids, "input_ids"), (Feed::Mask, "attention_mask"), (Feed::Positions, "position_ids")]
        {
            let index = match find(graph, &graph.inputs, "input", config.name(role)) {
                Err(_) if feed != Feed::Ids => continue,
                found => found?,
            };
            let value = &mut graph.values[graph.inputs[index].0];
            if !matches!(value.dtype, Some(DType::I32 | DType::I64)) {
                return Err(format!("its input {:?} must be int32 or int64", value.name));
            }
            value.shape =
                Some(vec![batch_axis(), if feed == Feed::Mask { DeclaredDim::Unknown } else { token_axis() }]);
            feeds[index] = Some(feed);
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
