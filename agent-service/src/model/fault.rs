//! Why a call gave no answer, from any provider's status and wording.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use genai::webc;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::secrets;
use deckhand_core::text::clip;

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
    pub fn is_transient(self) -> bool {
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
    pub words: String,
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn new(kind: FaultKind, words: &str) -> Self {
        let words = secrets::redact(words)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        Self {
            kind,
            words: clip(&words, 600).into_owned(),
            retry_after: None,
        }
    }

    pub fn timeout(limit: Duration) -> Self {
        Self::new(
            FaultKind::Timeout,
            &format!(
                "the model gave no answer in {}",
                humantime::format_duration(limit)
            ),
        )
    }

    fn refusal(status: u16, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let message = ["/error/message", "/0/error/message", "/message", "/error"]
            .iter()
            .find_map(|at| json.pointer(at)?.as_str());
        let words = format!(
            "the model's server answered {status}: {}",
            message.unwrap_or(body)
        );
        // Gemini says how long to wait in the body.
        let mut details = json["error"]["details"].as_array().into_iter().flatten();
        let retry_after = details
            .find_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0));
        Self {
            retry_after,
            ..Self::new(FaultKind::of(status, body), &words)
        }
    }

    /// Gateways that have already sent 200 report a failure in the body.
    pub fn in_body(body: &Value) -> Option<Self> {
        if let Some(reason) = body["promptFeedback"]["blockReason"].as_str() {
            return Some(Self::new(
                FaultKind::BadRequest,
                &format!("the provider blocked the prompt: {reason}"),
            ));
        }
        let error = ["/error", "/choices/0/error"]
            .iter()
            .find_map(|at| body.pointer(at).filter(|error| !error.is_null()))?;
        let status = error["code"]
            .as_u64()
            .and_then(|code| u16::try_from(code).ok())
            .unwrap_or(502);
        Some(Self::refusal(
            status,
            &serde_json::json!({ "error": error }).to_string(),
        ))
    }
}

impl From<genai::Error> for Fault {
    fn from(error: genai::Error) -> Self {
        let unavailable = |words: String| Self::new(FaultKind::Unavailable, &words);
        match error {
            genai::Error::WebModelCall { webc_error, .. } => match webc_error {
                webc::Error::ResponseFailedStatus {
                    status,
                    body,
                    headers,
                } => {
                    let fault = Self::refusal(status.as_u16(), &body);
                    Self {
                        retry_after: retry_after(&headers).or(fault.retry_after),
                        ..fault
                    }
                }
                webc::Error::Reqwest(error) => {
                    let causes = std::iter::successors(Some(&error as &dyn Error), |cause| {
                        (*cause).source()
                    });
                    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                    let host = error
                        .url()
                        .map(|url| url.authority())
                        .unwrap_or("the model's server");
                    let kind = if error.is_builder() {
                        FaultKind::BadRequest
                    } else {
                        FaultKind::Unavailable
                    };
                    Self::new(kind, &format!("the call to {host} failed: {cause}"))
                }
                _ => unavailable("the model's server did not answer with whole JSON".to_owned()),
            },
            // Its own text quotes the whole request.
            genai::Error::ChatResponseGeneration { cause, .. } => {
                unavailable(format!("the model's answer cannot be read: {cause}"))
            }
            other => Self::new(FaultKind::BadRequest, &other.to_string()),
        }
    }
}

fn seconds(text: &str, scale: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(text.trim().parse::<f64>().ok()? * scale).ok()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    header("retry-after-ms")
        .and_then(|text| seconds(text, 0.001))
        .or_else(|| {
            let text = header("retry-after")?;
            seconds(text, 1.0).or_else(|| {
                httpdate::parse_http_date(text)
                    .ok()?
                    .duration_since(SystemTime::now())
                    .ok()
            })
        })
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
            retry_after(&HeaderMap::from_iter([(
                reqwest::header::RETRY_AFTER,
                value.parse().unwrap(),
            )]))
        };
        assert_eq!(read("2.5"), Some(Duration::from_millis(2500)));
        assert!(
            read(&httpdate::fmt_http_date(
                SystemTime::now() + Duration::from_secs(900)
            ))
            .unwrap()
            .as_secs()
                > 600
        );
        assert_eq!((read("-1"), read("soon")), (None, None));
    }
}
