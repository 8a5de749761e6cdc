//! The graph that embeds a vision-language model's tokens for its decoder. It is given no pictures and no sound.

use std::path::{Path, PathBuf};

use vonnx_engine::{Context, Error, Executable, Place, Result, Tensor};
use vonnx_ir::passes::decoder::{Decoder, Feed};
use vonnx_ir::{DType, DeclaredDim, Graph, HostTensor, Value, import};

use super::config::Config;
use super::embedding::Embedding;
use super::model::blame;
use crate::tensors::numbers;

pub(super) struct Stage {
    path: PathBuf,
    graph: Executable,
    feeds: Vec<(Feed, DType)>,
    table: Option<Embedding>,
    /// The decoder's name for each output.
    pub outputs: Vec<String>,
}

impl Stage {
    /// It is `None` if the decoder takes the tokens itself.
    pub fn open(folder: &Path, config: &Config, context: &Context) -> Result<Option<Stage>> {
        let Some(names) = &config.embedding else { return Ok(None) };
        let path = folder.join(&names.filename);
        let mut graph = import::load(&path).map_err(|error| Error::Model(error.to_string()))?;
        take_only_tokens(&mut graph, &names.ids, config).map_err(|cause| blame(&path, Error::Model(cause)))?;
        let rename =
            |name: &String| if *name == names.embeddings { config.name("inputs_embeds") } else { name }.to_owned();
        let outputs = graph.outputs.iter().map(|&id| rename(&graph.value(id).name)).collect();

        let mut decoder = Decoder::new(graph, vec![Feed::Ids]);
        let table = decoder.feed_embeddings().as_ref().map(Embedding::new);
        let feeds = decoder.typed_feeds();
        let graph = Executable::new(decoder.graph, context).map_err(|error| blame(&path, error))?;
        Ok(Some(Stage { path, graph, feeds, table, outputs }))
    }

    /// The outputs for `tokens`, which have the shape `[batch, count]`.
    pub fn run(&self, tokens: &[i32], shape: [usize; 2]) -> Result<Vec<Tensor>> {
        let input = |&(feed, dtype): &(Feed, DType)| match &self.table {
            Some(table) if feed == Feed::Embeddings => table.look_up(tokens, shape),
            _ => Ok(Tensor::Host(numbers(dtype, shape.into(), tokens.iter().map(|&token| token.into())))),
        };
        // Only inputs on the host can change from one replay of a step to the next.
        let mut place = |_, _, _: &[usize]| Ok(if shape[1] == 1 { Place::Host } else { Place::Device });
        self.graph
            .run(self.feeds.iter().map(input).collect::<Result<_>>()?, &mut place)
            .map_err(|error| blame(&self.path, error))
    }
}

/// Each other input holds the features of pictures or of sound, and becomes an empty constant.
fn take_only_tokens(graph: &mut Graph, ids: &str, config: &Config) -> Result<(), String> {
    let inputs = std::mem::take(&mut graph.inputs);
    let tokens = inputs.iter().find(|&&id| graph.value(id).name == ids);
    let tokens = *tokens.ok_or_else(|| format!("it lacks the input {ids:?} that the config names"))?;
    if !matches!(graph.value(tokens).dtype, Some(DType::I32 | DType::I64)) {
        return Err(format!("its input {ids:?} must be int32 or int64"));
    }
    for id in inputs.into_iter().filter(|&id| id != tokens) {
        let value = &mut graph.values[id.0];
        if value.constant.is_none() {
            let unknown = || format!("its input {:?} is not tokens, and cannot be empty", value.name);
            value.constant = Some(empty(value, config).ok_or_else(unknown)?);
        }
    }
    graph.inputs.push(tokens);
    Ok(())
}

fn empty(features: &Value, config: &Config) -> Option<HostTensor> {
    let declared = features.shape.as_ref()?;
    let size = |(axis, size): (usize, &DeclaredDim)| match size {
        DeclaredDim::Fixed(size) => *size,
        _ if axis > 0 && axis + 1 == declared.len() => config.hidden_size.unwrap_or(0),
        _ => 0,
    };
    HostTensor::new(features.dtype?, declared.iter().enumerate().map(size).collect(), Default::default()).ok()
}
