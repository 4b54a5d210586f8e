//! Anthropic's Messages, also as Bedrock and Vertex AI serve it.

mod request;
mod response;

use serde_json::Value;

use super::{Decoder, Items, Query, Wire};

pub struct Messages;

impl Wire for Messages {
    fn history_field(&self) -> &'static str {
        "messages"
    }

    fn fields(&self, query: &Query) -> serde_json::Result<Value> {
        serde_json::to_value(request::Fields::new(query))
    }

    fn write_message(
        &self,
        query: &Query,
        index: usize,
        is_cache_point: bool,
        history: &mut Items,
    ) -> serde_json::Result<()> {
        request::write_message(query, index, is_cache_point, history)
    }

    fn decoder(&self, _keeps_token_ids: bool) -> Box<dyn Decoder> {
        Box::new(response::Response::default())
    }
}
