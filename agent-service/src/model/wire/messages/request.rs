//! A request for a message.

use std::borrow::Cow;

use deckhand_core::{
    answer::{Call, Message, Part},
    image::MediaType,
};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::model::{
    effort::{Effort, Level, MIN_CLAUDE_BUDGET},
    provider::Cloud,
    wire::encode::{CacheControl, Items, Query, arguments},
};

const GO_ON: &str = "Go on.";

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Fields<'a> {
    /// A cloud has the model in its path, and the version here.
    model: Option<&'a str>,
    anthropic_version: Option<&'static str>,
    /// Bedrock has this in its path too.
    stream: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    thinking: Option<Thinking>,
    output_config: Option<OutputConfig>,
}

#[derive(Serialize)]
struct Tool {
    name: &'static str,
    description: &'static str,
    input_schema: &'static Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Thinking {
    Disabled,
    BetweenTools,
    Enabled { budget_tokens: u32 },
    Adaptive { display: &'static str },
}

#[derive(Serialize)]
struct OutputConfig {
    effort: Level,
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

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct UserBlock<'a> {
    #[serde(flatten)]
    block: SentBlock<'a>,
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
    Image {
        source: ImageSource<'a>,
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

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct ImageSource<'a> {
    media_type: MediaType,
    data: &'a str,
}

impl<'a> Fields<'a> {
    pub fn new(query: &'a Query<'a>) -> Self {
        let parameters = query.parameters;
        let tools = query.tools().iter().map(|tool| Tool {
            name: &tool.name,
            description: &tool.description,
            input_schema: &tool.parameters,
        });
        let cloud = query.plan.target.model.provider.cloud;
        let anthropic_version = match cloud {
            Some(Cloud::Aws) => Some("bedrock-2023-05-31"),
            Some(Cloud::Google) => Some("vertex-2023-10-16"),
            Some(Cloud::Azure) | None => None,
        };
        let output_config = match parameters.effort {
            Some(Effort::Level(effort)) if effort != Level::Off => Some(OutputConfig { effort }),
            _ => None,
        };
        Self {
            model: anthropic_version.is_none().then(|| query.name()),
            anthropic_version,
            stream: (cloud != Some(Cloud::Aws)).then_some(parameters.stream),
            tools: tools.collect(),
            max_tokens: query.output_limit(),
            temperature: parameters.temperature,
            thinking: thinking(query),
            output_config,
        }
    }
}

fn thinking(query: &Query) -> Option<Thinking> {
    match query.parameters.effort? {
        Effort::OFF if query.plan.facts.thinks_between_tools => Some(Thinking::BetweenTools),
        Effort::OFF => Some(Thinking::Disabled),
        Effort::Level(_) => Some(Thinking::Adaptive {
            display: "summarized",
        }),
        // The budget is part of the output limit, and must leave some of it.
        Effort::Tokens(asked) => {
            let limit = query.output_limit().unwrap_or(u32::MAX);
            let budget_tokens = if asked < limit {
                asked
            } else {
                MIN_CLAUDE_BUDGET.max(limit / 2)
            };
            (budget_tokens < limit).then_some(Thinking::Enabled { budget_tokens })
        }
    }
}

pub fn write_message(
    query: &Query,
    index: usize,
    is_cache_point: bool,
    history: &mut Items,
) -> serde_json::Result<()> {
    let sent = match query.message(index) {
        Message::User(text, images) => {
            let images = query.images(images).map(|(image, data)| SentBlock::Image {
                source: ImageSource {
                    media_type: image.media_type,
                    data,
                },
            });
            user(
                [SentBlock::Text { text }].into_iter().chain(images),
                is_cache_point,
            )
        }
        Message::Results(results) => {
            let blocks = results.iter().map(|(call, text)| SentBlock::ToolResult {
                tool_use_id: call_id(call),
                content: text,
            });
            // With a budget, a turn of calls must begin with its thinking. A text begins a new turn.
            let has_budget = matches!(query.parameters.effort, Some(Effort::Tokens(_)));
            let has_lost_thinking = has_budget && !query.keeps_signatures(index - 1);
            let new_turn = has_lost_thinking.then_some(SentBlock::Text { text: GO_ON });
            user(blocks.chain(new_turn), is_cache_point)
        }
        Message::Assistant { asked, answer, .. } => {
            let blocks = reply_blocks(&query.parts_to_send(index, asked, answer));
            let content = match blocks[..] {
                [SentBlock::Text { text }] => ReplyContent::Text(text),
                _ => ReplyContent::Blocks(blocks),
            };
            SentMessage::Assistant { content }
        }
    };
    history.push(&sent)
}

fn user<'a>(
    blocks: impl IntoIterator<Item = SentBlock<'a>>,
    is_cache_point: bool,
) -> SentMessage<'a> {
    let unmarked = blocks.into_iter().map(|block| UserBlock {
        block,
        cache_control: None,
    });
    let mut content: Vec<_> = unmarked.collect();
    if is_cache_point && let Some(last) = content.last_mut() {
        last.cache_control = Some(CacheControl::Ephemeral);
    }
    SentMessage::User { content }
}

/// In the order that they came in. An answer holds each thought as its signature and then its text.
fn reply_blocks<'a>(parts: &[&'a Part]) -> Vec<SentBlock<'a>> {
    let mut blocks = Vec::new();
    let mut pending_signature = None;
    for part in parts {
        match part {
            Part::Signature(signature) => pending_signature = Some(signature),
            Part::Reasoning(thinking) => {
                if let Some(signature) = pending_signature.take() {
                    blocks.push(SentBlock::Thinking {
                        thinking,
                        signature,
                    });
                }
            }
            Part::Opaque(block) => blocks.push(SentBlock::Opaque(block)),
            Part::Text(text) => blocks.push(SentBlock::Text { text }),
            Part::Call(call) => blocks.push(SentBlock::ToolUse {
                id: call_id(call),
                name: &call.name,
                input: arguments(call),
            }),
            Part::Phase(_) => {}
        }
    }
    blocks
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
