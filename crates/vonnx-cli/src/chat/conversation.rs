//! What has been said, and how much of it fits in the context.

use anyhow::{Result, anyhow, ensure};
use vonnx::genai::{Chat, Tokenizer};

use super::note;

pub struct Conversation<'a> {
    tokenizer: &'a Tokenizer,
    /// The system prompt, if any.
    opening: Chat,
    is_raw: bool,
    /// Messages and their replies.
    turns: Vec<(String, String)>,
}

impl<'a> Conversation<'a> {
    pub fn new(tokenizer: &'a Tokenizer, system: Option<&str>, is_raw: bool) -> Result<Self> {
        let mut conversation = Conversation { tokenizer, opening: Chat::new(), is_raw, turns: Vec::new() };
        conversation.encode(&[], "Hello").map_err(|error| anyhow!("{error}; --raw needs no template"))?;
        if let Some(system) = system {
            conversation.opening = Chat::new().message("system", system);
            conversation.encode(&[], "Hello")?;
        }
        Ok(conversation)
    }

    /// The tokens up to the start of the reply to `message`. The oldest turns are forgotten to leave `room` for it.
    pub fn prompt(&mut self, message: &str, context: usize, room: usize) -> Result<Vec<i32>> {
        let mut forgotten = 0;
        let mut tokens = self.encode(&self.turns, message)?;
        while tokens.len() + room.max(1) > context && forgotten < self.turns.len() {
            forgotten += 1;
            tokens = self.encode(&self.turns[forgotten..], message)?;
        }
        ensure!(!tokens.is_empty(), "the prompt is empty");
        ensure!(
            tokens.len() < context,
            "the prompt has {} tokens, but the context holds {context} with the reply",
            tokens.len()
        );
        if forgotten > 0 {
            note(format_args!("[the context is full: forgetting the first {forgotten} of {} turns]", self.turns.len()));
            self.turns.drain(..forgotten);
        }
        Ok(tokens)
    }

    pub fn record(&mut self, message: String, reply: String) {
        if !self.is_raw {
            self.turns.push((message, reply));
        }
    }

    pub fn clear(&mut self) {
        self.turns.clear();
    }

    fn encode(&self, turns: &[(String, String)], message: &str) -> vonnx::Result<Vec<i32>> {
        if self.is_raw {
            return self.tokenizer.encode(message);
        }
        let add =
            |chat: Chat, (message, reply): &(String, String)| chat.message("user", message).message("assistant", reply);
        let chat = turns.iter().fold(self.opening.clone(), add).message("user", message);
        self.tokenizer.encode(&self.tokenizer.apply_chat_template(&chat)?)
    }
}
