//! Why there can be no plan.

/// Buffers and steps are named by their indices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("a plan needs at least one stream")]
    NoStreams,
    #[error("step {step} uses buffer {buffer}, which does not exist")]
    UnknownBuffer { step: usize, buffer: usize },
    #[error("step {step} reads buffer {buffer}, which no earlier step writes")]
    ReadOfUnwritten { step: usize, buffer: usize },
    #[error("step {step} writes buffer {buffer}, which is a weight or an input")]
    WriteToReadOnly { step: usize, buffer: usize },
    #[error("the scratch buffers' total size, or the number of steps, overflows")]
    TooLarge,
}
