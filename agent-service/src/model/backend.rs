//! What a model is asked, and the interface of whatever answers it.

use deckhand_core::answer::{Answer, Message};
use futures::future::BoxFuture;

use super::fault::Fault;

pub struct Request<'a> {
    pub messages: &'a [Message<'a>],
    pub offers_tools: bool,
    /// The same for requests that share a prefix, so that a provider can route them to one cache.
    pub cache_key: &'a str,
}

/// One try at one answer.
pub trait Backend: Send + Sync {
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>>;
}
