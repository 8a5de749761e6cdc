//! Compiled models, in which an EPContext node stands for each partition. docs/compiled-models.md has the format.
//!
//! What is stored is an ONNX graph, never a shader or a plan. So it suits every device, and is read back by the
//! importer, with all its checks.

mod encode;
mod expand;
mod record;

pub use expand::expand;
pub use record::{FORMAT, Record};

use crate::{Attribute, Node};

pub const OP_TYPE: &str = "EPContext";
pub const DOMAIN: &str = "com.microsoft";
/// The `source` of vonnx's nodes, under whichever name the provider runs.
const SOURCE: &str = "VulkanExecutionProvider";

/// Whether a node stands for a partition that vonnx compiled.
pub fn is_context(node: &Node) -> bool {
    (node.op_type.as_str(), node.domain.as_str()) == (OP_TYPE, DOMAIN)
        && matches!(node.attributes.get("source"), Some(Attribute::String(source)) if source == SOURCE)
}

/// The attributes of a record's node. With no `file`, the record is embedded.
pub fn attributes(record: &Record, file: Option<&str>) -> Vec<(&'static str, Attribute)> {
    vec![
        ("source", Attribute::String(SOURCE.into())),
        ("ep_sdk_version", Attribute::String(env!("CARGO_PKG_VERSION").into())),
        ("partition_name", Attribute::String(record.name())),
        ("embed_mode", Attribute::Int(file.is_none().into())),
        ("ep_cache_context", Attribute::String(file.map_or_else(|| record.to_text(), str::to_owned))),
    ]
}
