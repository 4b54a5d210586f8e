//! A request for a response.

use deckhand_core::answer::{Message, Part};
use serde::Serialize;
use serde_json::Value;

use crate::model::{
    effort::Level,
    wire::{
        encode::{Items, Query},
        openai::{self, Function},
    },
};

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub struct Fields<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    reasoning: Option<Reasoning>,
    include: Option<[&'static str; 1]>,
    prompt_cache_key: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool {
    Function(Function),
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Reasoning {
    effort: Level,
    summary: Option<&'static str>,
}

/// Messages and calls go without their ids, since an item with an id is refused without the reasoning before it.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    Message {
        role: &'static str,
        content: Content<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    /// Of a journal that kept only the item's encrypted content.
    Reasoning {
        encrypted_content: &'a str,
        summary: [&'a str; 0],
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: String,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: &'a str,
    },
    #[serde(untagged)]
    Opaque(&'a Value),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Parts(Vec<ContentPart<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    InputText {
        text: &'a str,
    },
    InputImage {
        image_url: String,
        detail: &'static str,
    },
}

impl<'a> Fields<'a> {
    pub fn new(query: &'a Query<'a>) -> Self {
        let parameters = query.parameters;
        let tools = query.tools().iter().map(Function::new).map(Tool::Function);
        let reasoning = parameters.effort.map(|effort| Reasoning {
            effort: effort.level(),
            summary: parameters.shows_reasoning.then_some("detailed"),
        });
        let may_reason = query.plan.facts.thinking.is_some();
        Self {
            model: query.name(),
            stream: parameters.stream,
            store: false,
            tools: tools.collect(),
            temperature: parameters.temperature,
            max_output_tokens: query.output_limit(),
            reasoning,
            include: may_reason.then_some(["reasoning.encrypted_content"]),
            prompt_cache_key: openai::prompt_cache_key(query),
        }
    }
}

pub fn write_message(query: &Query, index: usize, history: &mut Items) -> serde_json::Result<()> {
    match query.message(index) {
        Message::User(text, images) => {
            let images = query
                .images(images)
                .map(|(image, base64)| ContentPart::InputImage {
                    image_url: image.data_url(base64),
                    detail: "auto",
                });
            let parts: Vec<_> = [ContentPart::InputText { text }]
                .into_iter()
                .chain(images)
                .collect();
            let content = match parts.len() {
                1 => Content::Text(text),
                _ => Content::Parts(parts),
            };
            history.push(&Input::Message {
                role: "user",
                content,
                phase: None,
            })
        }
        Message::Assistant { asked, answer, .. } => {
            write_reply(&query.parts_to_send(index, asked, answer), history)
        }
        Message::Results(results) => {
            for (call, output) in results {
                history.push(&Input::FunctionCallOutput {
                    call_id: &call.id,
                    output,
                })?;
            }
            Ok(())
        }
    }
}

fn write_reply(parts: &[&Part], history: &mut Items) -> serde_json::Result<()> {
    let mut phase = None;
    for part in parts {
        match part {
            Part::Phase(name) => phase = Some(name.as_str()),
            Part::Text(text) => history.push(&Input::Message {
                role: "assistant",
                content: Content::Text(text),
                phase: phase.take(),
            })?,
            Part::Call(call) => history.push(&Input::FunctionCall {
                call_id: &call.id,
                name: &call.name,
                arguments: openai::encode_arguments(call)?,
            })?,
            Part::Signature(encrypted_content) => history.push(&Input::Reasoning {
                encrypted_content,
                summary: [],
            })?,
            Part::Opaque(item) if item["type"] == "reasoning" => {
                history.push(&Input::Opaque(item))?
            }
            Part::Opaque(_) | Part::Reasoning(_) => {}
        }
    }
    Ok(())
}
