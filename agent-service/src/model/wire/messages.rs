//! Anthropic's Messages.

use std::borrow::Cow;

use deckhand_core::answer::{Answer, Call, Message, Part, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    claude::{CacheControl, Claude, Thinking},
    lenient::{Count, Lenient, List, Text},
    protocol::{DecodeError, Protocol, Query, arguments},
};

const API_VERSION: &str = "2023-06-01";

/// Each `stop_reason` of a reply that the model did not finish. The last two are from gateways to other models.
const CUT_OFF: [&str; 5] = [
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "length",
    "content_filter",
];

pub struct Messages;

impl Protocol for Messages {
    fn path(&self, _model_name: &str) -> String {
        "messages".to_owned()
    }

    fn headers(&self, key: &str) -> Vec<(&'static str, String)> {
        vec![
            ("x-api-key", key.to_owned()),
            ("anthropic-version", API_VERSION.to_owned()),
        ]
    }

    fn encode(&self, query: &Query) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Request::new(query))
    }

    fn decode(&self, _query: &Query, body: &str) -> Result<Answer, DecodeError> {
        serde_json::from_str::<Response>(body)?.into_answer()
    }
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    messages: Vec<SentMessage<'a>>,
    max_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<Thinking>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig>,
}

#[derive(Serialize)]
struct Tool {
    name: &'static str,
    description: &'static str,
    input_schema: &'static Value,
    strict: bool,
}

#[derive(Serialize)]
struct OutputConfig {
    effort: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum SentMessage<'a> {
    /// Always blocks, since a plain string would change its shape while it carries the cache mark.
    User {
        content: Vec<UserBlock<'a>>,
    },
    Assistant {
        content: ReplyContent<'a>,
    },
}

#[derive(Serialize)]
struct UserBlock<'a> {
    #[serde(flatten)]
    block: SentBlock<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheControl>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ReplyContent<'a> {
    Text(&'a str),
    Blocks(Vec<SentBlock<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum SentBlock<'a> {
    Text {
        text: &'a str,
    },
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: &'a str,
        input: &'a Map<String, Value>,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: &'a str,
    },
    #[serde(untagged)]
    Opaque(&'a Value),
}

impl<'a> Request<'a> {
    fn new(query: &Query<'a>) -> Self {
        let claude = Claude::named(query.name);
        let tools = query.tools().iter().map(|tool| Tool {
            name: &tool.name,
            description: &tool.description,
            input_schema: &tool.parameters,
            strict: false,
        });
        let effort_name = query.effort.and_then(|effort| claude.effort_name(effort));
        Self {
            model: query.name,
            stream: false,
            tools: tools.collect(),
            messages: messages(query),
            max_tokens: query
                .settings
                .max_output_tokens
                .unwrap_or(claude.max_output_tokens),
            temperature: query.settings.temperature,
            thinking: query.effort.and_then(|effort| claude.thinking(effort)),
            output_config: effort_name.map(|effort| OutputConfig { effort }),
        }
    }
}

/// The history, with a mark at its end that asks for all of it to be cached.
fn messages<'a>(query: &Query<'a>) -> Vec<SentMessage<'a>> {
    let history = query.request.messages.iter();
    let mut messages: Vec<_> = history
        .map(|message| SentMessage::new(query, message))
        .collect();
    if let Some(SentMessage::User { content }) = messages.last_mut()
        && let Some(last_block) = content.last_mut()
    {
        last_block.cache_control = Some(CacheControl::Ephemeral);
    }
    messages
}

impl<'a> SentMessage<'a> {
    fn new(query: &Query, message: &'a Message<'a>) -> Self {
        match message {
            Message::User(text) => Self::user([SentBlock::Text { text }]),
            Message::Results(results) => {
                Self::user(results.iter().map(|(call, text)| SentBlock::ToolResult {
                    tool_use_id: call_id(call),
                    content: text,
                }))
            }
            Message::Assistant { asked, answer } => {
                let blocks = reply_blocks(&query.parts_to_send(asked, answer));
                let content = match blocks[..] {
                    [SentBlock::Text { text }] => ReplyContent::Text(text),
                    _ => ReplyContent::Blocks(blocks),
                };
                Self::Assistant { content }
            }
        }
    }

    fn user(blocks: impl IntoIterator<Item = SentBlock<'a>>) -> Self {
        let content = blocks.into_iter().map(|block| UserBlock {
            block,
            cache_control: None,
        });
        Self::User {
            content: content.collect(),
        }
    }
}

/// The thinking comes first, in its own order. An answer holds each thought as its signature and then its text.
fn reply_blocks<'a>(parts: &[&'a Part]) -> Vec<SentBlock<'a>> {
    let mut thoughts = Vec::new();
    let mut others = Vec::new();
    let mut pending_signature = None;
    for part in parts {
        match part {
            Part::Signature(signature) => pending_signature = Some(signature),
            Part::Reasoning(thinking) => {
                if let Some(signature) = pending_signature.take() {
                    thoughts.push(SentBlock::Thinking {
                        thinking,
                        signature,
                    });
                }
            }
            Part::Opaque(block) if block["type"] == "redacted_thinking" => {
                thoughts.push(SentBlock::Opaque(block))
            }
            Part::Opaque(block) => others.push(SentBlock::Opaque(block)),
            Part::Text(text) => others.push(SentBlock::Text { text }),
            Part::Call(call) => others.push(SentBlock::ToolUse {
                id: call_id(call),
                name: &call.name,
                input: arguments(call),
            }),
        }
    }
    thoughts.extend(others);
    thoughts
}

/// Anthropic refuses some characters that other providers put in their ids.
fn call_id(call: &Call) -> Cow<'_, str> {
    let is_refused = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    if call.id.contains(is_refused) {
        Cow::Owned(call.id.replace(is_refused, "_"))
    } else {
        Cow::Borrowed(&call.id)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    model: Text,
    content: Option<List<Block>>,
    stop_reason: Text,
    usage: Lenient<Counts>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Thinking {
        thinking: String,
        signature: String,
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
}

impl Response {
    fn into_answer(self) -> Result<Answer, DecodeError> {
        let List(blocks) = self.content.ok_or(DecodeError::Missing("content"))?;
        let mut parts = Vec::new();
        for block in blocks {
            match block {
                Block::Text { text } => parts.push(Part::Text(text)),
                Block::Thinking {
                    thinking,
                    signature,
                } => {
                    parts.extend([Part::Signature(signature), Part::Reasoning(thinking)]);
                }
                Block::ToolUse { id, name, input } => parts.push(Part::Call(Call {
                    id,
                    name,
                    arguments: input,
                })),
                Block::Other(block) => match block["type"].as_str() {
                    None | Some("text" | "thinking" | "tool_use") => {
                        return Err(DecodeError::IncompleteBlock);
                    }
                    Some(_) => parts.push(Part::Opaque(block)),
                },
            }
        }
        Ok(Answer {
            model: self.model.0,
            parts,
            usage: self.usage.0.usage(),
            is_cut_off: CUT_OFF.contains(&self.stop_reason.0.as_str()),
            ..Answer::default()
        })
    }
}

impl Counts {
    fn usage(&self) -> Usage {
        let cached = self.cache_read_input_tokens.tokens();
        let cache_write = self.cache_creation_input_tokens.tokens();
        Usage {
            prompt: self.input_tokens.tokens() + cached + cache_write,
            completion: self.output_tokens.tokens(),
            cached,
            cache_write,
            cost: None,
        }
    }
}
