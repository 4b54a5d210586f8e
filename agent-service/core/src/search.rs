//! The words by which a run can be found. Both databases index this same text, so a search means the same on each.

use std::ops::RangeInclusive;

use crate::event::{Entry, Event};

/// A longer word is known by its beginning.
const MAX_WORD_BYTES: usize = 64;

/// Thai, Lao, kana and Han, which put no space between words. Each of their characters counts as one.
const UNSPACED_SCRIPTS: [RangeInclusive<char>; 4] = [
    '\u{0e00}'..='\u{0eff}',
    '\u{3040}'..='\u{30ff}',
    '\u{3400}'..='\u{9fff}',
    '\u{20000}'..='\u{3ffff}',
];

/// The words of a text in lower case, with one space between each two.
pub fn words(text: &str) -> String {
    let is_unspaced = |character: char| {
        UNSPACED_SCRIPTS
            .iter()
            .any(|script| script.contains(&character))
    };
    let mut spaced = String::with_capacity(text.len());
    for character in text.chars() {
        if !character.is_alphanumeric() {
            spaced.push(' ');
        } else if is_unspaced(character) {
            spaced.extend([' ', character, ' ']);
        } else {
            spaced.extend(character.to_lowercase());
        }
    }
    let words: Vec<_> = spaced
        .split_ascii_whitespace()
        .map(|word| &word[..word.floor_char_boundary(MAX_WORD_BYTES)])
        .collect();
    words.join(" ")
}

/// The texts of an entry that a search looks in.
pub fn texts(entry: &Entry) -> Vec<&str> {
    match &entry.event {
        Event::Started(started) => vec![&started.task],
        Event::Forked(forked) => Vec::from_iter(forked.request.message.as_deref()),
        Event::Resumed(request) => Vec::from_iter(request.message.as_deref()),
        Event::Messaged { text, .. } => vec![text],
        Event::Replied(reply) => {
            let commands = reply.parsed.commands.iter();
            commands
                .map(|command| command.keystrokes.as_str())
                .collect()
        }
        // One with no read holds only Deckhand's own words.
        Event::Observed(observation) if observation.read.is_some() => vec![&observation.text],
        Event::HandedBack(event) => Vec::from_iter(event.note.as_deref()),
        Event::Checked(checked) => vec![&checked.output],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_punctuation_do_not_matter() {
        assert_eq!(words("  rm -RF ./Été_2\0\"x\"\n"), "rm rf été 2 x");
    }

    #[test]
    fn a_script_with_no_spaces_has_a_word_for_each_character() {
        assert_eq!(words("ls文件2"), "ls 文 件 2");
    }

    #[test]
    fn a_long_word_is_cut_between_characters() {
        assert_eq!(words(&format!("a{}", "é".repeat(99))).len(), 63);
    }
}
