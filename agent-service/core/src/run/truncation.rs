//! Noticing a server that drops the start of a long history and answers as if it had read it all.
//!
//! The only sign is its count of the prompt's tokens, which falls or stalls although the history has grown.
//! Each rule here errs towards believing the server, since a window that is learnt wrongly cramps the run.

use super::Run;
use crate::{
    answer::{Answer, Part, Usage},
    history::Turn,
    reply::thoughts,
    text::{BYTES_PER_TOKEN, estimate},
};

/// No window is smaller, so a lower count is some other figure.
const MIN_CREDIBLE_TOKENS: u64 = 1024;

/// Servers that only estimate take three or four.
const MOST_BYTES_PER_TOKEN: usize = 5;

impl Run {
    /// The tokens that the server does read, if it read less than it was sent for `answer`.
    pub(super) fn truncated_at(&self, answer: &Answer) -> Option<u64> {
        let history = &self.history;
        let (latest, earlier) = history.turns.split_last()?;
        let previous = &latest.reply.answer;
        let is_comparable = !latest.predates_compaction
            && latest.reply.asked == self.settings().model.name
            && previous.model == answer.model
            && !previous.is_estimated
            && !answer.is_estimated;
        let before = previous.usage.prompt;
        let now = answer.usage.prompt;
        let most_possible = history.estimated_tokens() * BYTES_PER_TOKEN as u64;
        let credible = MIN_CREDIBLE_TOKENS..=most_possible;
        if !is_comparable || !credible.contains(&before) || !credible.contains(&now) {
            return None;
        }
        let least_expected = before + 1 + least_growth(latest);
        let explained = cache_tokens(&answer.usage) + droppable_reasoning(latest, earlier);
        (now + explained < least_expected).then_some(before.max(now))
    }
}

/// Some servers leave these out of their count.
fn cache_tokens(usage: &Usage) -> u64 {
    usage.cached + usage.cache_write
}

/// The fewest tokens that a turn can have added to the prompt.
fn least_growth(turn: &Turn) -> u64 {
    let commands = turn.reply.parsed.commands.iter();
    let texts = turn
        .told()
        .chain(commands.map(|command| &command.keystrokes));
    texts.map(|text| least_tokens(text) as u64).sum()
}

/// Tokenisers give each word and each line's end a token or more, and seldom join two of those.
fn least_tokens(text: &str) -> usize {
    let pieces = text.split(|character: char| !character.is_alphanumeric());
    let words = pieces.filter(|piece| !piece.is_empty()).count();
    let lines = text.lines().filter(|line| !line.trim().is_empty()).count();
    ((words + lines) * 3 / 4).min(text.len() / MOST_BYTES_PER_TOKEN)
}

/// Chat templates drop the reasoning from before the latest user's message, and what providers do with the
/// reasoning that they signed is not known.
fn droppable_reasoning(latest: &Turn, earlier: &[Turn]) -> u64 {
    let mut tokens = 0;
    for turn in earlier.iter().rev() {
        let answer = &turn.reply.answer;
        if answer.parts.iter().any(Part::is_signed) {
            tokens += answer.usage.completion;
        } else if latest.ends_with_message() && has_plain_reasoning(answer) {
            tokens += answer.usage.completion.max(estimate(&answer.reasoning()));
        }
        if turn.ends_with_message() {
            break;
        }
    }
    tokens
}

fn has_plain_reasoning(answer: &Answer) -> bool {
    answer.parts.iter().any(|part| match part {
        Part::Reasoning(_) => true,
        Part::Text(text) => thoughts::are_in(text),
        _ => false,
    })
}

/// What the user is told.
pub(super) fn warning(window: u64) -> String {
    format!(
        "the model's server reads only about {window} tokens, and drops the rest of the history without saying \
         so; the history is now kept within that. Raise the server's context length (Ollama: \
         OLLAMA_CONTEXT_LENGTH), and give it as --context-window"
    )
}
