//! Why a call gave no answer, from any provider's status and wording.

use std::time::{Duration, SystemTime};

use deckhand_core::text::clip;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::secrets;

const MAX_MESSAGE_BYTES: usize = 600;

/// A longer error is taken as text, since a tree of JSON takes many times its size.
const MAX_ERROR_JSON_BYTES: usize = 1 << 20;

/// Where an error's JSON may have its message, as JSON pointers.
const MESSAGE_POINTERS: [&str; 4] = ["/error/message", "/0/error/message", "/message", "/error"];

/// Lower-case phrases with which servers say that a request is too long.
const OVERFLOW: [&str; 15] = [
    // OpenAI, OpenRouter, vLLM and SGLang
    "context_length_exceeded",
    "context length",
    "context window",
    "maximum model length",
    "max_model_len",
    "maximum allowed length",
    "reduce the length",
    "input tokens exceed",
    // Anthropic
    "prompt is too long",
    "context limit",
    "request_too_large",
    // Gemini
    "exceeds the maximum number of tokens",
    "input token count",
    // llama.cpp
    "context size",
    "exceed_context_size",
];

/// Refusals of the account that do not come as 401.
const BAD_ACCOUNT: [&str; 4] = [
    "api_key_invalid",
    "api key not valid",
    "insufficient_quota",
    "credit balance is too low",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    KeyRefused,
    BadRequest,
    Overflow,
    /// The server wants fewer calls.
    Busy,
    Unavailable,
    Timeout,
}

impl FaultKind {
    fn is_transient(self) -> bool {
        matches!(self, Self::Busy | Self::Unavailable | Self::Timeout)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KeyRefused => "key_refused",
            Self::BadRequest => "bad_request",
            Self::Overflow => "overflow",
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::Timeout => "timeout",
        }
    }

    fn of(status: u16, body: &str) -> Self {
        let body = body.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
        match status {
            401..=403 => Self::KeyRefused,
            _ if says(&BAD_ACCOUNT) => Self::KeyRefused,
            // Before the wording: a limit on tokens a minute is not a limit on one request.
            429 | 503 | 529 => Self::Busy,
            413 => Self::Overflow,
            _ if says(&OVERFLOW) => Self::Overflow,
            408 | 504 => Self::Timeout,
            409 | 500.. => Self::Unavailable,
            _ => Self::BadRequest,
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// One line, with no key in it.
    pub message: String,
    pub retry_after: Option<Duration>,
    pub is_retryable: bool,
}

impl Fault {
    pub fn new(kind: FaultKind, message: &str) -> Self {
        let mut line = String::new();
        for word in secrets::redact(message).split_whitespace() {
            line.extend([word, " "]);
        }
        Self {
            kind,
            message: clip(line.trim_end(), MAX_MESSAGE_BYTES).into_owned(),
            retry_after: None,
            is_retryable: kind.is_transient(),
        }
    }

    pub fn without_retry(mut self) -> Self {
        self.is_retryable = false;
        self
    }

    pub fn timeout(limit: Duration) -> Self {
        let limit = humantime::format_duration(limit);
        Self::new(
            FaultKind::Timeout,
            &format!("the model gave no answer in {limit}"),
        )
    }

    /// Of a response whose status is no success.
    pub fn of_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let mut fault = Self::of_error(status, body);
        fault.retry_after = retry_after(headers).or(fault.retry_after);
        fault
    }

    /// `error` is JSON in any provider's form, or text.
    pub fn of_error(status: u16, error: &str) -> Self {
        let json: Value = if error.len() <= MAX_ERROR_JSON_BYTES {
            serde_json::from_str(error).unwrap_or_default()
        } else {
            Value::Null
        };
        let quoted = MESSAGE_POINTERS
            .iter()
            .find_map(|pointer| json.pointer(pointer)?.as_str())
            .unwrap_or(error);
        let message = format!("the model's server answered {status}: {quoted}");
        Self {
            retry_after: retry_delay(&json),
            ..Self::new(FaultKind::of(status, error), &message)
        }
    }
}

/// `text` is a number of units, each `unit_seconds` long.
fn duration(text: &str, unit_seconds: f64) -> Option<Duration> {
    let units: f64 = text.trim().parse().ok()?;
    Duration::try_from_secs_f64(units * unit_seconds).ok()
}

/// Gemini says how long to wait in the error itself.
fn retry_delay(error: &Value) -> Option<Duration> {
    error["error"]["details"]
        .as_array()?
        .iter()
        .find_map(|detail| {
            let seconds = detail["retryDelay"].as_str()?.strip_suffix('s')?;
            duration(seconds, 1.0)
        })
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    if let Some(wait) = header("retry-after-ms").and_then(|text| duration(text, 0.001)) {
        return Some(wait);
    }
    let text = header("retry-after")?;
    match httpdate::parse_http_date(text) {
        Ok(date) => date.duration_since(SystemTime::now()).ok(),
        Err(_) => duration(text, 1.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_limit_on_tokens_is_no_overflow() {
        assert_eq!(
            FaultKind::of(429, "Input token count per minute exceeded"),
            FaultKind::Busy
        );
        assert_eq!(
            FaultKind::of(400, "The input token count (9) exceeds the limit"),
            FaultKind::Overflow
        );
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |value: &str| {
            let mut headers = HeaderMap::new();
            headers.insert("retry-after", value.parse().unwrap());
            retry_after(&headers)
        };
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(900));
        assert_eq!(read("2.5"), Some(Duration::from_millis(2500)));
        assert!(read(&date) > Some(Duration::from_secs(600)));
        assert_eq!(read("-1"), None);
        assert_eq!(read("soon"), None);
    }
}
