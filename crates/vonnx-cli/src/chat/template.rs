//! The flags for what the chat template is given.

use clap::Args;
use serde_json::{Map, Value};
use vonnx::genai::Chat;

#[derive(Args)]
pub struct TemplateArguments {
    /// The system prompt [default: the chat template's]
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,

    /// Whether a reasoning model thinks before it answers [default: the chat template's]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    think: Option<bool>,

    /// Set a variable of the chat template, to JSON or else to text; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    template_var: Vec<(String, Value)>,

    /// Continue each prompt as plain text, for a model that has no chat template
    #[arg(long, conflicts_with_all = ["system", "think", "template_var"])]
    pub raw: bool,
}

impl TemplateArguments {
    /// A chat with the variables, and no message yet.
    pub fn blank_chat(&self) -> vonnx::Result<Chat> {
        let think = self.think.map(|think| ("enable_thinking".to_owned(), think.into()));
        let variables: Map<_, _> = self.template_var.iter().cloned().chain(think).collect();
        Chat::new().variables(&Value::Object(variables).to_string())
    }
}

fn variable(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
