//! Asks the person at the terminal whether a pending batch may be typed.
//!
//! Only what is typed after the batch is on the screen counts as an answer:
//!
//! 1. Print the whole batch, unless it has just been printed.
//! 2. Discard all that was typed so far, an unfinished line included.
//! 3. Print the question, and read one line. Nothing is read ahead, so this process holds no earlier keys.
//! 4. If the answer might be a yes but is not plainly one, go back to 2. That includes one which may be the last
//!    letters of a message that the question cut into.

use std::{
    io::{self, IsTerminal, Write},
    mem,
};

use rustix::termios::{QueueSelector, tcdrain, tcflush};

use crate::{display::Followed, layout, result, text};

const MAX_REASON_COLUMNS: usize = 200;

/// These lists are in lower case, without punctuation.
const APPROVALS: [&str; 3] = ["y", "yes", "yes please"];
const RULE_APPROVALS: [&str; 2] = ["a", "always"];
const DENIALS: [&str; 3] = ["", "n", "no"];

/// An answer that begins with one of these might be a yes.
const AFFIRMATIVE_OPENINGS: &[&str] = &[
    "absolutely",
    "accept",
    "agreed",
    "all right",
    "allow",
    "alright",
    "approve",
    "approved",
    "certainly",
    "do it",
    "fine",
    "go ahead",
    "go for it",
    "go on",
    "lgtm",
    "looks fine",
    "looks good",
    "of course",
    "ok",
    "okay",
    "please do",
    "proceed",
    "sounds good",
    "sure",
    "ya",
    "yea",
    "yeah",
    "yep",
    "yup",
];

/// These might be a yes when they stand alone, and begin a reason otherwise.
const AFFIRMATIVE_ALONE: &[&str] = &[
    "confirm",
    "continue",
    "go",
    "good",
    "k",
    "no problem",
    "please",
    "run it",
    "why not",
];

#[derive(Debug, PartialEq)]
pub enum Answer {
    Approve,
    /// And let the rule that held it hold no other batch of this run.
    ApproveRule,
    /// The reason is for the model, and may be empty.
    Deny {
        reason: String,
    },
}

/// Whether there is a person to see a question and to answer it.
pub fn can_ask() -> bool {
    io::stderr().is_terminal() && io::stdin().is_terminal()
}

/// Blocks until there is an answer. `None` means that the input ended or the terminal is gone.
pub fn ask(followed: &Followed) -> Option<Answer> {
    let run = &followed.run;
    let columns = layout::stderr_columns();
    let has_rule = !run.pending_rule.is_empty();
    let reason = text::one_line(&run.detail, MAX_REASON_COLUMNS);
    let heading = format!("Approval needed for step {} ({reason})", run.steps_used);
    let heading = console::style(layout::wrap(&heading, columns).join("\n"));
    writeln!(io::stderr(), "{}", heading.for_stderr().yellow().bold()).ok()?;
    if !followed.has_shown_commands {
        let commands = result::describe_commands(&run.pending_commands, columns - 2);
        writeln!(io::stderr(), "  {}", commands.join("\n  ")).ok()?;
    }
    if has_rule {
        let rule = text::one_line(&run.pending_rule, MAX_REASON_COLUMNS);
        let offer = format!("Answer a to allow \"{rule}\" for the rest of this run.");
        text::print_note(&layout::wrap(&offer, columns).join("\n"));
    }
    let mut unsent = followed.unsent.rsplit('\n').next().unwrap_or_default();
    loop {
        discard_typed_keys().ok()?;
        write!(io::stderr(), "Type this? [y/N, or say why not] ").ok()?;
        let line = read_line()?;
        let begun = mem::take(&mut unsent);
        match interpret(&line) {
            Some(Answer::Deny { reason }) if !reason.is_empty() => {
                let reason = format!("{begun}{reason}");
                return Some(Answer::Deny { reason });
            }
            Some(Answer::Approve | Answer::ApproveRule) if !begun.is_empty() => {
                text::print_note("That may be the end of the line that you were typing.");
            }
            Some(Answer::ApproveRule) if !has_rule => {}
            Some(answer) => return Some(answer),
            None => {}
        }
        text::print_note("Answer y to type all of it as it is. To deny it, begin with no.");
    }
}

/// Blocks until there is an answer. Anything but a plain yes is a no.
pub fn confirm(question: &str) -> bool {
    let ask = || {
        discard_typed_keys().ok()?;
        write!(io::stderr(), "{question} [y/N] ").ok()?;
        interpret(&read_line()?)
    };
    ask() == Some(Answer::Approve)
}

fn discard_typed_keys() -> rustix::io::Result<()> {
    // On a slow line, the batch may still be on its way to the screen.
    rustix::io::retry_on_intr(|| tcdrain(io::stderr()))?;
    rustix::io::retry_on_intr(|| tcflush(io::stdin(), QueueSelector::IFlush))
}

/// Reads the descriptor itself: `io::Stdin` has a buffer, which could keep a line for the next question.
fn read_line() -> Option<String> {
    let mut line = Vec::new();
    loop {
        let mut byte = [0];
        let count = rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut byte)).ok()?;
        match &byte[..count] {
            [] => return None,
            [b'\n' | b'\r'] => return Some(String::from_utf8_lossy(&line).into_owned()),
            read => line.extend_from_slice(read),
        }
    }
}

/// `None` for a line that is neither a plain yes nor safely taken for a no.
fn interpret(line: &str) -> Option<Answer> {
    let lower = line.to_lowercase();
    let words: Vec<_> = lower
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let phrase = words.join(" ");

    if APPROVALS.contains(&phrase.as_str()) {
        // "!y" and "yes 👎" have the same words.
        let is_plain = lower.is_ascii() && lower.trim_start().starts_with('y');
        return is_plain.then_some(Answer::Approve);
    }
    if RULE_APPROVALS.contains(&phrase.as_str()) {
        return (lower.trim() == phrase).then_some(Answer::ApproveRule);
    }
    if might_be_affirmative(&phrase) {
        return None;
    }
    let has_reason = !DENIALS.contains(&phrase.as_str());
    let reason = if has_reason { line } else { "" };
    Some(Answer::Deny {
        reason: reason.to_owned(),
    })
}

fn might_be_affirmative(phrase: &str) -> bool {
    let first_word = phrase.split(' ').next().unwrap_or_default();
    // "y" and "yes", and slips such as "yy" and "yse".
    let begins_with_yes =
        first_word.starts_with('y') && first_word.chars().all(|letter| "yes".contains(letter));
    let begins_with = |opening: &&str| format!("{phrase} ").starts_with(&format!("{opening} "));
    begins_with_yes
        || AFFIRMATIVE_OPENINGS.iter().any(begins_with)
        || AFFIRMATIVE_ALONE.contains(&phrase)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denial(reason: &str) -> Option<Answer> {
        Some(Answer::Deny {
            reason: reason.to_owned(),
        })
    }

    #[test]
    fn a_plain_yes_approves() {
        for line in ["y", "Y", " yes ", "YES!", "yes please", "Yes, please."] {
            assert_eq!(interpret(line), Some(Answer::Approve), "{line}");
        }
    }

    #[test]
    fn only_a_plain_always_allows_the_rule() {
        assert_eq!(interpret(" A "), Some(Answer::ApproveRule));
        assert_eq!(interpret("always"), Some(Answer::ApproveRule));
        assert_eq!(interpret("always?"), None);
        assert_eq!(
            interpret("a backup comes first"),
            denial("a backup comes first")
        );
    }

    #[test]
    fn what_might_be_a_yes_decides_nothing() {
        let lines = [
            "yes but keep the logs",
            "y/n",
            "yy",
            "!y",
            "yes 👎",
            "OK.",
            "sure, if it is backed up",
            "go ahead",
            "why not",
        ];
        for line in lines {
            assert_eq!(interpret(line), None, "{line}");
        }
    }

    #[test]
    fn a_plain_no_denies_without_a_reason() {
        for line in ["", " ", "n", "No."] {
            assert_eq!(interpret(line), denial(""), "{line}");
        }
    }

    #[test]
    fn anything_else_is_the_reason_for_a_denial() {
        let lines = [
            "No, yes is wrong here.",
            "you need that folder",
            "yesterday's build is in there",
            "please don't",
            "go to src first",
            "why not use git clean?",
            "不要",
        ];
        for line in lines {
            assert_eq!(interpret(line), denial(line), "{line}");
        }
    }
}
