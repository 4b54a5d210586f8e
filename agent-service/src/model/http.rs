//! The HTTP clients for providers, and reading a response of a limited size.

use std::{error::Error, sync::OnceLock, time::Duration};

use reqwest::{Client, Response, Url, redirect};

use super::fault::{Fault, FaultKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Of any response's body, after decompression. The longest replies that providers allow take under 1 MiB,
/// and a million token ids take 7.
const MAX_BODY_MIB: usize = 16;
const MAX_BODY_BYTES: usize = MAX_BODY_MIB << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Reading the system's certificates takes tens of milliseconds, so plain HTTP has a client without them.
#[derive(Default)]
pub struct Clients {
    plain: OnceLock<reqwest::Result<Client>>,
    secure: OnceLock<reqwest::Result<Client>>,
}

impl Clients {
    pub fn for_url(&self, url: &Url) -> Result<&Client, &reqwest::Error> {
        let builder = || {
            // A redirect would take the key to a host that nobody named.
            Client::builder()
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
        };
        let client = if url.scheme() == "https" {
            self.secure.get_or_init(|| builder().build())
        } else {
            self.plain
                .get_or_init(|| builder().tls_certs_only([]).build())
        };
        client.as_ref()
    }
}

/// Stops at the limit, and so closes the connection. reqwest decompresses a chunk only when it is read.
pub async fn read_body(mut response: Response) -> Result<String, Fault> {
    let mut body = Vec::new();
    loop {
        let chunk = response.chunk().await;
        let Some(chunk) = chunk.map_err(|error| call_failed(response.url(), &error))? else {
            return Ok(text(body));
        };
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large(&response));
        }
        body.extend_from_slice(&chunk);
    }
}

fn text(mut body: Vec<u8>) -> String {
    if body.starts_with(BYTE_ORDER_MARK) {
        body.drain(..BYTE_ORDER_MARK.len());
    }
    String::from_utf8(body)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// The same request would most likely get the same answer, and be paid for again.
fn too_large(response: &Response) -> Fault {
    let status = response.status().as_u16();
    let message = format!(
        "the model's server answered {status} with more than {MAX_BODY_MIB} MiB, which is the limit for an answer"
    );
    Fault::new(FaultKind::Unavailable, &message).without_retry()
}

/// Names only the host, since a URL's query may hold a key.
pub fn call_failed(url: &Url, error: &reqwest::Error) -> Fault {
    let kind = if error.is_builder() {
        FaultKind::BadRequest
    } else {
        FaultKind::Unavailable
    };
    let host = url.authority();
    Fault::new(
        kind,
        &format!("the call to {host} failed: {}", root_cause(error)),
    )
}

pub fn root_cause(mut error: &dyn Error) -> &dyn Error {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error
}
