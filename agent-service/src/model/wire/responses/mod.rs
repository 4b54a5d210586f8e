//! OpenAI's Responses, without stored state: each request carries the whole history.

mod request;
mod response;

use serde_json::Value;

use super::{Decoder, Items, Query, Wire};

pub struct Responses;

impl Wire for Responses {
    fn history_field(&self) -> &'static str {
        "input"
    }

    fn fields(&self, query: &Query) -> serde_json::Result<Value> {
        serde_json::to_value(request::Fields::new(query))
    }

    fn write_message(
        &self,
        query: &Query,
        index: usize,
        _is_cache_point: bool,
        history: &mut Items,
    ) -> serde_json::Result<()> {
        request::write_message(query, index, history)
    }

    fn decoder(&self, _keeps_token_ids: bool) -> Box<dyn Decoder> {
        Box::new(response::Response::default())
    }
}
