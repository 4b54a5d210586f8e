//! Errors within a response whose status is 200, as gateways report them once they have sent that status.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::lenient::{self, Lenient, List, Text};
use crate::model::fault::{Fault, FaultKind};

/// For an error that gives no status of its own.
const BAD_GATEWAY: u16 = 502;

/// The places for an error in any protocol.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    error: Option<Box<RawValue>>,
    choices: List<Choice>,
    prompt_feedback: Lenient<PromptFeedback>,
}

#[derive(Deserialize)]
struct Choice {
    error: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PromptFeedback {
    block_reason: Text,
}

#[derive(Deserialize)]
struct Coded {
    code: u16,
}

pub fn check_for_error(body: &str) -> Result<(), Fault> {
    let Ok(Lenient(response)) = serde_json::from_str::<Lenient<Response>>(body) else {
        let message = "the model's server did not answer with whole JSON";
        return Err(Fault::new(FaultKind::Unavailable, message));
    };
    let block_reason = response.prompt_feedback.0.block_reason.0;
    if !block_reason.is_empty() {
        let message = format!("the provider blocked the prompt: {block_reason}");
        return Err(Fault::new(FaultKind::BadRequest, &message));
    }
    let first_choice = response.choices.0.into_iter().next();
    let Some(error) = response
        .error
        .or(first_choice.and_then(|choice| choice.error))
    else {
        return Ok(());
    };
    let status = match lenient::parse(&error) {
        Ok(Some(Coded { code })) => code,
        _ => BAD_GATEWAY,
    };
    Err(Fault::of_error(status, &format!(r#"{{"error":{error}}}"#)))
}
