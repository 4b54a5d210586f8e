//! OpenAI's Responses, without stored state: each request carries the whole history.

mod request;
mod response;

pub use self::{
    request::{Fields, write_message},
    response::Response,
};
