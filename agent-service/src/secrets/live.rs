//! Redacting live output, in which a key may come in pieces, even a letter at a time.

use super::{redact, settled_length};

/// This much of what may be a key is let through, so that a person sees the echo of each letter at once.
const HARMLESS_BYTES: usize = 4;

#[derive(Default)]
pub struct LiveRedactor {
    /// The end of the output, which may be the start of a key.
    unsettled: String,
    /// How much of that has been let through.
    shown: usize,
}

impl LiveRedactor {
    pub fn pass(&mut self, piece: &str) -> String {
        self.unsettled.push_str(piece);
        let length = settled_length(&self.unsettled);
        let settled: String = self.unsettled.drain(..length).collect();
        let was_shown = &settled[..self.shown.min(length)];
        let redacted = redact(&settled);
        let news = redacted.strip_prefix(was_shown).unwrap_or(&redacted);

        let still_shown = self.shown.saturating_sub(length);
        self.shown = self.unsettled.floor_char_boundary(HARMLESS_BYTES);
        format!("{news}{}", &self.unsettled[still_shown..self.shown])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::remember;

    const KEY: &str = "qqz-7f3k9d2m5x8w";

    fn in_pieces(text: &str, size: usize) -> String {
        remember(KEY);
        let mut redactor = LiveRedactor::default();
        let letters = Vec::from_iter(text.chars());
        let pieces = letters.chunks(size).map(String::from_iter);
        pieces.map(|piece| redactor.pass(&piece)).collect()
    }

    #[test]
    fn a_key_is_hidden_however_it_is_cut() {
        for size in 1..24 {
            let shown = in_pieces(&format!("é q{KEY} end"), size);
            assert!(shown.ends_with("[redacted] end"), "{shown}");
            assert!(!shown.contains(&KEY[..HARMLESS_BYTES + 1]), "{shown}");
        }
    }

    #[test]
    fn text_that_only_starts_like_a_key_comes_whole() {
        let text = "qqqz-7f3 qqz-7fé qqz";
        for size in 1..text.len() {
            assert_eq!(in_pieces(text, size), text);
        }
    }
}
