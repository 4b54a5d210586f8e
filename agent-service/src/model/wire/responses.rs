//! OpenAI's Responses, without stored state: each request carries the whole history.

use deckhand_core::answer::{Answer, Message, Part};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    lenient::{Count, Lenient, List, Text},
    openai::{self, CacheOptions, Function, PromptDetails},
    protocol::{DecodeError, Protocol, Query, non_empty},
};
use crate::model::effort::Effort;

pub struct Responses;

impl Protocol for Responses {
    fn path(&self, _model_name: &str) -> String {
        "responses".to_owned()
    }

    fn headers(&self, key: &str) -> Vec<(&'static str, String)> {
        openai::headers(key)
    }

    fn encode(&self, query: &Query) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Request::new(query)?)
    }

    fn decode(&self, _query: &Query, body: &str) -> Result<Answer, DecodeError> {
        serde_json::from_str::<Response>(body)?.into_answer()
    }
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    input: Vec<Input<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Reasoning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'static str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_options: Option<CacheOptions>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool {
    Function(Function),
}

#[derive(Serialize)]
struct Reasoning {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Input<'a> {
    Message {
        role: &'static str,
        content: Vec<OutputText<'a>>,
    },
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
    PlainMessage {
        role: &'static str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "output_text")]
struct OutputText<'a> {
    text: &'a str,
}

impl<'a> Request<'a> {
    fn new(query: &Query<'a>) -> serde_json::Result<Self> {
        let settings = query.settings;
        let reasoning = query.effort.map(|effort| Reasoning {
            effort: Effort::openai_name(effort),
            summary: query.wants_reasoning().then_some("detailed"),
        });
        // The GPT-4 models do not reason, and refuse to be asked for it.
        let may_reason = query.wants_reasoning() || !query.name.starts_with("gpt-4");
        Ok(Self {
            model: query.name,
            stream: false,
            store: false,
            tools: query
                .tools()
                .iter()
                .map(Function::new)
                .map(Tool::Function)
                .collect(),
            input: input(query)?,
            temperature: settings.temperature,
            max_output_tokens: settings.max_output_tokens,
            reasoning,
            include: may_reason.then_some(["reasoning.encrypted_content"]),
            prompt_cache_key: openai::prompt_cache_key(query),
            prompt_cache_options: openai::prompt_cache_options(query)
                .filter(|_| names_openais_host(query)),
        })
    }
}

fn names_openais_host(query: &Query) -> bool {
    let base_url = query.settings.base_url.as_deref();
    let url = base_url.and_then(|url| reqwest::Url::parse(url).ok());
    url.is_some_and(|url| url.authority() == "api.openai.com")
}

fn input<'a>(query: &Query<'a>) -> serde_json::Result<Vec<Input<'a>>> {
    let mut input = Vec::with_capacity(query.request.messages.len());
    for message in query.request.messages {
        match message {
            Message::User(text) => input.push(Input::PlainMessage {
                role: "user",
                content: text,
            }),
            Message::Assistant { asked, answer } => {
                input.extend(reply_items(&query.parts_to_send(asked, answer))?);
            }
            Message::Results(results) => {
                input.extend(
                    results
                        .iter()
                        .map(|(call, text)| Input::FunctionCallOutput {
                            call_id: &call.id,
                            output: text,
                        }),
                );
            }
        }
    }
    Ok(input)
}

/// The reasoning comes first. Texts with no call between them make one message.
fn reply_items<'a>(parts: &[&'a Part]) -> serde_json::Result<Vec<Input<'a>>> {
    let mut items = Vec::new();
    for part in parts {
        if let Part::Signature(encrypted_content) = part {
            items.push(Input::Reasoning {
                encrypted_content,
                summary: [],
            });
        }
    }
    for part in parts {
        match (part, items.last_mut()) {
            (Part::Text(text), Some(Input::Message { content, .. })) => {
                content.push(OutputText { text })
            }
            (Part::Text(text), _) => items.push(Input::Message {
                role: "assistant",
                content: vec![OutputText { text }],
            }),
            (Part::Call(call), _) => items.push(Input::FunctionCall {
                call_id: &call.id,
                name: &call.name,
                arguments: openai::encode_arguments(call)?,
            }),
            (Part::Reasoning(_) | Part::Signature(_) | Part::Opaque(_), _) => {}
        }
    }
    Ok(items)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    model: Text,
    status: Text,
    output: Option<List<Output>>,
    usage: Lenient<Counts>,
}

/// Has the fields of each type of item that is read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Output {
    r#type: Text,
    summary: List<Content>,
    content: List<Content>,
    encrypted_content: Text,
    call_id: Text,
    name: Text,
    arguments: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    text: Text,
    refusal: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: Count,
    output_tokens: Count,
    input_tokens_details: Lenient<PromptDetails>,
}

impl Response {
    fn into_answer(self) -> Result<Answer, DecodeError> {
        let List(output) = self.output.ok_or(DecodeError::Missing("output"))?;
        let mut parts = Vec::new();
        let mut thoughts = Vec::new();
        for item in output {
            let contents = item.summary.0.into_iter().chain(item.content.0);
            let texts = contents
                .filter_map(|content| non_empty(content.text.0).or(non_empty(content.refusal.0)));
            match item.r#type.0.as_str() {
                "message" => parts.extend(texts.map(Part::Text)),
                "function_call" => parts.push(openai::decode_call(
                    item.call_id.0,
                    item.name.0,
                    item.arguments,
                )),
                "reasoning" => {
                    thoughts.extend(texts);
                    parts.extend(non_empty(item.encrypted_content.0).map(Part::Signature));
                }
                _ => {}
            }
        }
        let counts = self.usage.0;
        Ok(Answer {
            model: self.model.0,
            parts,
            aside: non_empty(thoughts.join("\n")),
            usage: openai::usage(
                &counts.input_tokens,
                &counts.output_tokens,
                &counts.input_tokens_details.0,
            ),
            is_cut_off: self.status.0 == "incomplete",
            tokens: None,
        })
    }
}
