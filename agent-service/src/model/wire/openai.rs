//! What OpenAI's two protocols have in common.

use deckhand_core::{
    answer::{Call, Part, Usage},
    prompt,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    lenient::Count,
    protocol::{Query, arguments, non_empty},
};
use crate::model::provider::Provider;

/// The first GPT that takes `prompt_cache_options`.
const CACHE_OPTIONS_SINCE: (u32, u32) = (5, 6);

pub fn headers(key: &str) -> Vec<(&'static str, String)> {
    vec![("authorization", format!("Bearer {key}"))]
}

#[derive(Serialize)]
pub struct Function {
    #[serde(flatten)]
    tool: &'static prompt::Tool,
    strict: bool,
}

impl Function {
    pub fn new(tool: &'static prompt::Tool) -> Self {
        Self {
            tool,
            strict: false,
        }
    }
}

/// Only OpenAI's own server is sure to take the field.
pub fn prompt_cache_key<'a>(query: &Query<'a>) -> Option<&'a str> {
    let is_openai = query.provider != Provider::OpenRouter && query.settings.base_url.is_none();
    is_openai.then_some(query.request.cache_key)
}

#[derive(Serialize)]
pub struct CacheOptions {
    mode: &'static str,
}

/// A request with no cache key turns off the automatic caching of the models that charge for it.
pub fn prompt_cache_options(query: &Query) -> Option<CacheOptions> {
    let is_uncached = query.provider != Provider::OpenRouter && prompt_cache_key(query).is_none();
    let takes_options = gpt_version(query.name) >= Some(CACHE_OPTIONS_SINCE);
    (is_uncached && takes_options).then_some(CacheOptions { mode: "explicit" })
}

/// `gpt-5.6-mini` is (5, 6), and `gpt-6` is (6, 0).
fn gpt_version(name: &str) -> Option<(u32, u32)> {
    let version = name
        .strip_prefix("gpt")?
        .trim_start_matches('-')
        .split('-')
        .next()?;
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Both protocols carry a call's arguments as JSON within a string.
pub fn encode_arguments(call: &Call) -> serde_json::Result<String> {
    serde_json::to_string(arguments(call))
}

/// Arguments that are no JSON are kept as they were written, since the model must be told about them.
pub fn decode_call(id: String, name: String, written: Value) -> Part {
    let parsed = written
        .as_str()
        .and_then(|json| serde_json::from_str(json).ok());
    Part::Call(Call {
        id: non_empty(id).unwrap_or_else(|| format!("call_{:016x}", fastrand::u64(..))),
        name: non_empty(name).unwrap_or_else(|| "unnamed".to_owned()),
        arguments: parsed.unwrap_or(written),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PromptDetails {
    cached_tokens: Count,
    cache_write_tokens: Count,
}

pub fn usage(prompt: &Count, completion: &Count, details: &PromptDetails) -> Usage {
    Usage {
        prompt: prompt.tokens(),
        completion: completion.tokens(),
        cached: details.cached_tokens.tokens(),
        cache_write: details.cache_write_tokens.tokens(),
        cost: None,
    }
}
