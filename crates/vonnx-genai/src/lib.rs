//! Text and image generation: what surrounds the models that the engine runs.

pub mod diffusion;
pub mod json;
mod search;
mod state;
mod tensors;
pub mod text;
pub mod tokenizer;
