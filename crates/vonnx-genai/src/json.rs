//! Reads the JSON files of a model folder.

use std::path::Path;

use serde::de::DeserializeOwned;
use vonnx_engine::{Error, Result};
use vonnx_ir::import::{LFS_POINTER, is_lfs_pointer};

const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|cause| failure(path, format!("it is damaged: {cause}")))
}

/// The file without the byte order mark that Windows editors put first.
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|cause| failure(path, cause.to_string()))?;
    if is_lfs_pointer(text.as_bytes()) {
        return Err(failure(path, format!("it is {LFS_POINTER}")));
    }
    Ok(text.trim_start_matches(BYTE_ORDER_MARK).to_owned())
}

fn failure(path: &Path, cause: String) -> Error {
    Error::Model(format!("cannot read {}: {cause}", path.display()))
}
