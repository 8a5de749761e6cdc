//! Stable Diffusion: a text encoder, a UNet and a decoder, run in turn on one device.

mod folder;
mod image;
mod noise;
mod part;
mod pipeline;
mod request;
mod scheduler;
mod tokenizer;
mod update;

pub use folder::{INDEX, check_family, is_needed};
pub use image::Image;
pub use pipeline::Pipeline;
pub use request::Request;
pub use scheduler::Scheduler;
