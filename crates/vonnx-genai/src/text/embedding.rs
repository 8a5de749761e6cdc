//! An embedding table in host memory. A step needs a few of its rows, and the GPU has better uses for the room.

use vonnx_engine::{Error, Result, Tensor};
use vonnx_ir::HostTensor;

/// `[tokens, width]`.
pub(super) struct Embedding(HostTensor);

impl Embedding {
    /// It is copied, so that the folder may be moved or rewritten while the model is open.
    pub fn new(table: &HostTensor) -> Embedding {
        Embedding(table.detached())
    }

    /// The rows of `tokens`, which have the shape `[batch, count]`.
    pub fn look_up(&self, tokens: &[i32], [batch, count]: [usize; 2]) -> Result<Tensor> {
        let (table, rows) = (&self.0, self.0.shape()[0]);
        let row_bytes = table.data().len() / rows;
        let mut data = Vec::with_capacity(tokens.len() * row_bytes);
        for &token in tokens {
            let missing = || Error::Invalid(format!("the token {token} is not among the model's {rows} embeddings"));
            let row = usize::try_from(token).ok().filter(|&row| row < rows).ok_or_else(missing)?;
            data.extend_from_slice(&table.data()[row * row_bytes..][..row_bytes]);
        }
        let shape = vec![batch, count, table.shape()[1]];
        HostTensor::new(table.dtype(), shape, data.into()).map(Tensor::Host).map_err(Error::Other)
    }
}
