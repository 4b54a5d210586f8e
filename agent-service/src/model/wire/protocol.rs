//! What each wire format implements, and the rules that they share for sending a history back.

use std::sync::LazyLock;

use deckhand_core::{
    answer::{Answer, Call, Part},
    prompt,
    settings::ModelSettings,
};
use serde_json::{Map, Value};

use crate::model::{backend::Request, effort::Effort, provider::Provider};

/// Providers refuse a message with no text.
static NO_REPLY: LazyLock<Part> = LazyLock::new(|| Part::Text("(no reply)".to_owned()));

static NO_ARGUMENTS: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);

pub trait Protocol: Sync {
    /// Follows the base URL's final slash.
    fn path(&self, model_name: &str) -> String;

    fn headers(&self, key: &str) -> Vec<(&'static str, String)>;

    fn encode(&self, query: &Query) -> serde_json::Result<Vec<u8>>;

    /// Leaves the answer's `model` empty if the response names none.
    fn decode(&self, query: &Query, body: &str) -> Result<Answer, DecodeError>;
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has no {0}")]
    Missing(&'static str),
    #[error("one of its blocks lacks a field")]
    IncompleteBlock,
}

/// A request, with the model and the settings that it is for.
pub struct Query<'a> {
    pub provider: Provider,
    /// The model's name without its provider.
    pub name: &'a str,
    pub settings: &'a ModelSettings,
    pub effort: Option<Effort>,
    pub request: &'a Request<'a>,
}

impl Query<'_> {
    pub fn tools(&self) -> &'static [prompt::Tool] {
        if self.request.offers_tools {
            &prompt::TOOLS
        } else {
            &[]
        }
    }

    /// Whether the user asked for reasoning, whose text is then asked for too.
    pub fn wants_reasoning(&self) -> bool {
        self.effort.is_some_and(|effort| effort != Effort::Off)
    }

    /// What goes back of an answer that the model `asked` gave. There is always a text or a call among it.
    pub fn parts_to_send<'a>(&self, asked: &str, answer: &'a Answer) -> Vec<&'a Part> {
        let is_own = asked == self.settings.name;
        let is_sent = |part: &&Part| match part {
            Part::Text(text) => !text.trim().is_empty(),
            Part::Call(_) => true,
            Part::Reasoning(_) | Part::Signature(_) | Part::Opaque(_) => is_own,
        };
        let mut parts: Vec<_> = answer.parts.iter().filter(is_sent).collect();
        let has_reply = parts
            .iter()
            .any(|part| matches!(part, Part::Text(_) | Part::Call(_)));
        if !has_reply {
            parts.push(&NO_REPLY);
        }
        parts
    }
}

/// Providers refuse arguments that are no object, even those that their own model wrote.
pub fn arguments(call: &Call) -> &Map<String, Value> {
    call.arguments.as_object().unwrap_or(&NO_ARGUMENTS)
}

pub fn non_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
