//! Shortening text, and guessing its tokens.

use std::borrow::Cow;

/// Prose has about four, but terminal output takes more tokens.
pub const BYTES_PER_TOKEN: usize = 3;

/// What a provider adds around each message.
const TOKENS_PER_MESSAGE: u64 = 6;

/// Estimates the tokens of a message that holds `text`.
pub fn estimate(text: &str) -> u64 {
    text.len().div_ceil(BYTES_PER_TOKEN) as u64 + TOKENS_PER_MESSAGE
}

/// Keeps `max_bytes` of a longer text, half from each end, with a marker between them.
pub fn clip(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head_end = text.floor_char_boundary(max_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{} [...] {}", &text[..head_end], &text[tail_start..]).into()
}
