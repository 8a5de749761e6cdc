//! Matches a graph's inputs and outputs to the roles that its config gives them.

use vonnx_ir::{DType, DeclaredDim, Graph, Value, ValueId};

use super::{Feed, batch_axis, token_axis};
use crate::text::Config;

/// The roles of a layer's past and present. Older models keep keys and values in one tensor.
const SEPARATE: &[[&str; 2]] = &[["past_key_names", "present_key_names"], ["past_value_names", "present_value_names"]];
const COMBINED: &[[&str; 2]] = &[["past_names", "present_names"]];

/// A tensor that one step leaves for the next: `[batch, heads, tokens, head]`, or a pair of those.
pub(in crate::text) struct State {
    pub dtype: DType,
    is_pair: bool,
    heads: usize,
    head_size: usize,
}

impl State {
    pub fn shape(&self, batch: usize, tokens: usize) -> Vec<usize> {
        [2, batch, self.heads, tokens, self.head_size][usize::from(!self.is_pair)..].to_vec()
    }

    /// Also declares its sizes, which newer builders leave open, so that kernels are made for them.
    fn read(past: &mut Value, is_pair: bool, config: &Config) -> Result<State, String> {
        let Config { kv_heads: heads, head_size, .. } = *config;
        let dtype = past.dtype.filter(|dtype| dtype.is_float());
        let dtype = dtype.ok_or_else(|| format!("its cache {:?} does not hold floats", past.name))?;
        let state = State { dtype, is_pair, heads, head_size };
        let mut shape: Vec<DeclaredDim> = state.shape(0, 0).into_iter().map(DeclaredDim::Fixed).collect();
        let rank = shape.len();
        (shape[rank - 4], shape[rank - 2]) = (batch_axis(), DeclaredDim::Named("capacity".into()));
        let differs = |pair| matches!(pair, (&DeclaredDim::Fixed(a), &DeclaredDim::Fixed(b)) if a != b);
        if past.shape.as_ref().is_some_and(|given| given.len() != rank || given.iter().zip(&shape).any(differs)) {
            let name = &past.name;
            return Err(format!(
                "its cache {name:?} does not fit num_key_value_heads {heads} and head_size {head_size}"
            ));
        }
        past.shape = Some(shape);
        Ok(state)
    }
}

pub(super) struct Signature {
    /// One for each input.
    pub feeds: Vec<Feed>,
    pub states: Vec<State>,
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

        let is_pair = config.name(COMBINED[0][0]).contains("%d");
        let (mut states, mut presents) = (Vec::new(), Vec::new());
        for layer in 0..config.layers {
            for roles in if is_pair { COMBINED } else { SEPARATE } {
                let [past, present] = roles.map(|role| config.name(role).replace("%d", &layer.to_string()));
                let expected = |cause| format!("{cause} (num_hidden_layers is {})", config.layers);
                let index = find(graph, &graph.inputs, "input", &past).map_err(expected)?;
                feeds[index] = Some(Feed::Past(states.len()));
                states.push(State::read(&mut graph.values[graph.inputs[index].0], is_pair, config)?);
                presents.push(graph.outputs[find(graph, &graph.outputs, "output", &present)?]);
            }
        }

        let known = |(feed, &id): (Option<Feed>, &ValueId)| {
            let name = &graph.value(id).name;
            feed.ok_or_else(|| {
                format!("its input {name:?} is not tokens, a mask, positions, or a layer's keys or values")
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
