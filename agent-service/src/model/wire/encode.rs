//! What a request is made from, and the rules that all formats share for sending a history back.

use std::sync::LazyLock;

use deckhand_core::{
    answer::{Answer, Call, Message, Part},
    image::Image,
    prompt,
};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::model::{
    backend::Request,
    plan::{Parameters, Plan},
    provider::Provider,
};

/// Gemini 3 refuses a turn whose first call is unsigned, but takes this in place of a signature.
pub const NO_SIGNATURE: &str = "skip_thought_signature_validator";

/// What a server may add to a prompt before its first count is known: the tools, and a preamble.
const TEMPLATE_TOKENS: u64 = 512;

/// Providers refuse a message with no text.
static NO_REPLY: LazyLock<Part> = LazyLock::new(|| Part::Text("(no reply)".to_owned()));

static NO_ARGUMENTS: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);

/// A request, with the model and the parameters that it is for.
pub struct Query<'a> {
    /// The run's `PROVIDER/NAME`.
    pub asked: &'a str,
    pub plan: &'a Plan,
    /// The plan's, less what the server has refused since.
    pub parameters: &'a Parameters,
    pub request: &'a Request<'a>,
}

/// The items of a JSON array, each followed by a comma.
#[derive(Default)]
pub struct Items(Vec<u8>);

/// Asks for the prompt up to here to be cached.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CacheControl {
    Ephemeral,
}

impl Query<'_> {
    /// The model's name without its provider.
    pub fn name(&self) -> &str {
        &self.plan.target.model.name
    }

    pub fn vendor(&self) -> &'static Provider {
        self.plan.target.vendor()
    }

    pub fn tools(&self) -> &'static [prompt::Tool] {
        self.request.tools
    }

    /// Those of a message's `images` that are sent, each with its bytes in base64.
    pub fn images<'a>(&'a self, images: &'a [Image]) -> impl Iterator<Item = (&'a Image, &'a str)> {
        images.iter().filter_map(|image| {
            let base64 = self.request.images?.get(&image.blob)?;
            Some((image, base64.as_str()))
        })
    }

    /// No more than the window has room for, since servers refuse a request whose reply might not fit.
    pub fn output_limit(&self) -> Option<u32> {
        let limit = self.parameters.output_limit?;
        let Some(window) = self
            .request
            .window
            .filter(|_| !self.parameters.is_models_own_limit)
        else {
            return Some(limit);
        };
        // The newest part of the prompt's size is a guess.
        let prompt = self.request.tokens + self.request.tokens / 16 + TEMPLATE_TOKENS;
        let room = window.saturating_sub(prompt).max(window.div_ceil(32));
        Some(limit.min(room.try_into().unwrap_or(u32::MAX)))
    }

    pub fn message(&self, index: usize) -> &Message<'_> {
        &self.request.messages[index]
    }

    /// The message before the one at `index`.
    pub fn previous(&self, index: usize) -> Option<&Message<'_>> {
        self.request.messages[..index].last()
    }

    /// Whether the message at `index` is a reply of this model, behind the history that it was signed for.
    pub fn keeps_signatures(&self, index: usize) -> bool {
        let compactions = self
            .request
            .conversation
            .map(|conversation| conversation.compactions);
        let was_refused = self
            .parameters
            .refused_signatures
            .is_some_and(|(messages, after)| index < messages && Some(after) == compactions);
        match self.message(index) {
            Message::Assistant {
                asked,
                predates_compaction,
                ..
            } => *asked == self.asked && !predates_compaction && !was_refused,
            _ => false,
        }
    }

    /// What goes back of the answer at `index`. Reasoning goes only to the model that was `asked` for it. There is
    /// a text or a call among it, unless the server takes blank replies.
    pub fn parts_to_send<'a>(
        &self,
        index: usize,
        asked: &str,
        answer: &'a Answer,
    ) -> Vec<&'a Part> {
        let is_own = asked == self.asked;
        let keeps_signatures = self.keeps_signatures(index);
        let sends_blanks = self.parameters.sends_blank_replies();
        let is_sent = |part: &&Part| match part {
            Part::Text(text) => sends_blanks || !text.trim().is_empty(),
            Part::Call(_) | Part::Phase(_) => true,
            _ if part.is_signed() => keeps_signatures,
            _ => is_own,
        };
        let mut parts: Vec<_> = answer.parts.iter().filter(is_sent).collect();
        let has_reply = parts
            .iter()
            .any(|part| matches!(part, Part::Text(_) | Part::Call(_)));
        if !has_reply && !sends_blanks {
            parts.push(&NO_REPLY);
        }
        parts
    }
}

impl Items {
    pub fn push(&mut self, item: &impl Serialize) -> serde_json::Result<()> {
        serde_json::to_writer(&mut self.0, item)?;
        self.0.push(b',');
        Ok(())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Providers refuse arguments that are no object, even those that their own model wrote.
pub fn arguments(call: &Call) -> &Map<String, Value> {
    call.arguments.as_object().unwrap_or(&NO_ARGUMENTS)
}
