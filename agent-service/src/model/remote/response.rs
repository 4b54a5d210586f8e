//! Reading a response into its format's decoder, whether or not the server streams it.

#[cfg(test)]
mod tests;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use reqwest::{Response, header::HeaderMap};
use tokio::time::timeout;

use super::events::{Events, Framing};
use crate::model::{
    fault::Fault,
    http::{self, MAX_ANSWER_BYTES},
    wire::{self, Decoder, Flow, Progress},
};

/// A server that sends nothing but keep-alives is given this many times the longest silence. It may be thinking,
/// or it may be a gateway whose provider has gone.
const KEEP_ALIVE_PATIENCE: u32 = 6;

/// Of all a stream's events. Their envelopes are some hundred bytes for each token.
const MAX_STREAM_BYTES: usize = 1 << 30;

/// How long the end of a body may follow its last event, if the connection is to be used again.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// How a response came to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// It was one body.
    Body,
    LastEvent,
    /// A stream ended with its connection.
    Closed,
}

pub async fn read(
    response: Response,
    longest_silence: Duration,
    decoder: &mut dyn Decoder,
    progress: &mut Progress<'_>,
) -> Result<End, Fault> {
    let status = response.status();
    let headers = response.headers().clone();
    let chunks = http::chunks(response, longest_silence);
    let patience = longest_silence * KEEP_ALIVE_PATIENCE;
    let timed_out = |_| Fault::timeout(patience);

    let (first_byte, chunks) = timeout(patience, http::peek(chunks))
        .await
        .map_err(timed_out)??;
    if status.is_success()
        && let Some(framing) = Framing::of(first_byte)
    {
        return read_events(framing.events(chunks), patience, decoder, progress).await;
    }
    let body = timeout(patience, http::read_body(chunks))
        .await
        .map_err(timed_out)??;
    if !status.is_success() {
        return Err(Fault::of_response(status.as_u16(), &headers, &body));
    }
    // An error may come with a usage, so the body is decoded first.
    let decoded = decoder.body(&body, progress);
    wire::check_for_error(&body)?;
    decoded.map_err(Fault::unreadable)?;
    Ok(End::Body)
}

async fn read_events(
    mut events: Events,
    patience: Duration,
    decoder: &mut dyn Decoder,
    progress: &mut Progress<'_>,
) -> Result<End, Fault> {
    let mut stream_bytes = 0;
    loop {
        let next = timeout(patience, events.try_next()).await;
        let Some(data) = next.map_err(|_| Fault::timeout(patience))?? else {
            return Ok(End::Closed);
        };
        if data.trim() == "[DONE]" {
            break;
        }
        let flow = decoder.event(&data, progress);
        wire::check_for_error(&data)?;
        let flow = flow.map_err(Fault::unreadable)?;
        stream_bytes += data.len();
        if progress.kept_bytes() > MAX_ANSWER_BYTES || stream_bytes > MAX_STREAM_BYTES {
            return Err(http::too_large());
        }
        if flow == Flow::End {
            break;
        }
    }
    tokio::spawn(timeout(DRAIN_TIME, events.count()));
    Ok(End::LastEvent)
}

/// What a LiteLLM proxy says that a call cost, in US dollars.
pub fn cost_in_headers(headers: &HeaderMap) -> Option<f64> {
    let text = headers.get("x-litellm-response-cost")?.to_str().ok()?;
    text.parse().ok().filter(|cost: &f64| cost.is_finite())
}
