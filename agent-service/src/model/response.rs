//! From a provider's response to an [`Answer`].
//!
//! OpenAI's two protocols are read from the raw body: genai trims their text, drops token ids, and fails on
//! a tool call whose arguments are no JSON, which is a reply that the model must be told about.

use genai::chat::{ChatResponse, ContentPart, StopReason};
use serde_json::Value;

use super::{Fault, FaultKind, Provider, endpoints::Target};
use deckhand_core::answer::{Answer, Call, Part, TokenIds, Usage, is_storable};

pub fn read(
    target: &Target,
    wants_token_ids: bool,
    result: genai::Result<ChatResponse>,
) -> Result<Answer, Fault> {
    let (body, read) = match result {
        Ok(mut response) => (
            response.captured_raw_body.take().unwrap_or_default(),
            Ok(response),
        ),
        Err(genai::Error::ChatResponseGeneration {
            response_body,
            cause,
            ..
        }) => (*response_body, Err(cause)),
        Err(error) => return Err(error.into()),
    };
    if let Some(fault) = Fault::in_body(&body) {
        return Err(fault);
    }
    let answer = match target.provider {
        Provider::OpenAi | Provider::OpenRouter => chat_completion(&body, wants_token_ids),
        Provider::OpenAiResponses => openai_response(&body),
        Provider::Anthropic => read.map(adapted),
        Provider::Gemini => gemini(&body, read),
    };
    let mut answer = answer.map_err(|cause| {
        Fault::new(
            FaultKind::Unavailable,
            &format!("the model's answer cannot be read: {cause}"),
        )
    })?;
    answer.parts.retain_mut(|part| match part {
        Part::Call(call) if !is_storable(&call.arguments) => {
            call.arguments = call.arguments.to_string().into();
            true
        }
        Part::Opaque(block) => is_storable(block),
        _ => true,
    });
    answer.model = body["model"]
        .as_str()
        .or(body["modelVersion"].as_str())
        .unwrap_or(&target.name)
        .to_owned();
    answer.usage.cost = body["usage"]["cost"]
        .as_f64()
        .filter(|_| target.provider == Provider::OpenRouter);
    Ok(answer)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

fn usage(prompt: &Value, completion: &Value, prompt_details: &Value) -> Usage {
    let (cached, cache_write) = (
        count(&prompt_details["cached_tokens"]),
        count(&prompt_details["cache_write_tokens"]),
    );
    Usage {
        prompt: count(prompt),
        completion: count(completion),
        cached,
        cache_write,
        cost: None,
    }
}

fn call(id: &Value, function: &Value) -> Part {
    let written = &function["arguments"];
    Part::Call(Call {
        id: text(id).unwrap_or_else(|| format!("call_{:016x}", fastrand::u64(..))),
        name: text(&function["name"]).unwrap_or_else(|| "unnamed".to_owned()),
        arguments: written
            .as_str()
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_else(|| written.clone()),
    })
}

fn chat_completion(body: &Value, wants_token_ids: bool) -> Result<Answer, String> {
    let (choice, counts) = (&body["choices"][0], &body["usage"]);
    let message = choice.get("message").ok_or("it has no choices")?;
    let calls = items(&message["tool_calls"]);
    // DeepSeek and Kimi refuse a tool call that comes back without its reasoning.
    let sent_back = text(&message["reasoning_content"]).filter(|_| !calls.is_empty());
    let aside = text(&message["reasoning"])
        .or_else(|| text(&message["reasoning_content"]))
        .filter(|_| sent_back.is_none());
    let chunks = items(&message["content"])
        .iter()
        .map(|chunk| &chunk["text"]);
    let parts = (sent_back.map(Part::Reasoning).into_iter())
        .chain(
            items(&message["reasoning_details"])
                .iter()
                .cloned()
                .map(Part::Opaque),
        )
        .chain(
            [&message["content"], &message["refusal"]]
                .into_iter()
                .chain(chunks)
                .filter_map(text)
                .map(Part::Text),
        )
        .chain(
            calls
                .iter()
                .map(|each| call(&each["id"], &each["function"])),
        );
    Ok(Answer {
        parts: parts.collect(),
        aside,
        usage: usage(
            &counts["prompt_tokens"],
            &counts["completion_tokens"],
            &counts["prompt_tokens_details"],
        ),
        is_cut_off: matches!(
            choice["finish_reason"].as_str(),
            Some("length" | "content_filter")
        ),
        tokens: wants_token_ids.then(|| token_ids(body, choice)),
        ..Answer::default()
    })
}

/// vLLM gives the prompt's ids at the top, SGLang in the choice, and llama.cpp only the completion's, among
/// the logprobs.
fn token_ids(body: &Value, choice: &Value) -> TokenIds {
    let id = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let ids = |list: &Value| {
        list.as_array()
            .map(|ids| ids.iter().filter_map(id).collect())
    };
    let scored = items(&choice["logprobs"]["content"]);
    TokenIds {
        shared: 0,
        prompt: ids(&body["prompt_token_ids"])
            .or_else(|| ids(&choice["prompt_token_ids"]))
            .unwrap_or_default(),
        completion: (ids(&choice["token_ids"]).or_else(|| ids(&choice["response_token_ids"])))
            .unwrap_or_else(|| scored.iter().filter_map(|token| id(&token["id"])).collect()),
        logprobs: scored
            .iter()
            .filter_map(|token| token["logprob"].as_f64())
            .collect(),
    }
}

fn openai_response(body: &Value) -> Result<Answer, String> {
    let (mut parts, mut thoughts) = (Vec::new(), Vec::new());
    for item in body["output"].as_array().ok_or("it has no output")? {
        let pieces = items(&item["summary"])
            .iter()
            .chain(items(&item["content"]));
        let texts =
            pieces.filter_map(|piece| text(&piece["text"]).or_else(|| text(&piece["refusal"])));
        match item["type"].as_str() {
            Some("message") => parts.extend(texts.map(Part::Text)),
            Some("function_call") => parts.push(call(&item["call_id"], item)),
            Some("reasoning") => {
                thoughts.extend(texts);
                parts.extend(text(&item["encrypted_content"]).map(Part::Signature));
            }
            _ => {}
        }
    }
    let counts = &body["usage"];
    Ok(Answer {
        parts,
        aside: (!thoughts.is_empty()).then(|| thoughts.join("\n")),
        usage: usage(
            &counts["input_tokens"],
            &counts["output_tokens"],
            &counts["input_tokens_details"],
        ),
        is_cut_off: body["status"] == "incomplete",
        ..Answer::default()
    })
}

/// Thinking may use up the output limit and leave no content. It is paid for all the same.
fn gemini(body: &Value, read: Result<ChatResponse, String>) -> Result<Answer, String> {
    let (counts, is_cut_off) = (
        &body["usageMetadata"],
        body["candidates"][0]["finishReason"] == "MAX_TOKENS",
    );
    let mut answer = read.map(adapted).or_else(|cause| {
        counts
            .as_object()
            .map(|_| Answer {
                is_cut_off,
                ..Answer::default()
            })
            .ok_or(cause)
    })?;
    answer.usage.prompt = answer.usage.prompt.max(count(&counts["promptTokenCount"]));
    answer.usage.completion =
        count(&counts["candidatesTokenCount"]) + count(&counts["thoughtsTokenCount"]);
    for part in &mut answer.parts {
        // genai makes up the same ids in every turn, which another provider would refuse after a resume.
        if let Part::Call(call) = part
            && call.id.starts_with("call#")
        {
            call.id = format!("call#{}#{}", call.name, fastrand::u32(..));
        }
    }
    Ok(answer)
}

fn adapted(response: ChatResponse) -> Answer {
    let parts = response.content.into_iter().filter_map(|part| match part {
        ContentPart::Text(text) => Some(Part::Text(text)),
        ContentPart::ToolCall(call) => Some(Part::Call(Call {
            id: call.call_id,
            name: call.fn_name,
            arguments: call.fn_arguments,
        })),
        ContentPart::ReasoningContent(text) => Some(Part::Reasoning(text)),
        ContentPart::ThoughtSignature(signature) => Some(Part::Signature(signature)),
        ContentPart::Custom(block) => Some(Part::Opaque(block.data)),
        ContentPart::Binary(_) | ContentPart::ToolResponse(_) => None,
    });
    let parts: Vec<_> = parts.collect();
    let count = |tokens: Option<i32>| {
        tokens
            .and_then(|tokens| u64::try_from(tokens).ok())
            .unwrap_or(0)
    };
    let details = response.usage.prompt_tokens_details.unwrap_or_default();
    Answer {
        aside: response
            .reasoning_content
            .filter(|_| !parts.iter().any(|part| matches!(part, Part::Reasoning(_)))),
        parts,
        usage: Usage {
            prompt: count(response.usage.prompt_tokens),
            completion: count(response.usage.completion_tokens),
            cached: count(details.cached_tokens),
            cache_write: count(details.cache_creation_tokens),
            cost: None,
        },
        is_cut_off: response.stop_reason.is_some_and(|reason| {
            matches!(
                reason,
                StopReason::MaxTokens(_) | StopReason::ContentFilter(_)
            )
        }),
        ..Answer::default()
    }
}
