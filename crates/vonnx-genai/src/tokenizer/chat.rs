//! Finds a folder's chat template, and gives it a conversation as `transformers` would.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use vonnx_engine::{Error, Result};

use super::jinja;
use crate::json;

pub const CONFIG: &str = "tokenizer_config.json";
pub const OLD_SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub const TEMPLATE: &str = "chat_template.jinja";
pub const PROCESSOR_TEMPLATE: &str = "chat_template.json";

type Object = Map<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Chat {
    pub messages: Vec<Value>,
    pub tools: Option<Value>,
    /// Replaces the folder's.
    pub template: Option<String>,
    pub without_generation_prompt: bool,
    /// More for the template to read, such as `enable_thinking`.
    pub variables: Object,
}

impl Chat {
    pub fn add_message(&mut self, role: &str, content: &str) {
        self.messages.push(serde_json::json!({"role": role, "content": content}));
    }

    pub fn add_messages(&mut self, json: &str) -> Result<()> {
        let messages: Vec<Object> = parse(json, "the messages must be a JSON array of objects")?;
        self.messages.extend(messages.into_iter().map(Value::Object));
        Ok(())
    }

    pub fn set_tools(&mut self, json: &str) -> Result<()> {
        self.tools = Some(Value::Array(parse(json, "the tools must be a JSON array")?));
        Ok(())
    }

    pub fn add_variables(&mut self, json: &str) -> Result<()> {
        self.variables.extend(parse::<Object>(json, "a template's variables must be a JSON object")?);
        Ok(())
    }
}

fn parse<T: serde::de::DeserializeOwned>(json: &str, rule: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| Error::Invalid(format!("{rule}: {cause}")))
}

pub struct ChatTemplates {
    /// Where they come from, or else the folder.
    source: PathBuf,
    default: Option<String>,
    for_tools: Option<String>,
    /// `bos_token` and its like.
    special_tokens: Object,
}

impl ChatTemplates {
    pub(super) fn read(folder: &Path) -> Result<ChatTemplates> {
        let optional = |file: &str| json::read_if_present(&folder.join(file));
        let config = optional(CONFIG)?;
        let spelling = |(name, token): (&String, &Value)| {
            let text = token.as_str().or_else(|| token["content"].as_str())?;
            name.ends_with("_token").then(|| (name.clone(), Value::from(text)))
        };
        let sources = [&optional(OLD_SPECIAL_TOKENS)?, &config];
        let special_tokens = sources.into_iter().filter_map(Value::as_object).flatten().filter_map(spelling).collect();

        let (file, templates) = match config.get("chat_template").filter(|found| !found.is_null()) {
            _ if folder.join(TEMPLATE).exists() => (TEMPLATE, json::read_text(&folder.join(TEMPLATE))?.into()),
            Some(templates) => (CONFIG, templates.clone()),
            None => (PROCESSOR_TEMPLATE, optional(PROCESSOR_TEMPLATE)?["chat_template"].take()),
        };
        let named = |name: &str| templates.as_array()?.iter().find(|entry| entry["name"] == name)?["template"].as_str();
        let default = templates.as_str().or_else(|| named("default")).map(String::from);
        let for_tools = named("tool_use").map(String::from);
        let source = if templates.is_null() { folder.to_owned() } else { folder.join(file) };
        Ok(ChatTemplates { source, default, for_tools, special_tokens })
    }

    pub fn render(&self, chat: &Chat) -> Result<String> {
        let mut variables = self.special_tokens.clone();
        variables.insert("documents".into(), Value::Null);
        variables.insert("tools".into(), chat.tools.clone().unwrap_or_default());
        variables.extend(chat.variables.clone());
        variables.insert("messages".into(), chat.messages.clone().into());
        variables.insert("add_generation_prompt".into(), (!chat.without_generation_prompt).into());

        if let Some(template) = &chat.template {
            let rendered = jinja::render(template, &variables);
            return rendered.map_err(|cause| Error::Invalid(format!("the given chat template failed: {cause}")));
        }
        let source = self.source.display();
        let Some(template) = self.for_tools.as_ref().filter(|_| chat.tools.is_some()).or(self.default.as_ref()) else {
            return Err(Error::Model(format!("{source} has no chat template, so this model may not be made for chat")));
        };
        let rendered = jinja::render(template, &variables);
        rendered.map_err(|cause| Error::Model(format!("the chat template in {source} failed: {cause}")))
    }
}
