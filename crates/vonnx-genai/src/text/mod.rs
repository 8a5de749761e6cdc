//! Generates tokens from a folder that onnxruntime-genai's builder made, or from an export.

mod batch;
mod config;
mod decoder;
mod embedding;
pub mod export;
mod generator;
mod model;
mod rewrite;
mod stage;
mod warm_up;

pub use config::Config;
pub use generator::Generator;
pub use model::Model;
pub use warm_up::Sizes;

pub use crate::search::Search;
