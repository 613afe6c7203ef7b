//! Laying out a conversation with a model's own Jinja template.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, context};
use serde_json::{Value, json};

use crate::checkpoint::{CHAT_TEMPLATE, Checkpoint, TOKENIZER_CONFIG};

/// Thousands of times what a real template needs for two messages. It stops one that would loop for days.
const MOST_INSTRUCTIONS: u64 = 1_000_000;

pub struct ChatTemplate {
    source: String,
    /// `bos_token` and the like, which a template may use.
    special_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    /// The model's template, if it has one.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<ChatTemplate>> {
        let settings: Value =
            if checkpoint.has(TOKENIZER_CONFIG) { checkpoint.json(TOKENIZER_CONFIG)? } else { Value::Null };
        let source = match &settings["chat_template"] {
            _ if checkpoint.has(CHAT_TEMPLATE) => checkpoint.read(CHAT_TEMPLATE, |text| Ok(text.into()))?,
            Value::Null => return Ok(None),
            Value::String(source) => source.clone(),
            named => (named.as_array().into_iter().flatten())
                .find(|entry| entry["name"] == "default")
                .and_then(|entry| entry["template"].as_str())
                .context("tokenizer_config.json has no chat template named \"default\"")?
                .to_string(),
        };
        let special_tokens = (settings.as_object().into_iter().flatten())
            .filter(|(name, _)| name.ends_with("_token"))
            .filter_map(|(name, token)| {
                Some((name.clone(), token.get("content").unwrap_or(token).as_str()?.into()))
            })
            .collect();
        Ok(Some(ChatTemplate { source, special_tokens }))
    }

    /// The text up to where the assistant's answer starts. The messages are data, and never run as Jinja.
    pub fn render(&self, system: Option<&str>, user: &str) -> Result<String> {
        let turns = system.map(|system| ("system", system)).into_iter().chain([("user", user)]);
        let messages: Vec<_> =
            turns.map(|(role, content)| json!({"role": role, "content": content})).collect();
        let special_tokens = minijinja::Value::from_serialize(&self.special_tokens);
        let variables = context! { messages, add_generation_prompt => true, tools => (), documents => (), ..special_tokens };
        // Jinja reads every line ending as `\n`.
        let rendered = environment().render_str(&self.source.replace("\r\n", "\n"), variables);
        rendered.context("the chat template failed (--raw skips it)")
    }
}

/// The dialect that `transformers` gives its templates.
fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_fuel(Some(MOST_INSTRUCTIONS));
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    let failure = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    environment.add_function("raise_exception", move |message: String| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", move |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
            .map_err(|error| failure(error.to_string()))
    });
    environment
}
