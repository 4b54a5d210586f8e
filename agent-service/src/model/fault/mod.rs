//! Why a call gave no answer, in the provider's own words. `wording` tells the kinds apart.

mod wording;

use std::time::{Duration, SystemTime};

use deckhand_core::{answer::Usage, text::clip};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::secrets;

const MAX_MESSAGE_BYTES: usize = 600;

/// A longer error is taken as text, since a tree of JSON takes many times its size.
const MAX_ERROR_JSON_BYTES: usize = 1 << 20;

/// Where an error's JSON may have its message, as JSON pointers.
const MESSAGE_POINTERS: [&str; 7] = [
    "/error/message",
    "/0/error/message",
    "/message",
    "/Message",
    "/error",
    "/detail",
    "/error/status_msg",
];

/// Where it may say more: the field at fault, and the words of the provider behind a gateway.
const DETAIL_POINTERS: [&str; 2] = ["/error/param", "/error/metadata/raw"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// So is a key whose quota or spending limit is used up.
    KeyRefused,
    BadRequest,
    /// The model, or a filter before it, will not do what was asked.
    Refused,
    Overflow,
    /// The server wants fewer calls.
    Busy,
    Unavailable,
    Timeout,
    /// The server could not make a reply of what the model wrote.
    BadSample,
}

impl FaultKind {
    fn is_transient(self) -> bool {
        matches!(
            self,
            Self::Busy | Self::Unavailable | Self::Timeout | Self::BadSample
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KeyRefused => "key_refused",
            Self::BadRequest => "bad_request",
            Self::Refused => "refused",
            Self::Overflow => "overflow",
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::Timeout => "timeout",
            Self::BadSample => "bad_sample",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}{context}")]
pub struct Fault {
    pub kind: FaultKind,
    /// One line, with no key in it.
    pub message: String,
    /// Follows the message: where the call went, and with whose key.
    pub context: String,
    pub retry_after: Option<Duration>,
    pub is_retryable: bool,
    /// What the call is billed for all the same.
    pub usage: Option<Box<Usage>>,
}

impl Fault {
    pub fn new(kind: FaultKind, message: &str) -> Self {
        Self {
            kind,
            message: one_line(message),
            context: String::new(),
            retry_after: None,
            is_retryable: kind.is_transient(),
            usage: None,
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
            &format!("the model sent nothing for {limit}"),
        )
    }

    pub fn unreadable(cause: impl std::fmt::Display) -> Self {
        let message = format!("the model's answer cannot be read: {cause}");
        Self::new(FaultKind::Unavailable, &message)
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
        let text_at = |pointer: &&str| json.pointer(pointer)?.as_str();
        let quoted = MESSAGE_POINTERS.iter().find_map(text_at).unwrap_or(error);
        let mut message = format!("the model's server answered {status}: {quoted}");
        for detail in DETAIL_POINTERS.iter().filter_map(text_at) {
            if !quoted.contains(detail) {
                message.extend([" (", detail, ")"]);
            }
        }
        Self {
            retry_after: retry_delay(&json),
            ..Self::new(wording::kind(status, error), &message)
        }
    }
}

/// A provider's words, fit to be stored and shown.
pub fn one_line(text: &str) -> String {
    let mut line = String::new();
    for word in secrets::redact(text).split_whitespace() {
        line.extend([word, " "]);
    }
    clip(line.trim_end(), MAX_MESSAGE_BYTES).into_owned()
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
