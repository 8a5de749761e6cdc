//! Why there can be no plan.

/// Buffers and steps are named by their indices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("a plan needs at least one stream")]
    NoStreams,
    #[error("buffer {buffer} has no home: it is a view of itself, or of a buffer that does not exist")]
    Homeless { buffer: usize },
    #[error("buffer {buffer} is a view that reaches past the end of buffer {of}")]
    ViewOutOfRange { buffer: usize, of: usize },
    #[error("step {step} uses buffer {buffer}, which does not exist")]
    UnknownBuffer { step: usize, buffer: usize },
    #[error("step {step} reads bytes of buffer {buffer} that no earlier step writes")]
    ReadOfUnwritten { step: usize, buffer: usize },
    #[error("step {step} writes buffer {buffer}, which is a weight or an input")]
    WriteToReadOnly { step: usize, buffer: usize },
    #[error("step {step} offers to work in place on buffers that it does not read and write")]
    InvalidInPlace { step: usize },
    #[error("the scratch buffers' total size, or the number of steps, overflows")]
    TooLarge,
}
