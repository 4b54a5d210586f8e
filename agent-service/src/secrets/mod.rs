//! The keys that this process holds, so that none gets into a journal, an error or a shell.
//!
//! Only a `credential` is a secret: hiding a placeholder or a plain header would damage ordinary text.

mod credential;
mod entry;
mod live;

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeSet, VecDeque},
    env,
    ops::Range,
    sync::LazyLock,
};

use parking_lot::{Mutex, RwLock};

pub use self::{
    entry::{redact_entry, restore_keystrokes},
    live::LiveRedactor,
};

const STAND_IN: &str = "[redacted]";

/// A cloud's token lasts about an hour, so older ones have expired, and would only slow every search.
const MAX_TOKENS: usize = 12;

/// Those of the keys that a cloud has issued, oldest first.
static TOKENS: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

static KNOWN: LazyLock<RwLock<BTreeSet<String>>> = LazyLock::new(|| {
    let holds_key = |name: &str| {
        name.ends_with("_API_KEY") || name.starts_with("DECKHAND_") && name.ends_with("TOKEN")
    };
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let keys = names
        .filter(|name| holds_key(name))
        .filter_map(|name| variable(&name))
        .filter(|value| !credential::is_placeholder(value));
    RwLock::new(keys.collect())
});

/// A variable that is set and not blank.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

/// Reads a key from the environment, and hides it from then on.
pub fn from_variable(name: &str) -> Option<String> {
    let key = variable(name)?;
    remember(&key);
    Some(key)
}

/// Reads a header's value from the environment, and hides it from then on if it is a credential.
pub fn header_from_variable(header: &str, name: &str) -> Option<String> {
    let value = variable(name)?;
    if credential::is_in_header(header, &value) {
        for key in credential::keys_in_header(&value) {
            remember(key);
        }
    }
    Some(value)
}

fn remember(key: &str) {
    if !credential::is_placeholder(key) {
        KNOWN.write().insert(key.to_owned());
    }
}

/// Hides a token that a cloud has issued, until several newer ones have come.
pub fn remember_token(token: &str) {
    let mut tokens = TOKENS.lock();
    if KNOWN.read().contains(token) || credential::is_placeholder(token) {
        return;
    }
    KNOWN.write().insert(token.to_owned());
    tokens.push_back(token.to_owned());
    if tokens.len() > MAX_TOKENS
        && let Some(expired) = tokens.pop_front()
    {
        KNOWN.write().remove(&expired);
    }
}

pub fn are_in(text: &str) -> bool {
    KNOWN.read().iter().any(|key| text.contains(key))
}

pub fn redact(text: &str) -> Cow<'_, str> {
    let spans = find(text);
    if spans.is_empty() {
        return text.into();
    }
    let mut redacted = String::new();
    let mut copied = 0;
    for span in spans {
        redacted.push_str(&text[copied..span.start]);
        redacted.push_str(STAND_IN);
        copied = span.end;
    }
    redacted.push_str(&text[copied..]);
    redacted.into()
}

/// How much of a text that is still growing can be redacted now: the rest may be the start of a key.
pub fn settled_length(text: &str) -> usize {
    let mut length = text.len();
    for key in KNOWN.read().iter() {
        let mut prefixes = key.char_indices().rev().map(|(end, _)| &key[..end]);
        let begun = prefixes.find(|prefix| text.ends_with(prefix));
        length = length.min(text.len() - begun.map_or(0, str::len));
    }
    let whole = find(text).into_iter().find(|key| key.contains(&length));
    whole.map_or(length, |key| key.start)
}

/// Where the keys are, in order. Of keys that overlap, the first and longest counts.
fn find(text: &str) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for key in KNOWN.read().iter() {
        let starts = text.match_indices(key).map(|(start, _)| start);
        spans.extend(starts.map(|start| start..start + key.len()));
    }
    spans.sort_by_key(|span| (span.start, Reverse(span.end)));
    spans.dedup_by(|later, earlier| later.start < earlier.end);
    spans
}
