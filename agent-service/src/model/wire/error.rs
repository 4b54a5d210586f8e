//! Errors within a response whose status is 200: in an event of a stream, or in a gateway's body.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::lenient::{Lenient, List, Text};
use crate::model::fault::{Fault, FaultKind};

/// For an error that gives no status of its own.
const BAD_GATEWAY: u16 = 502;

/// The status that goes with a part of an error's type, in lower case and with no underscores.
const STATUSES: [(&str, u16); 13] = [
    ("overloaded", 529),
    ("ratelimit", 429),
    ("throttling", 429),
    ("serviceunavailable", 503),
    ("timeout", 408),
    ("authentication", 401),
    ("billing", 402),
    ("permission", 403),
    ("accessdenied", 403),
    ("notfound", 404),
    ("invalid", 400),
    ("validation", 400),
    ("mismatch", 400),
];

/// The places for an error in any protocol.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    error: Option<Box<RawValue>>,
    choices: List<Holder>,
    response: Lenient<Holder>,
    x_groq: Lenient<Holder>,
    /// One of these is `error` if the whole is one.
    r#type: Text,
    object: Text,
    /// MiniMax's.
    base_resp: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
struct Holder {
    error: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    code: Option<Box<RawValue>>,
    r#type: Text,
    status_code: Lenient<u32>,
}

impl Labels {
    fn of(error: &str) -> Self {
        serde_json::from_str(error).unwrap_or_default()
    }
}

/// `json` is one response, or a list of a stream's chunks.
pub fn check_for_error(json: &str) -> Result<(), Fault> {
    if !json.trim_start().starts_with('[') {
        return check_response(json);
    }
    let List::<Box<RawValue>>(chunks) = serde_json::from_str(json).map_err(not_whole)?;
    chunks
        .iter()
        .try_for_each(|chunk| check_response(chunk.get()))
}

fn not_whole(_: serde_json::Error) -> Fault {
    let message = "the model's server did not answer with whole JSON";
    Fault::new(FaultKind::Unavailable, message)
}

fn check_response(json: &str) -> Result<(), Fault> {
    let Lenient::<Response>(response) = serde_json::from_str(json).map_err(not_whole)?;
    let in_choice = response
        .choices
        .0
        .into_iter()
        .find_map(|choice| choice.error);
    let failed = response
        .base_resp
        .filter(|status| Labels::of(status.get()).status_code.0 != 0);
    let found = [
        response.error,
        in_choice,
        response.response.0.error,
        response.x_groq.0.error,
        failed,
    ]
    .into_iter()
    .flatten()
    .find(|error| !matches!(error.get(), "\"\"" | "{}" | "false"));
    match found {
        Some(error) => Err(fault("", error.get(), &format!(r#"{{"error":{error}}}"#))),
        None if response.r#type.0 == "error" || response.object.0 == "error" => {
            Err(fault("", json, json))
        }
        None => Ok(()),
    }
}

/// Of an event that its stream marks as an error of this type.
pub fn stream_error(error_type: &str, data: &str) -> Fault {
    match check_for_error(data) {
        Err(fault) if data.starts_with('{') => fault,
        _ => fault(error_type, data, data),
    }
}

/// `error` is the object with the error's code, and `whole` is the JSON around it.
fn fault(error_type: &str, error: &str, whole: &str) -> Fault {
    let Labels { code, r#type, .. } = Labels::of(error);
    let code = code.as_deref().map_or("", RawValue::get);
    let given = code
        .trim_matches('"')
        .parse()
        .ok()
        .filter(|code| (400..600).contains(code));
    let labels = format!("{error_type} {code} {}", r#type.0)
        .to_lowercase()
        .replace('_', "");
    let implied = STATUSES.iter().find(|(word, _)| labels.contains(word));
    let status = given.or(implied.map(|(_, status)| *status));
    Fault::of_error(status.unwrap_or(BAD_GATEWAY), whole)
}
