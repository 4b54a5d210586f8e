//! A request to generate content.

use deckhand_core::{
    answer::{Call, Message, Part},
    image::MediaType,
};
use serde::Serialize;
use serde_json::{Map, Value};

use super::OWN_ID_PREFIX;
use crate::model::{
    catalog::Thinking,
    effort::{Effort, Level},
    wire::encode::{Items, NO_SIGNATURE, Query, arguments},
};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fields {
    tools: Option<[Tool; 1]>,
    generation_config: Option<GenerationConfig>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool {
    function_declarations: Vec<Function>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Function {
    name: &'static str,
    description: &'static str,
    parameters_json_schema: &'static Value,
}

#[serde_with::skip_serializing_none]
#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct GenerationConfig {
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    thinking_config: Option<ThinkingConfig>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct ThinkingConfig {
    #[serde(flatten)]
    amount: Amount,
    include_thoughts: bool,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Amount {
    ThinkingLevel(&'static str),
    ThinkingBudget(u32),
}

#[derive(Serialize)]
struct SentContent<'a> {
    role: &'static str,
    parts: Vec<SentPart<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SentPart<'a> {
    #[serde(flatten)]
    data: Data<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thought_signature: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Data<'a> {
    Text(&'a str),
    #[serde(rename = "inlineData", rename_all = "camelCase")]
    Inline {
        mime_type: MediaType,
        data: &'a str,
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        args: &'a Map<String, Value>,
    },
    FunctionResponse {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
        name: &'a str,
        response: FunctionResult<'a>,
    },
}

#[derive(Serialize)]
struct FunctionResult<'a> {
    name: &'a str,
    content: &'a str,
}

impl Fields {
    pub fn new(query: &Query) -> Self {
        let parameters = query.parameters;
        let functions = query.tools().iter().map(|tool| Function {
            name: &tool.name,
            description: &tool.description,
            parameters_json_schema: &tool.parameters,
        });
        let tool = Tool {
            function_declarations: functions.collect(),
        };
        let config = GenerationConfig {
            temperature: parameters.temperature,
            max_output_tokens: query.output_limit(),
            thinking_config: parameters.effort.map(|effort| ThinkingConfig {
                amount: effort.into(),
                include_thoughts: parameters.shows_reasoning,
            }),
        };
        Self {
            tools: (!query.tools().is_empty()).then_some([tool]),
            generation_config: (config != GenerationConfig::default()).then_some(config),
        }
    }
}

impl From<Effort> for Amount {
    fn from(effort: Effort) -> Self {
        Self::ThinkingLevel(match effort {
            Effort::Tokens(tokens) => return Self::ThinkingBudget(tokens),
            Effort::Level(Level::Off | Level::Minimal) => "MINIMAL",
            Effort::Level(Level::Low) => "LOW",
            Effort::Level(Level::Medium) => "MEDIUM",
            Effort::Level(Level::High) => "HIGH",
            Effort::Level(Level::ExtraHigh | Level::Max) => "XHIGH",
        })
    }
}

pub fn write_message(query: &Query, index: usize, history: &mut Items) -> serde_json::Result<()> {
    let content = match query.message(index) {
        Message::User(text, images) => {
            let images = query.images(images).map(|(image, data)| Data::Inline {
                mime_type: image.media_type,
                data,
            });
            user([Data::Text(text)].into_iter().chain(images))
        }
        Message::Results(results) => {
            user(results.iter().map(|(call, text)| Data::FunctionResponse {
                id: given_id(call),
                name: &call.name,
                response: FunctionResult {
                    name: &call.name,
                    content: text,
                },
            }))
        }
        Message::Assistant { asked, answer, .. } => SentContent {
            role: "model",
            parts: reply_parts(query, &query.parts_to_send(index, asked, answer)),
        },
    };
    history.push(&content)
}

fn user<'a>(data: impl IntoIterator<Item = Data<'a>>) -> SentContent<'a> {
    let parts = data.into_iter().map(|data| SentPart {
        data,
        thought_signature: None,
    });
    SentContent {
        role: "user",
        parts: parts.collect(),
    }
}

/// An answer holds each signature just before the part that it came on.
fn reply_parts<'a>(query: &Query, parts: &[&'a Part]) -> Vec<SentPart<'a>> {
    let mut sent = Vec::new();
    let mut pending_signature = None;
    for part in parts {
        let data = match part {
            Part::Text(text) => Data::Text(text),
            Part::Call(call) => Data::FunctionCall {
                id: given_id(call),
                name: &call.name,
                args: arguments(call),
            },
            Part::Signature(signature) => {
                pending_signature = Some(signature.as_str());
                continue;
            }
            Part::Reasoning(_) | Part::Opaque(_) | Part::Phase(_) => continue,
        };
        sent.push(SentPart {
            data,
            thought_signature: pending_signature.take(),
        });
    }
    // A stream's signature may come last, on an empty text.
    if let Some(signature) = pending_signature
        && let Some(last) = sent.last_mut()
    {
        last.thought_signature.get_or_insert(signature);
    }
    let first_call = sent
        .iter_mut()
        .find(|part| matches!(part.data, Data::FunctionCall { .. }));
    if let Some(call) = first_call
        && query.plan.facts.thinking == Some(Thinking::Effort)
    {
        call.thought_signature.get_or_insert(NO_SIGNATURE);
    }
    sent
}

fn given_id(call: &Call) -> Option<&str> {
    let was_given = !call.id.is_empty() && !call.id.starts_with(OWN_ID_PREFIX);
    was_given.then_some(&call.id)
}
