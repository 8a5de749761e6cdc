pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Gpu(#[from] vonnx_gpu::Error),
    /// An option or an input is not what was expected.
    #[error("{0}")]
    Invalid(String),
    /// A node cannot run as it is given.
    #[error("{0}")]
    Model(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// A fault of vonnx's own.
    pub(crate) fn internal(cause: impl std::fmt::Display) -> Error {
        Error::Other(format!("vonnx failed internally; please report this with the model: {cause}"))
    }
}
