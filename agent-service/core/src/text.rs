//! Shortening text, and guessing its tokens.

use std::borrow::Cow;

/// Few for prose, but terminal output is dense.
pub const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_MESSAGE: u64 = 6;

/// The tokens of a message that holds `text`.
pub fn estimate(text: &str) -> u64 {
    text.len().div_ceil(BYTES_PER_TOKEN) as u64 + TOKENS_PER_MESSAGE
}

/// Head and tail within about `max_bytes`.
pub fn clip(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head_end = text.floor_char_boundary(max_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{} [...] {}", &text[..head_end], &text[tail_start..]).into()
}
