//! The latest output of a terminal, from which each follower takes what it has not been shown.

use crate::runs::{
    Drawing,
    history::{SCREEN_BYTES, latest_lines},
};

#[derive(Default)]
pub struct Screen {
    /// Rises whenever it starts over. Zero until it has first been drawn.
    serial: u64,
    size: (u32, u32),
    /// How many bytes came before `text`.
    dropped: usize,
    text: String,
}

/// How far a follower has got.
#[derive(Default)]
pub struct Shown {
    serial: u64,
    bytes: usize,
}

impl Screen {
    pub fn push(&mut self, more: &str) {
        self.text.push_str(more);
        if self.text.len() > 2 * SCREEN_BYTES {
            let surplus = self.text.len() - latest_lines(&self.text).len();
            self.text.drain(..surplus);
            self.dropped += surplus;
        }
    }

    /// Followers start over only if `text` is not what they have and more.
    pub fn replace(&mut self, size: (u32, u32), text: String) {
        if self.serial == 0 || size != self.size || !text.starts_with(&self.text) {
            self.serial += 1;
            self.dropped = 0;
        }
        self.size = size;
        self.text = text;
    }

    pub fn since(&self, shown: &mut Shown) -> Option<Drawing> {
        let goes_on = shown.serial == self.serial && shown.bytes >= self.dropped;
        let start = if goes_on {
            shown.bytes - self.dropped
        } else {
            0
        };
        if goes_on && start == self.text.len() {
            return None;
        }
        *shown = Shown {
            serial: self.serial,
            bytes: self.dropped + self.text.len(),
        };
        Some(Drawing {
            reset: (!goes_on).then_some(self.size),
            text: self.text[start..].to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(screen: &Screen, shown: &mut Shown) -> Option<(bool, String)> {
        let drawing = screen.since(shown)?;
        Some((drawing.reset.is_some(), drawing.text))
    }

    #[test]
    fn a_follower_starts_over_only_when_what_it_has_is_not_the_start_of_what_there_is() {
        let mut screen = Screen::default();
        let mut shown = Shown::default();
        assert_eq!(next(&screen, &mut shown), None);
        screen.replace((80, 24), "$ ".to_owned());
        assert_eq!(next(&screen, &mut shown), Some((true, "$ ".to_owned())));
        screen.push("ls");
        screen.replace((80, 24), "$ ls\r\n".to_owned());
        assert_eq!(
            next(&screen, &mut shown),
            Some((false, "ls\r\n".to_owned()))
        );
        screen.replace((80, 24), "# ".to_owned());
        assert_eq!(next(&screen, &mut shown), Some((true, "# ".to_owned())));
        assert_eq!(next(&screen, &mut shown), None);
    }

    #[test]
    fn a_follower_that_a_flood_has_left_behind_gets_the_latest_lines() {
        let mut screen = Screen::default();
        let mut shown = Shown::default();
        screen.replace((80, 24), "first".to_owned());
        next(&screen, &mut shown);
        screen.push(&"é line\r\n".repeat(SCREEN_BYTES));
        let (starts_over, text) = next(&screen, &mut shown).unwrap();
        assert!(starts_over && text.len() <= SCREEN_BYTES);
        assert!(text.trim_start().starts_with("é line"));
    }
}
