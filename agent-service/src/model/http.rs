//! The HTTP clients for providers, and reading a response within limits of time and size.

use std::{error::Error, sync::OnceLock, time::Duration};

use async_stream::try_stream;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::{Client, Response, Url, redirect};
use tokio::time::timeout;

use super::fault::{Fault, FaultKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Of a body after decompression, of one event of a stream, and of what a stream's events add up to. The longest
/// replies that providers allow take under 1 MiB, and a million token ids take 7.
const MAX_ANSWER_MIB: usize = 16;
pub const MAX_ANSWER_BYTES: usize = MAX_ANSWER_MIB << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub type Chunks = BoxStream<'static, Result<Bytes, Fault>>;

/// Reading the system's certificates takes tens of milliseconds, so plain HTTP has a client without them.
#[derive(Default)]
pub struct Clients {
    plain: OnceLock<reqwest::Result<Client>>,
    secure: OnceLock<reqwest::Result<Client>>,
}

impl Clients {
    pub fn get(&self, is_secure: bool) -> Result<&Client, &reqwest::Error> {
        let builder = || {
            // A redirect would take the key to a host that nobody named.
            Client::builder()
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
        };
        let client = if is_secure {
            self.secure.get_or_init(|| builder().build())
        } else {
            self.plain
                .get_or_init(|| builder().tls_certs_only([]).build())
        };
        client.as_ref()
    }
}

/// A response's body, which fails once nothing has come for `longest_silence`. reqwest decompresses a chunk only
/// when it is read.
pub fn chunks(mut response: Response, longest_silence: Duration) -> Chunks {
    let chunks = try_stream! {
        loop {
            let chunk = timeout(longest_silence, response.chunk()).await;
            let chunk = chunk.map_err(|_| Fault::timeout(longest_silence))?;
            match chunk.map_err(|error| call_failed(response.url(), &error))? {
                Some(chunk) => yield chunk,
                None => break,
            }
        }
    };
    chunks.boxed()
}

/// A body's first byte that is neither blank nor a byte-order mark, and all of the body.
pub async fn peek(mut chunks: Chunks) -> Result<(Option<u8>, Chunks), Fault> {
    let is_blank = |byte: &u8| byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(byte);
    let mut start = Vec::new();
    let mut first = None;
    while first.is_none()
        && let Some(chunk) = chunks.try_next().await?
    {
        if start.len() > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        first = chunk.iter().find(|byte| !is_blank(byte)).copied();
        start.extend_from_slice(&chunk);
    }
    Ok((
        first,
        stream::iter([Ok(start.into())]).chain(chunks).boxed(),
    ))
}

/// Stops at the limit, and so closes the connection.
pub async fn read_body(mut chunks: Chunks) -> Result<String, Fault> {
    let mut body = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if body.len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(text(body))
}

fn text(mut body: Vec<u8>) -> String {
    if body.starts_with(BYTE_ORDER_MARK) {
        body.drain(..BYTE_ORDER_MARK.len());
    }
    String::from_utf8(body)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// The same request would most likely get the same answer, and be paid for again.
pub fn too_large() -> Fault {
    let message = format!(
        "the model's server answered with more than {MAX_ANSWER_MIB} MiB, which is the limit for an answer"
    );
    Fault::new(FaultKind::Unavailable, &message).without_retry()
}

/// Names only the host, since a URL's query may hold a key.
pub fn call_failed(url: &Url, error: &reqwest::Error) -> Fault {
    let cause = root_cause(error).to_string();
    let message = format!("the call to {} failed: {cause}", url.authority());
    if error.is_builder() {
        return Fault::new(FaultKind::BadRequest, &message);
    }
    // No wait makes a certificate trusted.
    if cause.contains("invalid peer certificate") {
        let message =
            format!("{message}; if a private authority signed it, name that in SSL_CERT_FILE");
        return Fault::new(FaultKind::Unavailable, &message).without_retry();
    }
    Fault::new(FaultKind::Unavailable, &message)
}

pub fn root_cause(mut error: &dyn Error) -> &dyn Error {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error
}

/// `path` after a base URL's final slash, and before its query.
pub fn join(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path()));
    url
}
