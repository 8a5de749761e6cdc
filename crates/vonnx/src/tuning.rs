//! What the `vonnx tune` command needs. This is not part of the public API.

use std::time::Duration;

pub use vonnx_engine::{Progress, Tuned, Winner};

use crate::{Error, Result, Session, Tensor};

/// Finds and stores the fastest kernels for a run on these inputs.
pub fn tune<'a>(
    session: Session,
    inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    budget: Duration,
    progress: Progress,
) -> Result<Tuned> {
    let inputs = session.arrange(inputs)?;
    session.executable.tune(inputs, budget, progress).map_err(Error::from_engine)
}

/// Removes the winners that a run on these inputs would use, and returns how many there were.
pub fn forget<'a>(session: Session, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> Result<usize> {
    let inputs = session.arrange(inputs)?;
    session.executable.forget_winners(inputs).map_err(Error::from_engine)
}

/// Removes the winners of every model and device, and returns how many there were.
pub fn forget_all() -> Result<usize> {
    vonnx_engine::forget_all_winners().map_err(Error::from_engine)
}
