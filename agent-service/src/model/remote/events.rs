//! A streamed body as its events' JSON: from server-sent events, or from the binary frames of Bedrock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_stream::try_stream;
use aws_smithy_eventstream::{
    frame::{DecodedFrame, MessageFrameDecoder},
    smithy::parse_response_headers,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, future::ready, stream, stream::BoxStream};
use parking_lot::Mutex;
use serde::Deserialize;
use sse_stream::SseByteStream;

use crate::model::{
    fault::Fault,
    http::{self, Chunks, MAX_ANSWER_BYTES},
    wire,
};

/// Of a stream's end, to look for an error in.
const TAIL_BYTES: usize = 4 << 10;

pub type Events = BoxStream<'static, Result<String, Fault>>;

#[derive(Clone, Copy, Debug)]
pub enum Framing {
    ServerSent,
    Aws,
}

impl Framing {
    /// `None` for a body that is not a stream. Its first byte says so better than its content type, which proxies
    /// lose or get wrong.
    pub fn of(first_byte: Option<u8>) -> Option<Self> {
        match first_byte? {
            // A frame begins with its length, in four bytes.
            0 => Some(Self::Aws),
            b':' | b'a'..=b'z' => Some(Self::ServerSent),
            _ => None,
        }
    }

    /// Leaves out what only keeps the connection alive. An event that is marked as an error ends the stream.
    pub fn events(self, chunks: Chunks) -> Events {
        // Neither parser limits what it holds of an unfinished event.
        let unfinished_bytes = Arc::new(AtomicUsize::new(0));
        let counted = unfinished_bytes.clone();
        let chunks = chunks.and_then(move |chunk| {
            let before = counted.fetch_add(chunk.len(), Ordering::Relaxed);
            ready(if before > MAX_ANSWER_BYTES {
                Err(http::too_large())
            } else {
                Ok(chunk)
            })
        });
        let events = match self {
            Self::ServerSent => server_sent(chunks.boxed()),
            Self::Aws => aws_frames(chunks.boxed()),
        };
        events
            .inspect_ok(move |_| unfinished_bytes.store(0, Ordering::Relaxed))
            .boxed()
    }
}

fn server_sent(chunks: Chunks) -> Events {
    let tail = Arc::new(Mutex::new(Vec::new()));
    let kept = tail.clone();
    let chunks = chunks.inspect_ok(move |chunk| keep_tail(&mut kept.lock(), chunk));
    // Some servers end their last event with the connection alone.
    let last_blank_line = stream::once(ready(Ok(Bytes::from_static(b"\n\n"))));
    let events = try_stream! {
        for await event in SseByteStream::new(chunks.chain(last_blank_line)) {
            let event = event.map_err(|error| match error {
                sse_stream::Error::Body(cause) => {
                    cause.downcast().map_or_else(Fault::unreadable, |fault| *fault)
                }
                error => Fault::unreadable(error),
            })?;
            let data = event.data.unwrap_or_default();
            match event.event.as_deref() {
                Some("error") => Err(wire::stream_error("", &data))?,
                Some("ping" | "keepalive") => {}
                _ if data.trim().is_empty() => {}
                _ => yield data,
            }
        }
        let trailing = trailing_error(&tail.lock());
        trailing.map_or(Ok(()), Err)?;
    };
    events.boxed()
}

fn keep_tail(tail: &mut Vec<u8>, chunk: &[u8]) {
    tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
    if tail.len() > 2 * TAIL_BYTES {
        tail.drain(..tail.len() - TAIL_BYTES);
    }
}

/// Gemini ends a failed stream with its error as bare JSON, which is no event.
fn trailing_error(tail: &[u8]) -> Option<Fault> {
    let tail = String::from_utf8_lossy(tail);
    let json = tail[tail.rfind("\n{")?..].trim();
    Some(wire::stream_error("", json))
}

fn aws_frames(mut chunks: Chunks) -> Events {
    let events = try_stream! {
        let mut decoder = MessageFrameDecoder::new();
        let mut unread = BytesMut::new();
        while let Some(chunk) = chunks.try_next().await? {
            unread.extend_from_slice(&chunk);
            while let DecodedFrame::Complete(frame) = decoder.decode_frame(&mut unread).map_err(Fault::unreadable)? {
                let headers = parse_response_headers(&frame).map_err(Fault::unreadable)?;
                match (headers.message_type.as_str(), headers.smithy_type.as_str()) {
                    ("event", "chunk") => yield unwrap_chunk(frame.payload())?,
                    ("event", _) => {}
                    (_, exception) => Err(wire::stream_error(exception, &String::from_utf8_lossy(frame.payload())))?,
                }
            }
        }
    };
    events.boxed()
}

/// The model's own event, from within Bedrock's.
fn unwrap_chunk(payload: &[u8]) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Chunk {
        bytes: String,
    }

    let chunk: Chunk = serde_json::from_slice(payload).map_err(Fault::unreadable)?;
    let event = BASE64_STANDARD
        .decode(chunk.bytes)
        .map_err(Fault::unreadable)?;
    String::from_utf8(event).map_err(Fault::unreadable)
}
