//! The four wire formats, a folder for each, with a file for its requests and one for its responses.
//!
//! The same history always makes the same bytes, so that providers' caches hit. A response's types name only what
//! is used, and are [`lenient`], since many servers speak each protocol and few speak it exactly.

mod chat;
mod decode;
mod encode;
mod error;
mod gemini;
mod lenient;
mod messages;
mod openai;
mod responses;

use serde_json::Value;

pub use self::{
    decode::{Decoder, Finish, Flow, Progress, Received},
    encode::{Items, Query},
    error::{check_for_error, stream_error},
};
use super::provider::Protocol;

pub trait Wire: Sync {
    /// The field of a request that holds its history.
    fn history_field(&self) -> &'static str;

    /// All the other fields, as an object.
    fn fields(&self, query: &Query) -> serde_json::Result<Value>;

    /// Writes the request's message at `index`, as it follows those before it. `is_cache_point` asks for the history
    /// up to its end to be cached.
    fn write_message(
        &self,
        query: &Query,
        index: usize,
        is_cache_point: bool,
        history: &mut Items,
    ) -> serde_json::Result<()>;

    fn decoder(&self, keeps_token_ids: bool) -> Box<dyn Decoder>;
}

pub fn of(protocol: Protocol) -> &'static dyn Wire {
    match protocol {
        Protocol::ChatCompletions => &chat::ChatCompletions,
        Protocol::Responses => &responses::Responses,
        Protocol::Messages => &messages::Messages,
        Protocol::GenerateContent => &gemini::GenerateContent,
    }
}
