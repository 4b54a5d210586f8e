//! What a model is asked, and the interface of whatever answers it.

use std::collections::HashMap;

use deckhand_core::{
    answer::{Answer, Message},
    blob::BlobId,
    prompt::Tool,
};
use futures::future::BoxFuture;

use super::{draft::Drafts, fault::Fault};

/// The bytes of images, in base64.
pub type ImageData = HashMap<BlobId, String>;

pub struct Request<'a> {
    pub messages: &'a [Message<'a>],
    pub tools: &'static [Tool],
    /// `None` if the messages' images are not to be sent.
    pub images: Option<&'a ImageData>,
    /// `None` for a request that no later one will continue, such as that for a summary.
    pub conversation: Option<Conversation<'a>>,
    /// The messages' tokens, as far as they are known.
    pub tokens: u64,
    /// The window that they must share with the reply.
    pub window: Option<u64>,
    /// In US dollars. Once the tries that were paid for in vain have cost this much, there are no more.
    pub cost_left: Option<f64>,
    pub drafts: Drafts<'a>,
}

/// Names a series of requests in which no message changes once a reply has followed it.
#[derive(Clone, Copy)]
pub struct Conversation<'a> {
    /// Lets a provider route the requests to one cache.
    pub cache_key: &'a str,
    /// Each compaction begins a new series.
    pub compactions: u32,
}

pub trait Backend: Send + Sync {
    /// One try at one answer, whose usage has its cost.
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>>;

    /// Changes later calls so that they do not meet this refusal, if it is of something that they can do without.
    /// Returns what the user should know of that.
    fn adapt(&self, _request: &Request, _fault: &Fault) -> Option<String> {
        None
    }
}
