//! What has been said, and how much of it fits in the context.

use anyhow::{Result, anyhow, ensure};
use vonnx::genai::{Chat, Tokenizer};

use super::note;
use super::template::TemplateArguments;
use super::thinking::Splitter;

pub struct Prompt {
    pub tokens: Vec<i32>,
    /// For the reply to it.
    pub splitter: Splitter,
}

pub struct Conversation<'a> {
    tokenizer: &'a Tokenizer,
    /// The template's variables, and any system prompt.
    opening: Chat,
    is_raw: bool,
    /// Messages and their replies.
    turns: Vec<(String, String)>,
}

impl<'a> Conversation<'a> {
    pub fn new(tokenizer: &'a Tokenizer, template: &TemplateArguments) -> Result<Self> {
        let (opening, is_raw) = (template.blank_chat()?, template.raw);
        let mut conversation = Conversation { tokenizer, opening, is_raw, turns: Vec::new() };
        conversation.encode(&[], "Hello").map_err(|error| anyhow!("{error}; --raw needs no template"))?;
        if let Some(system) = &template.system {
            conversation.opening = conversation.opening.message("system", system);
            conversation.encode(&[], "Hello")?;
        }
        Ok(conversation)
    }

    /// The tokens up to the start of the reply to `message`. The oldest turns are forgotten to leave `room` for it.
    pub fn prompt(&mut self, message: &str, context: usize, room: usize) -> Result<Prompt> {
        let mut forgotten = 0;
        let mut prompt = self.encode(&self.turns, message)?;
        while prompt.tokens.len() + room.max(1) > context && forgotten < self.turns.len() {
            forgotten += 1;
            prompt = self.encode(&self.turns[forgotten..], message)?;
        }
        let tokens = &prompt.tokens;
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
        Ok(prompt)
    }

    pub fn record(&mut self, message: String, reply: String) {
        if !self.is_raw {
            self.turns.push((message, reply));
        }
    }

    pub fn clear(&mut self) {
        self.turns.clear();
    }

    fn encode(&self, turns: &[(String, String)], message: &str) -> vonnx::Result<Prompt> {
        if self.is_raw {
            return Ok(Prompt { tokens: self.tokenizer.encode(message)?, splitter: Splitter::all_answer() });
        }
        let add =
            |chat: Chat, (message, reply): &(String, String)| chat.message("user", message).message("assistant", reply);
        let chat = turns.iter().fold(self.opening.clone(), add).message("user", message);
        let text = self.tokenizer.apply_chat_template(&chat)?;
        Ok(Prompt { tokens: self.tokenizer.encode(&text)?, splitter: Splitter::after(&text) })
    }
}
