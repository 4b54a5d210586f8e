//! Chat Completions, with the additions of gateways, vLLM, SGLang, llama.cpp and other vendors.

mod request;
mod response;

pub use self::{
    request::{Fields, write_message},
    response::Response,
};
