//! Text of any length in bounded memory: its head, its tail, and a true count of what lay between.

use deckhand_proto::MAX_READ_BYTES;

/// The size of the head, and the least that is kept of the tail.
const KEPT_BYTES: usize = MAX_READ_BYTES / 2;

/// What a cut sets aside for the line that marks it.
const NOTICE_BYTES: usize = 48;

#[derive(Default)]
pub struct Excerpt {
    head: String,
    /// How much has been dropped between the head and the tail.
    omitted_bytes: u64,
    /// Empty until the head is full.
    tail: String,
}

impl Excerpt {
    pub fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    pub fn starts_with(&self, text: &str) -> bool {
        self.head.starts_with(text)
    }

    pub fn push(&mut self, mut text: &str) {
        if self.tail.is_empty() && self.omitted_bytes == 0 {
            let free_bytes = KEPT_BYTES - self.head.len();
            let (fits, rest) = text.split_at(text.floor_char_boundary(free_bytes));
            self.head.push_str(fits);
            text = rest;
        }
        self.tail.push_str(text);
        // Trimming only at twice the size keeps the cost of a byte constant.
        if self.tail.len() > 2 * KEPT_BYTES {
            let extra = self.tail.floor_char_boundary(self.tail.len() - KEPT_BYTES);
            self.tail.drain(..extra);
            self.omitted_bytes += extra as u64;
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.push(&other.head);
        if other.omitted_bytes > 0 {
            // There can be only one gap, so our own tail becomes part of it.
            self.omitted_bytes += self.tail.len() as u64 + other.omitted_bytes;
            self.tail.clear();
        }
        self.push(&other.tail);
    }

    /// Returns the text, cut in the middle to fit in `limit` bytes, and how many bytes were left out.
    pub fn cut(&self, limit: usize) -> (String, u64) {
        let kept = [self.head.as_str(), &self.tail].concat();
        if self.omitted_bytes == 0 && kept.len() <= limit {
            return (kept, 0);
        }
        let half = limit.saturating_sub(NOTICE_BYTES) / 2;
        let mut head = &kept[..kept.floor_char_boundary(half)];
        let mut tail = &kept[kept.ceil_char_boundary(kept.len() - half)..];
        // Cut between lines, where that loses little.
        let max_loss = half / 10;
        if let Some(end) = head.rfind('\n').filter(|end| head.len() - end <= max_loss) {
            head = &head[..end];
        }
        if let Some(end) = tail.find('\n').filter(|end| *end <= max_loss) {
            tail = &tail[end + 1..];
        }
        let omitted = self.omitted_bytes + (kept.len() - head.len() - tail.len()) as u64;
        let text = format!("{head}\n[... {omitted} bytes omitted ...]\n{tail}");
        (text, omitted)
    }
}

impl From<&str> for Excerpt {
    fn from(text: &str) -> Self {
        let mut excerpt = Self::default();
        excerpt.push(text);
        excerpt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_the_true_head_tail_and_count_however_the_text_came() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut whole = String::new();
            let mut excerpt = Excerpt::default();
            for part in 0..rng.usize(1..5) {
                let times = rng.choice([1, 900, 300_000]).unwrap();
                let text = format!("{part}é漢\n").repeat(times);
                excerpt.append(&Excerpt::from(text.as_str()));
                whole += &text;
            }
            let limit = rng.choice([100, 10_000, MAX_READ_BYTES]).unwrap();
            let (text, omitted) = excerpt.cut(limit);
            assert!(text.len() <= limit);
            let notice = format!("\n[... {omitted} bytes omitted ...]\n");
            let Some((head, tail)) = text.split_once(&notice) else {
                assert_eq!(text, whole);
                continue;
            };
            assert!(whole.starts_with(head), "seed {seed}");
            assert!(whole.ends_with(tail), "seed {seed}");
            let counted_bytes = head.len() + omitted as usize + tail.len();
            assert_eq!(counted_bytes, whole.len(), "seed {seed}");
        }
    }
}
