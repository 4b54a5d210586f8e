//! Taking keys out of a journal's entry, without changing what is typed.
//!
//! A reply is journaled before it is typed, and may be typed by another process. So where a key was taken
//! out of its keystrokes, the entry says which one, and the process that types them puts it back.

use std::sync::Arc;

use deckhand_core::event::{Entry, Event, RemovedKey, Reply};
use serde_json::Value;

use super::{KNOWN, STAND_IN, find, redact};

const FINGERPRINT_DIGITS: usize = 8;

pub fn redact_entry(mut entry: Entry) -> serde_json::Result<Entry> {
    if KNOWN.read().is_empty() {
        return Ok(entry);
    }
    if let Some(read) = entry.event.read_mut() {
        join_frames_that_split_a_key(&mut read.frames);
    }
    if !holds_key(&serde_json::to_string(&entry)?) {
        return Ok(entry);
    }
    if let Event::Replied(reply) = &mut entry.event {
        note_removed_keys(Arc::make_mut(reply));
    }
    let mut value = serde_json::to_value(&entry)?;
    redact_value(&mut value);
    serde_json::from_value(value)
}

/// A command's keystrokes as the model wrote them, or `None` if this process lacks a key that they held.
pub fn restore_keystrokes(reply: &Reply, command: usize) -> Option<String> {
    let mut keystrokes = reply.parsed.commands.get(command)?.keystrokes.clone();
    let known = KNOWN.read();
    for removed in reply.removed_keys.iter().rev() {
        if removed.command != command {
            continue;
        }
        let key = known
            .iter()
            .find(|key| fingerprint(key) == removed.fingerprint)?;
        let stand_in = removed.offset..removed.offset + STAND_IN.len();
        keystrokes.get(stand_in.clone())?;
        keystrokes.replace_range(stand_in, key);
    }
    Some(keystrokes)
}

fn fingerprint(key: &str) -> String {
    blake3::hash(key.as_bytes()).to_hex()[..FINGERPRINT_DIGITS].to_owned()
}

fn holds_key(json: &str) -> bool {
    KNOWN.read().iter().any(|key| {
        let quoted = Value::from(key.as_str()).to_string();
        json.contains(&quoted[1..quoted.len() - 1])
    })
}

fn note_removed_keys(reply: &mut Reply) {
    for (index, command) in reply.parsed.commands.iter().enumerate() {
        let mut offset = 0;
        let mut copied = 0;
        for span in find(&command.keystrokes) {
            offset += span.start - copied;
            copied = span.end;
            reply.removed_keys.push(RemovedKey {
                command: index,
                offset,
                fingerprint: fingerprint(&command.keystrokes[span]),
            });
            offset += STAND_IN.len();
        }
    }
}

/// A terminal's output comes in frames that may end anywhere.
fn join_frames_that_split_a_key(frames: &mut Vec<(f64, String)>) {
    let output: String = frames.iter().map(|(_, text)| text.as_str()).collect();
    let keys = find(&output);
    if keys.is_empty() {
        return;
    }
    let mut start = 0;
    for (seconds, text) in std::mem::take(frames) {
        let begins_in_key = keys.iter().any(|key| key.start < start && start < key.end);
        start += text.len();
        match frames.last_mut() {
            Some((_, earlier)) if begins_in_key => earlier.push_str(&text),
            _ => frames.push((seconds, text)),
        }
    }
}

fn redact_value(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact(text).into_owned(),
        Value::Array(items) => {
            for item in items {
                redact_value(item);
            }
        }
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                redact_value(&mut field);
                fields.insert(redact(&name).into_owned(), field);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use deckhand_core::{
        answer::Answer, event::Observation, policy::Policy, run::Run, settings::Confirm,
        terminal::Read,
    };
    use serde_json::json;

    use super::*;
    use crate::secrets::remember;

    fn redacted(event: Event) -> Event {
        let entry = Entry {
            at_ms: 0,
            active_ms: 0,
            event,
        };
        redact_entry(entry).unwrap().event
    }

    #[test]
    fn keystrokes_are_stored_without_their_keys_and_typed_with_them() {
        let keys = ["sk-7c1e9a40b2d85f36", "pass\"word\\5e1d0c9b8a"];
        for key in keys {
            remember(key);
        }
        let typed = [
            "ls\n".to_owned(),
            format!("é {} [redacted] {} {0}\n", keys[0], keys[1]),
        ];
        let commands = typed
            .each_ref()
            .map(|keys| json!({"keystrokes": keys, "duration": 1}));
        let answer = json!({"analysis": "", "plan": "", "commands": commands});
        let policy = Policy::new(Confirm::Never, None).unwrap();
        let event = Run::default().replied(
            Answer::of(&answer.to_string()),
            Duration::ZERO,
            &policy,
            false,
        );

        let Event::Replied(mut reply) = redacted(event) else {
            panic!("it is no longer a reply");
        };
        let stored = &reply.parsed.commands[1].keystrokes;
        assert_eq!(stored, "é [redacted] [redacted] [redacted] [redacted]\n");
        assert!(!serde_json::to_string(&reply).unwrap().contains(keys[0]));
        assert_eq!(restore_keystrokes(&reply, 0).unwrap(), typed[0]);
        assert_eq!(restore_keystrokes(&reply, 1).unwrap(), typed[1]);

        Arc::make_mut(&mut reply).removed_keys[0].fingerprint =
            fingerprint("another process's key");
        assert_eq!(restore_keystrokes(&reply, 1), None);
    }

    #[test]
    fn a_key_that_is_split_between_frames_is_not_recorded() {
        remember("sk-3b9d2f61c07ae584");
        let frames = ["$ ", "key=sk-3b", "9d2f", "61c07ae584\n", "$ "];
        let read = Read {
            frames: frames.map(|text| (0.0, text.to_owned())).to_vec(),
            ..Read::default()
        };
        let event = Event::Observed(Observation {
            read: Some(read),
            ..Observation::default()
        });

        let Event::Observed(observation) = redacted(event) else {
            panic!("it is no longer an observation");
        };
        let frames = observation.read.unwrap().frames;
        let texts: Vec<_> = frames.iter().map(|(_, text)| text).collect();
        assert_eq!(texts, ["$ ", "key=[redacted]\n", "$ "]);
    }
}
