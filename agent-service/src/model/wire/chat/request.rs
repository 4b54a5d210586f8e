//! A request for a chat completion.

use std::{borrow::Cow, collections::BTreeMap};

use deckhand_core::answer::{Call, Message, Part};
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::{
    effort::{Effort, Level},
    provider::Provider,
    wire::{
        encode::{CacheControl, Items, NO_SIGNATURE, Query},
        openai::{self, Function},
    },
};

/// Stands in for a reply between the results of calls and a user's message.
const RESULTS_READ: &str = "(results read)";

const USUAL_REASONING_FIELD: &str = "reasoning_content";

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Fields<'a> {
    model: &'a str,
    stream: bool,
    stream_options: Option<StreamOptions>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    temperature: Option<f64>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    reasoning_effort: Option<Level>,
    reasoning: Option<ReasoningBudget>,
    thinking: Option<ThinkingSwitch>,
    prompt_cache_key: Option<&'a str>,
    logprobs: Option<bool>,
    return_token_ids: Option<bool>,
}

#[derive(Serialize)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Serialize)]
struct ReasoningBudget {
    max_tokens: u32,
}

#[derive(PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ThinkingSwitch {
    Enabled,
    Disabled,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Tool {
    function: Function,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum SentMessage<'a> {
    User {
        content: Content<'a>,
    },
    Assistant(SentReply<'a>),
    Tool {
        content: Content<'a>,
        tool_call_id: &'a str,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<ContentPart<'a>>),
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct ContentPart<'a> {
    #[serde(flatten)]
    data: PartData<'a>,
    cache_control: Option<CacheControl>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum PartData<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Serialize)]
struct ImageUrl {
    url: String,
}

#[derive(Default, Serialize)]
struct SentReply<'a> {
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<SentCall<'a>>,
    /// By the name of the field that it came in.
    #[serde(flatten)]
    reasoning: BTreeMap<&'a str, &'a str>,
    /// OpenRouter's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<Cow<'a, Value>>,
    /// LiteLLM's, for Claude.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    thinking_blocks: Vec<&'a Value>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct SentCall<'a> {
    id: &'a str,
    function: SentFunction<'a>,
    extra_content: Option<Cow<'a, Value>>,
}

#[derive(Serialize)]
struct SentFunction<'a> {
    name: &'a str,
    arguments: String,
}

impl<'a> Fields<'a> {
    pub fn new(query: &'a Query<'a>) -> Self {
        let parameters = query.parameters;
        let vendor = query.vendor();
        let tools = query.tools().iter().map(|tool| Tool {
            function: Function::new(tool),
        });
        let asks_for_usage = parameters.stream && !vendor.refuses_stream_options;
        let (level, budget) = match parameters.effort {
            Some(Effort::Level(level)) => (Some(level), None),
            Some(Effort::Tokens(max_tokens)) => (None, Some(ReasoningBudget { max_tokens })),
            None => (None, None),
        };
        let thinking = level
            .filter(|_| vendor.has_thinking_switch)
            .map(|level| match level {
                Level::Off => ThinkingSwitch::Disabled,
                _ => ThinkingSwitch::Enabled,
            });
        let limit = query.output_limit();
        Self {
            model: query.name(),
            stream: parameters.stream,
            stream_options: asks_for_usage.then_some(StreamOptions {
                include_usage: true,
            }),
            tools: tools.collect(),
            temperature: parameters.temperature,
            max_tokens: limit.filter(|_| !parameters.max_completion_tokens),
            max_completion_tokens: limit.filter(|_| parameters.max_completion_tokens),
            reasoning_effort: level.filter(|_| thinking != Some(ThinkingSwitch::Disabled)),
            reasoning: budget,
            thinking,
            prompt_cache_key: openai::prompt_cache_key(query),
            logprobs: parameters.token_ids.then_some(true),
            return_token_ids: parameters.token_ids.then_some(true),
        }
    }
}

pub fn write_message(
    query: &Query,
    index: usize,
    is_cache_point: bool,
    history: &mut Items,
) -> serde_json::Result<()> {
    match query.message(index) {
        Message::User(text, images) => {
            let follows_results = matches!(query.previous(index), Some(Message::Results(_)));
            if follows_results && query.parameters.replies_after_results {
                history.push(&SentMessage::Assistant(SentReply {
                    content: RESULTS_READ.into(),
                    ..SentReply::default()
                }))?;
            }
            let urls = query
                .images(images)
                .map(|(image, base64)| image.data_url(base64));
            history.push(&SentMessage::User {
                content: Content::new(text, urls.collect(), is_cache_point),
            })
        }
        Message::Assistant { asked, answer, .. } => {
            let field = answer
                .reasoning_field
                .as_deref()
                .unwrap_or(USUAL_REASONING_FIELD);
            let keeps_signatures = query.keeps_signatures(index);
            let parts = query.parts_to_send(index, asked, answer);
            let reply = SentReply::new(query, parts, keeps_signatures, field)?;
            history.push(&SentMessage::Assistant(reply))
        }
        Message::Results(results) => {
            for (number, (call, text)) in (1..).zip(results) {
                history.push(&SentMessage::Tool {
                    content: Content::new(
                        text,
                        Vec::new(),
                        is_cache_point && number == results.len(),
                    ),
                    tool_call_id: &call.id,
                })?;
            }
            Ok(())
        }
    }
}

impl<'a> Content<'a> {
    fn new(text: &'a str, image_urls: Vec<String>, is_cache_point: bool) -> Self {
        if image_urls.is_empty() && !is_cache_point {
            return Self::Text(text);
        }
        let images = image_urls.into_iter().map(|url| PartData::ImageUrl {
            image_url: ImageUrl { url },
        });
        let data = [PartData::Text { text }].into_iter().chain(images);
        let unmarked = data.map(|data| ContentPart {
            data,
            cache_control: None,
        });
        let mut parts: Vec<_> = unmarked.collect();
        if is_cache_point && let Some(last) = parts.last_mut() {
            last.cache_control = Some(CacheControl::Ephemeral);
        }
        Self::Parts(parts)
    }
}

impl<'a> SentReply<'a> {
    fn new(
        query: &Query,
        parts: Vec<&'a Part>,
        keeps_signatures: bool,
        reasoning_field: &'a str,
    ) -> serde_json::Result<Self> {
        let mut sent = Self::default();
        for part in parts {
            match part {
                Part::Text(text) if sent.content.is_empty() => sent.content = text.into(),
                Part::Text(text) => sent.content.to_mut().extend(["\n\n", text]),
                Part::Reasoning(text) => {
                    sent.reasoning.insert(reasoning_field, text);
                }
                Part::Call(call) => sent.tool_calls.push(SentCall::new(call, keeps_signatures)?),
                Part::Opaque(block) => match block["type"].as_str().unwrap_or_default() {
                    "thinking" | "redacted_thinking" => sent.thinking_blocks.push(block),
                    name if name.starts_with("reasoning.") => {
                        sent.reasoning_details.push(Cow::Borrowed(block))
                    }
                    _ => {}
                },
                Part::Signature(_) | Part::Phase(_) => {}
            }
        }
        if query.name().contains("gemini") && !keeps_signatures {
            sent.excuse_missing_signature(query.vendor());
        }
        if !query.tools().is_empty() && query.vendor().requires_reasoning {
            sent.reasoning.entry(USUAL_REASONING_FIELD).or_insert(" ");
        }
        if !query.parameters.sends_plain_reasoning {
            sent.reasoning.clear();
        }
        Ok(sent)
    }

    /// Gateways that have no `reasoning_details` do this for themselves.
    fn excuse_missing_signature(&mut self, vendor: &Provider) {
        let Some(first) = self.tool_calls.first_mut() else {
            return;
        };
        if vendor.has_reasoning_details {
            self.reasoning_details = vec![Cow::Owned(json!({
                "type": "reasoning.encrypted",
                "format": "google-gemini-v1",
                "id": first.id,
                "index": 0,
                "data": NO_SIGNATURE,
            }))];
        } else if !vendor.is_gateway {
            let unsigned = json!({"google": {"thought_signature": NO_SIGNATURE}});
            first.extra_content = Some(Cow::Owned(unsigned));
        }
    }
}

impl<'a> SentCall<'a> {
    fn new(call: &'a Call, keeps_signatures: bool) -> serde_json::Result<Self> {
        let extra = call.extra.as_ref().filter(|_| keeps_signatures);
        Ok(Self {
            id: &call.id,
            function: SentFunction {
                name: &call.name,
                arguments: openai::encode_arguments(call)?,
            },
            extra_content: extra.map(Cow::Borrowed),
        })
    }
}
