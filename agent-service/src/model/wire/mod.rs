//! The providers' wire formats, a file for each.
//!
//! A request's types borrow from the history, so a request costs one copy of it. The same history always makes
//! the same bytes, so that providers' caches hit. A response's types name only what is used, and are
//! [`lenient`], since many servers speak each protocol and few speak it exactly.

mod chat;
mod claude;
mod error;
mod gemini;
mod lenient;
mod messages;
mod openai;
mod protocol;
mod responses;

pub use self::{
    error::check_for_error,
    protocol::{Protocol, Query},
};
use super::provider::Provider;

pub fn protocol(provider: Provider) -> &'static dyn Protocol {
    match provider {
        Provider::OpenAi | Provider::OpenRouter => &chat::ChatCompletions,
        Provider::OpenAiResponses => &responses::Responses,
        Provider::Anthropic => &messages::Messages,
        Provider::Gemini => &gemini::GenerateContent,
    }
}
