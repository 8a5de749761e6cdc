//! Tells what a file is when it is not a whole ONNX model.

use bytes::Bytes;

use super::limits::Budget;
use super::{proto, wire};

pub const LFS_POINTER: &str = "a Git LFS pointer, not the data itself; fetch that with `git lfs pull`";
pub const CUT_OFF: &str = "it was probably cut off while being downloaded or copied, so fetch it again";

/// Pointers are this small by their specification.
pub const MAX_LFS_POINTER_BYTES: u64 = 1024;

pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
    bytes.starts_with(b"version https://git-lfs.")
}

/// Decodes the outermost message, and returns it with its graph.
pub fn open_model(bytes: &Bytes, budget: &mut Budget) -> Result<(proto::Model, Bytes), String> {
    if bytes.is_empty() {
        return Err("the file is empty".into());
    }
    if is_lfs_pointer(bytes) {
        return Err(format!("it is {LFS_POINTER}"));
    }
    let mut model: proto::Model = wire::decode(bytes, budget).map_err(|damage| explain(bytes, damage))?;
    match model.graph.take() {
        Some(graph) => Ok((model, graph)),
        None => Err(explain(bytes, format!("it holds no graph; {CUT_OFF}"))),
    }
}

fn explain(bytes: &[u8], otherwise: String) -> String {
    if let Some(format) = other_format(bytes) {
        return format!("it is not an ONNX model, but looks like {format}");
    }
    // Writers put the fields in order, and the first is a small IR version.
    if !matches!(bytes, [0x08, 1..=0x7f, ..]) {
        return "it is not an ONNX model".into();
    }
    let mut rest = bytes;
    while !rest.is_empty() {
        let Some(field) = wire::next_field(&mut rest) else {
            // Some downloaders size the file first, and fill it in later.
            let is_unfinished = rest.iter().all(|&byte| byte == 0);
            return if is_unfinished { format!("the file is incomplete; {CUT_OFF}") } else { otherwise };
        };
        match rest.get(field.len..) {
            Some(after) => rest = after,
            None => return format!("the file ends at least {} bytes early; {CUT_OFF}", field.len - rest.len()),
        }
    }
    otherwise
}

fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start();
    Some(match bytes {
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "one in ONNX Runtime's .ort format; use the .onnx file",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "a TensorFlow Lite model; export it to ONNX",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a PyTorch checkpoint",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [0x1f, 0x8b, ..] => "a gzip archive; unpack it",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file",
        _ if text.starts_with(b"<") => "a web page; download the raw file",
        _ if text.starts_with(b"{") => "JSON",
        _ => return None,
    })
}
