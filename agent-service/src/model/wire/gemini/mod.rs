//! Gemini's `generateContent`.

mod request;
mod response;

pub use self::{
    request::{Fields, write_message},
    response::Response,
};

/// Begins the id that Deckhand gives a call that came with none. Gemini is not sent such an id.
const OWN_ID_PREFIX: &str = "call#";
