//! Anthropic's Messages, also as Bedrock and Vertex AI serve it.

mod request;
mod response;

pub use self::{
    request::{Fields, write_message},
    response::Response,
};
