//! Gemini's `generateContent`.

mod request;
mod response;

use serde_json::Value;

use super::{Decoder, Items, Query, Wire};

/// Begins the id that Deckhand gives a call that came with none. Gemini is not sent such an id.
const OWN_ID_PREFIX: &str = "call#";

pub struct GenerateContent;

impl Wire for GenerateContent {
    fn history_field(&self) -> &'static str {
        "contents"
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
