//! Gemini's `generateContent`.

use deckhand_core::answer::{Answer, Call, Message, Part, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    lenient::{Count, Lenient, List, Text},
    protocol::{DecodeError, Protocol, Query, arguments, non_empty},
};
use crate::model::effort::Effort;

/// Begins the id that Deckhand gives a call that came with none. Gemini is not sent such an id.
const OWN_ID_PREFIX: &str = "call#";

/// Gemini 3 refuses a turn whose first call is unsigned, but takes this for another model's call.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

/// The models with these in their names take a level of thinking, and the others a number of tokens.
const TAKE_THINKING_LEVEL: [&str; 2] = ["gemini-3", "gemma-4"];

/// Each `finishReason` of a reply that the output limit or a filter ended.
const CUT_OFF: [&str; 10] = [
    "MAX_TOKENS",
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "LANGUAGE",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
];

pub struct GenerateContent;

impl Protocol for GenerateContent {
    fn path(&self, model_name: &str) -> String {
        format!("models/{model_name}:generateContent")
    }

    fn headers(&self, key: &str) -> Vec<(&'static str, String)> {
        vec![("x-goog-api-key", key.to_owned())]
    }

    fn encode(&self, query: &Query) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Request::new(query))
    }

    fn decode(&self, _query: &Query, body: &str) -> Result<Answer, DecodeError> {
        serde_json::from_str::<Response>(body)?.into_answer()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[Tool; 1]>,
    contents: Vec<SentContent<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    generation_config: GenerationConfig,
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

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct GenerationConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking_config: Option<ThinkingConfig>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct ThinkingConfig {
    #[serde(flatten)]
    amount: Option<Amount>,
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

fn is_default(config: &GenerationConfig) -> bool {
    *config == GenerationConfig::default()
}

impl<'a> Request<'a> {
    fn new(query: &Query<'a>) -> Self {
        let functions = query.tools().iter().map(|tool| Function {
            name: &tool.name,
            description: &tool.description,
            parameters_json_schema: &tool.parameters,
        });
        let tool = Tool {
            function_declarations: functions.collect(),
        };
        let thinking_config = query.wants_reasoning().then(|| ThinkingConfig {
            amount: query
                .effort
                .and_then(|effort| Amount::new(query.name, effort)),
            include_thoughts: true,
        });
        let history = query.request.messages.iter();
        Self {
            tools: query.request.offers_tools.then_some([tool]),
            contents: history
                .map(|message| SentContent::new(query, message))
                .collect(),
            generation_config: GenerationConfig {
                temperature: query.settings.temperature,
                max_output_tokens: query.settings.max_output_tokens,
                thinking_config,
            },
        }
    }
}

impl Amount {
    fn new(model_name: &str, effort: Effort) -> Option<Self> {
        let takes_level = TAKE_THINKING_LEVEL
            .iter()
            .any(|family| model_name.contains(family));
        let (level, tokens) = match effort {
            Effort::Off => return None,
            Effort::Minimal => (Some("MINIMAL"), 1000),
            Effort::Low => (Some("LOW"), 1000),
            Effort::Medium => (Some("MEDIUM"), 8000),
            Effort::High | Effort::ExtraHigh | Effort::Max => (Some("HIGH"), 24_000),
            Effort::Tokens(tokens) => (None, tokens),
        };
        if takes_level {
            level.map(Self::ThinkingLevel)
        } else {
            Some(Self::ThinkingBudget(tokens))
        }
    }
}

impl<'a> SentContent<'a> {
    fn new(query: &Query, message: &'a Message<'a>) -> Self {
        match message {
            Message::User(text) => Self::user([Data::Text(text)]),
            Message::Results(results) => {
                Self::user(results.iter().map(|(call, text)| Data::FunctionResponse {
                    id: given_id(call),
                    name: &call.name,
                    response: FunctionResult {
                        name: &call.name,
                        content: text,
                    },
                }))
            }
            Message::Assistant { asked, answer } => Self {
                role: "model",
                parts: reply_parts(query.name, &query.parts_to_send(asked, answer)),
            },
        }
    }

    fn user(data: impl IntoIterator<Item = Data<'a>>) -> Self {
        let parts = data.into_iter().map(|data| SentPart {
            data,
            thought_signature: None,
        });
        Self {
            role: "user",
            parts: parts.collect(),
        }
    }
}

/// An answer holds each signature just before the part that it came on.
fn reply_parts<'a>(model_name: &str, parts: &[&'a Part]) -> Vec<SentPart<'a>> {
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
            Part::Reasoning(_) | Part::Opaque(_) => continue,
        };
        sent.push(SentPart {
            data,
            thought_signature: pending_signature.take(),
        });
    }
    let first_call = sent
        .iter_mut()
        .find(|part| matches!(part.data, Data::FunctionCall { .. }));
    if let Some(call) = first_call
        && model_name.contains("gemini-3")
    {
        call.thought_signature.get_or_insert(NO_SIGNATURE);
    }
    sent
}

fn given_id(call: &Call) -> Option<&str> {
    let was_given = !call.id.is_empty() && !call.id.starts_with(OWN_ID_PREFIX);
    was_given.then_some(&call.id)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    model_version: Text,
    candidates: Option<List<Candidate>>,
    usage_metadata: Lenient<Option<Counts>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    content: Lenient<Content>,
    finish_reason: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    parts: List<ReceivedPart>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReceivedPart {
    text: Text,
    /// The text is a summary of the model's thoughts.
    thought: Lenient<bool>,
    thought_signature: Text,
    function_call: Lenient<Option<FunctionCall>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionCall {
    id: Text,
    name: Text,
    args: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    prompt_token_count: Count,
    tool_use_prompt_token_count: Count,
    cached_content_token_count: Count,
    /// Leaves out the thoughts.
    candidates_token_count: Count,
    thoughts_token_count: Count,
}

impl Response {
    fn into_answer(self) -> Result<Answer, DecodeError> {
        // Thinking may use up the output limit and leave no content. It is paid for all the same.
        let counts = self.usage_metadata.0;
        if self.candidates.is_none() && counts.is_none() {
            return Err(DecodeError::Missing("candidates"));
        }
        let List(candidates) = self.candidates.unwrap_or_default();
        let candidate = candidates.into_iter().next().unwrap_or_default();

        let mut parts = Vec::new();
        let mut thoughts = String::new();
        for part in candidate.content.0.parts.0 {
            parts.extend(non_empty(part.thought_signature.0).map(Part::Signature));
            let text = part.text.0;
            if let Some(call) = part.function_call.0 {
                parts.push(Part::Call(call.into()));
            } else if part.thought.0 {
                thoughts.push_str(&text);
            } else if let Some(Part::Text(earlier)) = parts.last_mut() {
                earlier.push_str(&text);
            } else {
                parts.extend(non_empty(text).map(Part::Text));
            }
        }
        Ok(Answer {
            model: self.model_version.0,
            parts,
            aside: non_empty(thoughts),
            usage: counts.unwrap_or_default().usage(),
            is_cut_off: CUT_OFF.contains(&candidate.finish_reason.0.as_str()),
            tokens: None,
        })
    }
}

impl From<FunctionCall> for Call {
    fn from(call: FunctionCall) -> Self {
        let name = call.name.0;
        // Random, since another provider would refuse a history with the same id twice.
        let own_id = || format!("{OWN_ID_PREFIX}{name}#{}", fastrand::u32(..));
        Self {
            id: non_empty(call.id.0).unwrap_or_else(own_id),
            name,
            arguments: call.args,
        }
    }
}

impl Counts {
    fn usage(&self) -> Usage {
        Usage {
            prompt: self.prompt_token_count.tokens() + self.tool_use_prompt_token_count.tokens(),
            completion: self.candidates_token_count.tokens() + self.thoughts_token_count.tokens(),
            cached: self.cached_content_token_count.tokens(),
            cache_write: 0,
            cost: None,
        }
    }
}
