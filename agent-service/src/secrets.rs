//! The keys that this process holds, so that none gets into a journal, an error or a shell.

use std::{borrow::Cow, collections::BTreeSet, env, sync::LazyLock};

use parking_lot::RwLock;

/// Anything shorter is a placeholder such as `EMPTY`, and hiding it would damage ordinary text.
const MIN_BYTES: usize = 12;

static KNOWN: LazyLock<RwLock<BTreeSet<String>>> = LazyLock::new(|| {
    let is_key = |name: &str| {
        name.ends_with("_API_KEY") || name.starts_with("DECKHAND_") && name.ends_with("TOKEN")
    };
    let keys = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_key));
    let keys = keys.filter_map(|(_, value)| Some(value.to_str()?.trim().to_owned()));
    RwLock::new(keys.filter(|key| key.len() >= MIN_BYTES).collect())
});

/// Reads a secret from the environment, and hides it from then on.
pub fn from_variable(name: &str) -> Option<String> {
    let secret = Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())?;
    if secret.len() >= MIN_BYTES {
        // A header's value may be `Bearer KEY`.
        let key = secret
            .rsplit(' ')
            .next()
            .filter(|key| key.len() >= MIN_BYTES)
            .unwrap_or(&secret);
        KNOWN.write().insert(key.to_owned());
    }
    Some(secret)
}

pub fn are_in(text: &str) -> bool {
    redact(text) != text
}

pub fn redact(text: &str) -> Cow<'_, str> {
    let known = KNOWN.read();
    let present = known
        .iter()
        .rev()
        .filter(|secret| text.contains(secret.as_str()));
    present.fold(text.into(), |text, secret| {
        text.replace(secret, "[redacted]").into()
    })
}
