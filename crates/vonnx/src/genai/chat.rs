//! What a chat template is given.

use crate::{Error, Result};

/// A conversation, for [`Tokenizer::apply_chat_template`](super::Tokenizer::apply_chat_template).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Chat(pub(super) vonnx_genai::tokenizer::Chat);

impl Chat {
    /// A conversation with no messages.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a message. The usual roles are `system`, `user` and `assistant`.
    pub fn message(mut self, role: &str, content: &str) -> Self {
        self.0.add_message(role, content);
        self
    }

    /// Adds messages of any form, such as tool calls, from a JSON array of objects.
    pub fn messages(mut self, json: &str) -> Result<Self> {
        self.0.add_messages(json).map_err(Error::from_engine)?;
        Ok(self)
    }

    /// Offers the model the tools in a JSON array.
    pub fn tools(mut self, json: &str) -> Result<Self> {
        self.0.set_tools(json).map_err(Error::from_engine)?;
        Ok(self)
    }

    /// Gives the template the variables in a JSON object, such as `{"enable_thinking": false}`.
    pub fn variables(mut self, json: &str) -> Result<Self> {
        self.0.add_variables(json).map_err(Error::from_engine)?;
        Ok(self)
    }

    /// Uses this Jinja template instead of the folder's.
    pub fn template(mut self, template: &str) -> Self {
        self.0.template = Some(template.to_owned());
        self
    }

    /// Whether the text ends with the start of the assistant's turn, as it does by default.
    pub fn add_generation_prompt(mut self, enabled: bool) -> Self {
        self.0.without_generation_prompt = !enabled;
        self
    }
}
