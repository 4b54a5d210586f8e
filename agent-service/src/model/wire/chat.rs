//! Chat Completions, with the additions of OpenRouter, vLLM, SGLang, llama.cpp and DeepSeek.

use std::borrow::Cow;

use deckhand_core::answer::{Answer, Message, Part, TokenIds};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    claude::CacheControl,
    lenient::{self, Count, Lenient, List, Text},
    openai::{self, CacheOptions, Function, PromptDetails},
    protocol::{DecodeError, Protocol, Query, non_empty},
};
use crate::model::{effort::Effort, provider::Provider};

/// The models whose names begin so refuse `max_tokens`.
const TAKE_MAX_COMPLETION_TOKENS: [&str; 5] = ["gpt-5", "gpt-6", "o1", "o3", "o4"];

pub struct ChatCompletions;

impl Protocol for ChatCompletions {
    fn path(&self, _model_name: &str) -> String {
        "chat/completions".to_owned()
    }

    fn headers(&self, key: &str) -> Vec<(&'static str, String)> {
        openai::headers(key)
    }

    fn encode(&self, query: &Query) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Request::new(query)?)
    }

    fn decode(&self, query: &Query, body: &str) -> Result<Answer, DecodeError> {
        serde_json::from_str::<Response>(body)?.into_answer(query)
    }
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool>,
    messages: Vec<SentMessage<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(flatten)]
    output_limit: Option<OutputLimit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_cache_options: Option<CacheOptions>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    logprobs: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    return_token_ids: bool,
    #[serde(flatten)]
    openrouter: Option<OpenRouterOptions>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum OutputLimit {
    MaxTokens(u32),
    MaxCompletionTokens(u32),
}

#[derive(Serialize)]
struct OpenRouterOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<ReasoningBudget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<CacheControl>,
}

#[derive(Serialize)]
struct ReasoningBudget {
    max_tokens: u32,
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
        content: &'a str,
    },
    Assistant(SentReply<'a>),
    Tool {
        content: &'a str,
        tool_call_id: &'a str,
    },
}

#[derive(Default, Serialize)]
struct SentReply<'a> {
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<SentCall<'a>>,
    #[serde(skip_serializing_if = "str::is_empty")]
    reasoning_content: Cow<'a, str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasoning_details: Vec<&'a Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct SentCall<'a> {
    id: &'a str,
    function: SentFunction<'a>,
}

#[derive(Serialize)]
struct SentFunction<'a> {
    name: &'a str,
    arguments: String,
}

impl<'a> Request<'a> {
    fn new(query: &Query<'a>) -> serde_json::Result<Self> {
        let settings = query.settings;
        let tools = query.tools().iter().map(|tool| Tool {
            function: Function::new(tool),
        });
        let is_openrouter = query.provider == Provider::OpenRouter;
        Ok(Self {
            model: query.name,
            stream: false,
            tools: tools.collect(),
            messages: messages(query)?,
            temperature: settings.temperature,
            output_limit: settings
                .max_output_tokens
                .map(|tokens| OutputLimit::new(query.name, tokens)),
            reasoning_effort: query.effort.and_then(Effort::openai_name),
            prompt_cache_key: openai::prompt_cache_key(query),
            prompt_cache_options: openai::prompt_cache_options(query),
            logprobs: settings.token_ids,
            return_token_ids: settings.token_ids,
            openrouter: is_openrouter.then(|| OpenRouterOptions::new(query)),
        })
    }
}

impl OutputLimit {
    fn new(model_name: &str, tokens: u32) -> Self {
        if TAKE_MAX_COMPLETION_TOKENS
            .iter()
            .any(|prefix| model_name.starts_with(prefix))
        {
            Self::MaxCompletionTokens(tokens)
        } else {
            Self::MaxTokens(tokens)
        }
    }
}

impl OpenRouterOptions {
    fn new(query: &Query) -> Self {
        let reasoning = match query.effort {
            Some(Effort::Tokens(max_tokens)) => Some(ReasoningBudget { max_tokens }),
            _ => None,
        };
        // Other vendors' models cache without being asked.
        let is_claude = query.name.starts_with("anthropic/");
        Self {
            reasoning,
            cache_control: is_claude.then_some(CacheControl::Ephemeral),
        }
    }
}

fn messages<'a>(query: &Query<'a>) -> serde_json::Result<Vec<SentMessage<'a>>> {
    let mut messages = Vec::with_capacity(query.request.messages.len());
    for message in query.request.messages {
        match message {
            Message::User(text) => messages.push(SentMessage::User { content: text }),
            Message::Assistant { asked, answer } => {
                let reply = SentReply::new(query.parts_to_send(asked, answer))?;
                messages.push(SentMessage::Assistant(reply));
            }
            Message::Results(results) => {
                messages.extend(results.iter().map(|(call, text)| SentMessage::Tool {
                    content: text,
                    tool_call_id: &call.id,
                }));
            }
        }
    }
    Ok(messages)
}

impl<'a> SentReply<'a> {
    fn new(parts: Vec<&'a Part>) -> serde_json::Result<Self> {
        let mut reply = Self::default();
        for part in parts {
            match part {
                Part::Text(text) => append(&mut reply.content, "\n\n", text),
                Part::Reasoning(text) => append(&mut reply.reasoning_content, "\n", text),
                Part::Call(call) => reply.tool_calls.push(SentCall {
                    id: &call.id,
                    function: SentFunction {
                        name: &call.name,
                        arguments: openai::encode_arguments(call)?,
                    },
                }),
                Part::Opaque(block) if is_reasoning_detail(block) => {
                    reply.reasoning_details.push(block)
                }
                Part::Opaque(_) | Part::Signature(_) => {}
            }
        }
        Ok(reply)
    }
}

/// Copies nothing in the usual case of a single text.
fn append<'a>(joined: &mut Cow<'a, str>, separator: &str, text: &'a str) {
    if joined.is_empty() {
        *joined = Cow::Borrowed(text);
    } else {
        joined.to_mut().extend([separator, text]);
    }
}

fn is_reasoning_detail(block: &Value) -> bool {
    block["type"]
        .as_str()
        .is_some_and(|name| name.starts_with("reasoning."))
}

type Ids = Option<List<u32>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    model: Text,
    choices: List<Choice>,
    usage: Lenient<Counts>,
    /// Where vLLM puts them.
    prompt_token_ids: Ids,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    message: Lenient<Option<Reply>>,
    finish_reason: Text,
    logprobs: Lenient<Logprobs>,
    token_ids: Ids,
    /// Where SGLang puts them.
    prompt_token_ids: Ids,
    response_token_ids: Ids,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    /// A string, or a list of [`Chunk`]s.
    content: Option<Box<RawValue>>,
    refusal: Text,
    tool_calls: List<ToolCall>,
    reasoning: Text,
    reasoning_content: Text,
    reasoning_details: List<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    text: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolCall {
    id: Text,
    function: Lenient<CalledFunction>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CalledFunction {
    name: Text,
    arguments: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Logprobs {
    content: List<ScoredToken>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ScoredToken {
    /// Only llama.cpp gives it, and gives ids nowhere else.
    id: Lenient<Option<u32>>,
    logprob: Lenient<Option<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    prompt_tokens: Count,
    completion_tokens: Count,
    prompt_tokens_details: Lenient<PromptDetails>,
    /// In US dollars, if the server is OpenRouter.
    cost: Lenient<Option<f64>>,
}

impl Response {
    fn into_answer(self, query: &Query) -> Result<Answer, DecodeError> {
        let mut choice = self.choices.0.into_iter().next().unwrap_or_default();
        let reply = choice
            .message
            .0
            .take()
            .ok_or(DecodeError::Missing("choices"))?;
        let counts = self.usage.0;
        let mut usage = openai::usage(
            &counts.prompt_tokens,
            &counts.completion_tokens,
            &counts.prompt_tokens_details.0,
        );
        if query.provider == Provider::OpenRouter {
            usage.cost = counts.cost.0;
        }
        let is_cut_off = matches!(choice.finish_reason.0.as_str(), "length" | "content_filter");
        let wants_ids = query.settings.token_ids;
        Ok(Answer {
            model: self.model.0,
            usage,
            is_cut_off,
            tokens: wants_ids.then(|| choice.into_token_ids(self.prompt_token_ids)),
            ..reply.into_answer()?
        })
    }
}

impl Choice {
    fn into_token_ids(self, prompt_ids: Ids) -> TokenIds {
        let scored = self.logprobs.0.content.0;
        let completion = match self.token_ids.or(self.response_token_ids) {
            Some(List(ids)) => ids,
            None => scored.iter().filter_map(|token| token.id.0).collect(),
        };
        TokenIds {
            shared: 0,
            prompt: prompt_ids.or(self.prompt_token_ids).unwrap_or_default().0,
            completion,
            logprobs: scored.iter().filter_map(|token| token.logprob.0).collect(),
        }
    }
}

impl Reply {
    fn into_answer(self) -> serde_json::Result<Answer> {
        let mut answer = Answer::default();
        match non_empty(self.reasoning_content.0) {
            // DeepSeek and Kimi refuse a tool call that comes back without its reasoning.
            Some(text) if !self.tool_calls.0.is_empty() => answer.parts.push(Part::Reasoning(text)),
            text => answer.aside = non_empty(self.reasoning.0).or(text),
        }
        answer
            .parts
            .extend(self.reasoning_details.0.into_iter().map(Part::Opaque));

        let mut texts = content_texts(self.content.as_deref())?;
        texts.push(self.refusal.0);
        answer
            .parts
            .extend(texts.into_iter().filter_map(non_empty).map(Part::Text));

        for call in self.tool_calls.0 {
            let function = call.function.0;
            answer.parts.push(openai::decode_call(
                call.id.0,
                function.name.0,
                function.arguments,
            ));
        }
        Ok(answer)
    }
}

fn content_texts(content: Option<&RawValue>) -> serde_json::Result<Vec<String>> {
    let Some(content) = content else {
        return Ok(Vec::new());
    };
    if let Some(text) = lenient::parse(content)? {
        return Ok(vec![text]);
    }
    let List::<Chunk>(chunks) = serde_json::from_str(content.get())?;
    Ok(chunks.into_iter().map(|chunk| chunk.text.0).collect())
}
