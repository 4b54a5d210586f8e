//! A message, whole or as the events that build it.

use deckhand_core::answer::{Answer, Call, Part, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::model::price::Terms;
use crate::model::wire::{
    decode::{DecodeError, Decoder, Finish, Flow, Progress, Received, update, written_call},
    lenient::{Count, Lenient, List, Text},
};

/// Has the fields of each type of event that is read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: Text,
    message: Lenient<Message>,
    index: Lenient<Option<u64>>,
    content_block: Option<Block>,
    delta: Lenient<Delta>,
    usage: Lenient<Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    model: Text,
    content: Option<List<Block>>,
    stop_reason: Text,
    stop_details: Lenient<StopDetails>,
    usage: Lenient<Counts>,
}

/// Of a block, or of the message.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    text: Text,
    thinking: Text,
    signature: Text,
    partial_json: Text,
    stop_reason: Text,
    stop_details: Lenient<StopDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StopDetails {
    category: Text,
    explanation: Text,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
        #[serde(default)]
        signature: Option<String>,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default)]
        input: Value,
    },
    /// One of another type, or one of those above that lacks a field.
    #[serde(untagged)]
    Other(Value),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    /// Leaves out what the cache read and wrote.
    input_tokens: Count,
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,
    output_tokens: Count,
    cache_creation: Lenient<CacheWrites>,
    speed: Text,
    inference_geo: Text,
    /// A gateway's, in US dollars.
    cost: Lenient<Option<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CacheWrites {
    ephemeral_1h_input_tokens: Count,
}

struct PartialBlock {
    index: Option<u64>,
    block: Block,
    /// The block's `input` as it streams.
    json: String,
}

/// What the events so far add up to.
#[derive(Default)]
pub struct Response {
    model: String,
    blocks: Vec<PartialBlock>,
    counts: Counts,
    finish: Option<Finish>,
    has_message_delta: bool,
}

impl Decoder for Response {
    fn event(&mut self, data: &str, progress: &mut Progress) -> Result<Flow, DecodeError> {
        let event: Event = serde_json::from_str(data)?;
        match event.r#type.0.as_str() {
            "message_start" => self.add_message(event.message.0, progress)?,
            "content_block_start" => {
                let block = event.content_block.ok_or(DecodeError::IncompleteBlock)?;
                progress.kept_item(data.len());
                self.add_block(event.index.0, block, progress)?;
            }
            "content_block_delta" => self.add_delta(event.index.0, event.delta.0, progress)?,
            "message_delta" => {
                self.has_message_delta = true;
                self.counts.update(event.usage.0);
                self.set_finish(&event.delta.0.stop_reason.0, event.delta.0.stop_details.0);
            }
            // A gateway may close a message that its provider broke off.
            "message_stop" if !self.has_message_delta && self.finish.is_none() => {
                return Err(DecodeError::Missing("reason for its end"));
            }
            "message_stop" => return Ok(Flow::End),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn body(&mut self, body: &str, progress: &mut Progress) -> Result<(), DecodeError> {
        let message: Message = serde_json::from_str(body)?;
        if message.content.is_none() {
            return Err(DecodeError::Missing("content"));
        }
        self.add_message(message, progress)
    }

    fn finish(self: Box<Self>) -> Received {
        let mut parts = Vec::new();
        for PartialBlock { block, json, .. } in self.blocks {
            match block {
                Block::Text { text } => parts.push(Part::Text(text)),
                Block::Thinking {
                    thinking,
                    signature,
                } => {
                    parts.push(Part::Signature(signature.unwrap_or_default()));
                    parts.push(Part::Reasoning(thinking));
                }
                Block::ToolUse { id, name, input } if json.is_empty() => {
                    parts.push(Part::Call(Call::new(id, name, input)));
                }
                Block::ToolUse { id, name, .. } => {
                    parts.push(Part::Call(written_call(id, name, json)))
                }
                Block::Other(mut block) => {
                    if let Ok(input) = serde_json::from_str(&json) {
                        block["input"] = input;
                    }
                    parts.push(Part::Opaque(block));
                }
            }
        }
        Received {
            answer: Answer {
                model: self.model,
                parts,
                usage: self.counts.usage(),
                ..Answer::default()
            },
            finish: self.finish,
            terms: self.counts.terms(),
        }
    }
}

impl Response {
    fn add_message(
        &mut self,
        message: Message,
        progress: &mut Progress,
    ) -> Result<(), DecodeError> {
        // A gateway that starts over with another provider begins the message again.
        self.blocks.clear();
        update(&mut self.model, message.model.0);
        self.counts.update(message.usage.0);
        self.set_finish(&message.stop_reason.0, message.stop_details.0);
        for (index, block) in (0..).zip(message.content.unwrap_or_default().0) {
            self.add_block(Some(index), block, progress)?;
        }
        Ok(())
    }

    fn add_block(
        &mut self,
        index: Option<u64>,
        block: Block,
        progress: &mut Progress,
    ) -> Result<(), DecodeError> {
        match &block {
            Block::Text { text } => progress.text(text),
            Block::Thinking { thinking, .. } => progress.reasoning(thinking),
            Block::ToolUse { .. } => {}
            Block::Other(other) => {
                if matches!(
                    other["type"].as_str(),
                    None | Some("text" | "thinking" | "tool_use")
                ) {
                    return Err(DecodeError::IncompleteBlock);
                }
            }
        }
        self.blocks.push(PartialBlock {
            index,
            block,
            json: String::new(),
        });
        Ok(())
    }

    fn add_delta(
        &mut self,
        index: Option<u64>,
        delta: Delta,
        progress: &mut Progress,
    ) -> Result<(), DecodeError> {
        let partial = self
            .blocks
            .iter_mut()
            .rfind(|partial| partial.index == index);
        let partial = partial.ok_or(DecodeError::Missing("start for one of its blocks"))?;
        progress.kept(delta.signature.0.len() + delta.partial_json.0.len());
        match &mut partial.block {
            Block::Text { text } => {
                progress.text(&delta.text.0);
                text.push_str(&delta.text.0);
            }
            Block::Thinking {
                thinking,
                signature,
            } => {
                progress.reasoning(&delta.thinking.0);
                thinking.push_str(&delta.thinking.0);
                update(signature.get_or_insert_default(), delta.signature.0);
            }
            Block::ToolUse { .. } | Block::Other(_) => partial.json.push_str(&delta.partial_json.0),
        }
        Ok(())
    }

    fn set_finish(&mut self, reason: &str, details: StopDetails) {
        let words = match (details.category.0, details.explanation.0) {
            (category, explanation) if category.is_empty() => explanation,
            (category, explanation) => format!("{explanation} (category: {category})"),
        };
        if let Some(finish) = Finish::of(reason, words.trim()) {
            self.finish = Some(finish);
        }
    }
}

impl Counts {
    /// A later event has the totals so far, of the counts that it has at all.
    fn update(&mut self, later: Self) {
        for (own, given) in [
            (&mut self.input_tokens, later.input_tokens),
            (
                &mut self.cache_read_input_tokens,
                later.cache_read_input_tokens,
            ),
            (
                &mut self.cache_creation_input_tokens,
                later.cache_creation_input_tokens,
            ),
            (&mut self.output_tokens, later.output_tokens),
            (
                &mut self.cache_creation.0.ephemeral_1h_input_tokens,
                later.cache_creation.0.ephemeral_1h_input_tokens,
            ),
        ] {
            if given.0 > 0 {
                *own = given;
            }
        }
        update(&mut self.speed.0, later.speed.0);
        update(&mut self.inference_geo.0, later.inference_geo.0);
        self.cost.0 = later.cost.0.or(self.cost.0);
    }

    fn terms(&self) -> Terms {
        Terms {
            hour_cache_write: self.cache_creation.0.ephemeral_1h_input_tokens.tokens(),
            ..Terms::labelled(&[&self.speed.0, &self.inference_geo.0])
        }
    }

    fn usage(&self) -> Usage {
        let cached = self.cache_read_input_tokens.tokens();
        let cache_write = self.cache_creation_input_tokens.tokens();
        Usage {
            prompt: self.input_tokens.tokens() + cached + cache_write,
            completion: self.output_tokens.tokens(),
            cached,
            cache_write,
            cost: self.cost.0.filter(|cost| *cost >= 0.0),
        }
    }
}
