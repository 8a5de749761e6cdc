//! Text generation from the model folders that onnxruntime-genai's builder makes, and from Optimum's and
//! transformers.js's exports.
//!
//! ```no_run
//! use vonnx::genai::{Chat, Generator, GeneratorParams, Model, Tokenizer};
//!
//! let model = Model::new("./smollm2-int4")?;
//! let tokenizer = Tokenizer::new(&model)?;
//! let prompt = tokenizer.apply_chat_template(&Chat::new().message("user", "Why is the sky blue?"))?;
//!
//! let mut generator = Generator::new(&model, &GeneratorParams::new(&model).max_length(512))?;
//! generator.append_tokens(&tokenizer.encode(&prompt)?)?;
//! let mut stream = tokenizer.create_stream();
//! while !generator.is_done() {
//!     generator.generate_next_token()?;
//!     print!("{}", stream.decode(generator.next_tokens()[0])?);
//! }
//! # Ok::<(), vonnx::Error>(())
//! ```

mod chat;
mod config;
mod export;
mod generator;
mod model;
mod params;
mod tokenizer;

pub use chat::Chat;
pub use config::Config;
pub(crate) use config::FILE as CONFIG_FILE;
pub use generator::Generator;
pub use model::Model;
pub use params::GeneratorParams;
pub use tokenizer::{Tokenizer, TokenizerStream};
