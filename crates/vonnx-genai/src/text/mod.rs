//! Generates tokens from a folder that onnxruntime-genai's builder made.

mod cache;
mod config;
mod decoder;
mod embedding;
mod generator;
mod model;
mod rehearsal;
mod rewrite;
mod sampler;
mod search;

pub use config::Config;
pub use generator::Generator;
pub use model::Model;
pub use rehearsal::Sizes;
pub use search::Search;
