//! Thoughts that a server left in a reply's text, and the answer outside them.
//!
//! A chat template often writes the opening tag itself, so a closing tag alone ends thoughts too. A tag that
//! stands within a command is text to be typed, and does neither.

use std::{borrow::Cow, ops::Range};

/// How each family of models opens and closes its thoughts.
const TAGS: [(&str, &str); 16] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("Here is my thought process:", "Here is my response:"),
    ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
    // The same, from a server that removes special tokens.
    ("assistantanalysis", "assistantfinal"),
];

/// Whether `text` may hold thoughts.
pub fn are_in(text: &str) -> bool {
    TAGS.iter()
        .any(|(opening, closing)| text.contains(opening) || text.contains(closing))
}

/// `text` without its thoughts. `find_literals` gives the ranges, in order, in which a tag is only text.
pub fn remove(text: &str, find_literals: fn(&str) -> Vec<Range<usize>>) -> Cow<'_, str> {
    let mut answer = Cow::Borrowed(text);
    for (opening, closing) in TAGS {
        if answer.contains(opening) || answer.contains(closing) {
            let literals = find_literals(&answer);
            answer = remove_between(&answer, opening, closing, &literals).into();
        }
    }
    answer
}

/// [`remove`], for a text that holds no commands.
pub fn remove_from_prose(text: &str) -> Cow<'_, str> {
    remove(text, |_| Vec::new())
}

fn remove_between(text: &str, opening: &str, closing: &str, literals: &[Range<usize>]) -> String {
    let is_literal = |at: usize| {
        let next = literals.partition_point(|literal| literal.end <= at);
        literals
            .get(next)
            .is_some_and(|literal| literal.contains(&at))
    };
    let find = |tag: &str, within: Range<usize>| {
        let found = text[within.clone()].match_indices(tag);
        found
            .map(|(offset, _)| within.start + offset)
            .find(|at| !is_literal(*at))
    };

    let mut answer = String::new();
    let mut read = 0;
    while let Some(end) = find(closing, read..text.len()) {
        match find(opening, read..end) {
            Some(start) => answer.push_str(&text[read..start]),
            None => answer.clear(),
        }
        read = end + closing.len();
    }
    // Within a line of prose, a tag that is never closed is only being spoken of.
    let unclosed = find(opening, read..text.len()).filter(|start| {
        let before = text[read..*start].trim_end_matches(' ');
        before.is_empty() || before.ends_with('\n')
    });
    answer.push_str(&text[read..unclosed.unwrap_or(text.len())]);
    answer
}
