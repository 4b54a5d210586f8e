//! Why a request is not taken.

use deckhand_proto::reason::Reason;
use tonic::Status;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// It makes no sense, or lacks something.
    #[error("{0}")]
    Invalid(String),
    /// The service's operator has not allowed it.
    #[error("{0}")]
    NotAllowed(String),
}

impl From<String> for Refusal {
    fn from(words: String) -> Self {
        Self::Invalid(words)
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(words) => Self::invalid_argument(words),
            Refusal::NotAllowed(words) => Reason::NOT_ALLOWED.status(words),
        }
    }
}
