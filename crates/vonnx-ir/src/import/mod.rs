//! Reads ONNX files into a [`Graph`].
//!
//! Files are untrusted: what a model may ask for is bounded by [`limits`]. Weights stay in the mapped file, which must
//! not change while a large tensor of the graph is alive. Small tensors are copied, and do not keep the file mapped.

mod attribute;
mod build;
pub mod compiled;
mod diagnose;
mod external;
mod file;
pub mod limits;
mod locations;
mod proto;
mod scope;
mod sort;
mod tensor;
mod types;
mod wire;

use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::Graph;
pub use diagnose::{LFS_POINTER, is_lfs_pointer};

/// Why a model cannot be read.
#[derive(Clone, Debug)]
pub struct ImportError {
    path: Option<PathBuf>,
    cause: String,
}

impl ImportError {
    fn in_file(path: &Path) -> impl FnOnce(String) -> Self {
        move |cause| Self { path: Some(path.to_owned()), cause }
    }
}

impl fmt::Display for ImportError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "cannot load {}: {}", path.display(), self.cause),
            None => write!(f, "cannot load the model: {}", self.cause),
        }
    }
}

impl std::error::Error for ImportError {}

/// Reads a model file, and maps the external data that it names.
pub fn load(path: &Path) -> Result<Graph, ImportError> {
    file::map_model(path).and_then(|bytes| build::model(bytes, Some(path))).map_err(ImportError::in_file(path))
}

/// Reads a model from memory. It cannot have external data, as it has no folder.
pub fn from_bytes(bytes: Bytes) -> Result<Graph, ImportError> {
    build::model(bytes, None).map_err(|cause| ImportError { path: None, cause })
}

/// Reads a model from memory, and maps its external data from `folder` as if the model's file were there.
pub fn from_bytes_in(bytes: Bytes, folder: &Path) -> Result<Graph, ImportError> {
    build::model(bytes, Some(&folder.join("model.onnx"))).map_err(|cause| ImportError { path: None, cause })
}

/// Maps `length` bytes (`None`: the rest) at `offset` of the file that `model` calls `location`.
///
/// The file must be in the model's folder or below, or be a link into the Hugging Face cache that holds the model.
pub fn map_external_data(model: &Path, location: &str, offset: u64, length: Option<u64>) -> Result<Bytes, ImportError> {
    external::map(model, location, offset, length).map_err(ImportError::in_file(model))
}

/// The external-data files that a model names, sorted, without opening them.
///
/// Each is a path below the model's folder, with `/` between its parts; any other location is an error.
pub fn external_data_locations(model: &Path) -> Result<Vec<String>, ImportError> {
    file::map_model(model).and_then(locations::list).map_err(ImportError::in_file(model))
}
