//! The one error type.

use std::fmt;

/// A result whose error is vonnx's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. It displays as a complete message for the user; programs branch on [`Error::kind`].
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    unsupported: Vec<UnsupportedNode>,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no Vulkan loader, no driver or no usable device, or the process was forked while one was open.
    NoDevice,
    /// The model's file is missing, unreadable or malformed, or a node cannot run on what it is given.
    Model,
    /// The model could not be fetched from Hugging Face.
    Download,
    /// The model has nodes that vonnx cannot run: see [`Error::unsupported_nodes`].
    Unsupported,
    /// An option, an input or a tensor's contents are not what was expected.
    InvalidArgument,
    /// The device or the session's limit has no room. The session stays usable.
    OutOfMemory,
    /// The driver reset the device. Drop every session and tensor, then start again.
    DeviceLost,
    /// A [`CancelToken`](crate::CancelToken) stopped the work. What did it stays usable.
    Cancelled,
    /// Any other failure. Later versions may give some of these a kind of their own.
    Other,
}

/// A node that vonnx cannot run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsupportedNode {
    /// Its operator and name.
    pub node: String,
    /// Why it cannot run.
    pub reason: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), unsupported: Vec::new() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn unsupported(model: impl fmt::Display, nodes: Vec<(String, String)>) -> Error {
        const LISTED: usize = 5;
        let mut message = format!("{model} has nodes that vonnx cannot run:");
        for (node, reason) in nodes.iter().take(LISTED) {
            message += &format!("\n  {node}: {reason}");
        }
        if nodes.len() > LISTED {
            message += &format!("\n  and {} more, which `vonnx explain` lists", nodes.len() - LISTED);
        }
        message += "\nInside ONNX Runtime (the onnxruntime-ep-vulkan package) such nodes run on the CPU.";
        let unsupported = nodes.into_iter().map(|(node, reason)| UnsupportedNode { node, reason }).collect();
        Error { kind: ErrorKind::Unsupported, message, unsupported }
    }

    // These are not `From` impls, which would put the internal crates' types in the public API.
    pub(crate) fn from_gpu(error: vonnx_gpu::Error) -> Error {
        Error::new(gpu_kind(&error), error.to_string())
    }

    pub(crate) fn from_engine(error: vonnx_engine::Error) -> Error {
        let kind = match &error {
            vonnx_engine::Error::Gpu(error) => gpu_kind(error),
            vonnx_engine::Error::Invalid(_) => ErrorKind::InvalidArgument,
            vonnx_engine::Error::Model(_) => ErrorKind::Model,
            vonnx_engine::Error::Other(_) => ErrorKind::Other,
        };
        Error::new(kind, error.to_string())
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For [`ErrorKind::Unsupported`] from loading a model, every node at fault. Otherwise empty.
    pub fn unsupported_nodes(&self) -> &[UnsupportedNode] {
        &self.unsupported
    }
}

pub(crate) fn ensure_not_forked() -> Result<()> {
    vonnx_gpu::ensure_not_forked().map_err(Error::from_gpu)
}

fn gpu_kind(error: &vonnx_gpu::Error) -> ErrorKind {
    use vonnx_gpu::Error::*;
    match error {
        NoVulkan(_) | Forked => ErrorKind::NoDevice,
        OutOfMemory { .. } | TooLarge { .. } => ErrorKind::OutOfMemory,
        DeviceLost => ErrorKind::DeviceLost,
        Invalid(_) => ErrorKind::InvalidArgument,
        Cancelled => ErrorKind::Cancelled,
        _ if error.is_exhaustion() => ErrorKind::OutOfMemory,
        _ => ErrorKind::Other,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
