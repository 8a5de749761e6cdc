//! Opening and mapping files.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use bytes::Bytes;
use memmap2::MmapOptions;

pub fn map_model(path: &Path) -> Result<Bytes, String> {
    if path.is_dir() {
        return Err("it is a directory; name the .onnx file in it".into());
    }
    open(path).and_then(|(file, len)| map(&file, 0, len)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "there is no such file".into(),
        _ => error.to_string(),
    })
}

/// Opens a regular file, and gives its length.
pub fn open(path: &Path) -> io::Result<(File, u64)> {
    // Asked first, because opening a pipe waits for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    Ok((file, len))
}

/// Maps a range that the caller has checked against the file's length.
pub fn map(file: &File, offset: u64, len: u64) -> io::Result<Bytes> {
    if len == 0 {
        return Ok(Bytes::new());
    }
    let len = usize::try_from(len).map_err(io::Error::other)?;
    // SAFETY: the mapping is read-only and within the file. That nobody rewrites the file while it is mapped cannot
    // be enforced; it is this module's documented condition, as it is of any loader that maps weights.
    let mapping = unsafe { MmapOptions::new().offset(offset).len(len).map(file) }?;
    Ok(Bytes::from_owner(mapping))
}
