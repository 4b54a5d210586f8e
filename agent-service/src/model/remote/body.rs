//! A request's bytes. A message is encoded for good once it can no longer change, so a long history is only copied.

use deckhand_core::answer::Message;
use serde_json::{Map, Value};

use crate::model::wire::{self, Items, Query};

/// The objects of a request whose fields are parameters too.
const GROUPS: [&str; 2] = ["generationConfig", "reasoning"];

/// The messages with which each later request of a conversation will begin.
#[derive(Default)]
pub struct EncodedHistory {
    compactions: u32,
    messages: usize,
    items: Items,
}

pub fn write(query: &Query, encoded: &mut EncodedHistory) -> serde_json::Result<Vec<u8>> {
    let history_field = wire::history_field(query.parameters.protocol);
    let fields = fields(query)?;
    let mut body = serde_json::to_vec(&fields)?;
    // `--extra-body` has replaced it.
    if fields.contains_key(history_field) {
        return Ok(body);
    }
    let newest = update(encoded, query)?;
    let history = [encoded.items.as_bytes(), newest.as_bytes()];

    // The history goes in before the closing brace.
    body.pop();
    if !fields.is_empty() {
        body.push(b',');
    }
    let opening = format!("\"{history_field}\":[");
    body.reserve_exact(opening.len() + history[0].len() + history[1].len() + 2);
    body.extend_from_slice(opening.as_bytes());
    for items in history {
        body.extend_from_slice(items);
    }
    body.pop_if(|last| *last == b',');
    body.extend_from_slice(b"]}");
    Ok(body)
}

/// All but the history: the format's own fields and the user's, without those that the server has refused.
pub fn fields(query: &Query) -> serde_json::Result<Map<String, Value>> {
    let mut fields = serde_json::from_value(wire::fields(query)?)?;
    merge(&mut fields, &query.parameters.extra_body);
    for name in &query.parameters.refused_fields {
        remove(&mut fields, name);
    }
    Ok(fields)
}

/// Whether there was a parameter of this name.
pub fn remove(fields: &mut Map<String, Value>, name: &str) -> bool {
    let mut was_there = fields.shift_remove(name).is_some();
    for group in GROUPS {
        if let Some(Value::Object(inner)) = fields.get_mut(group) {
            was_there |= inner.shift_remove(name).is_some();
        }
    }
    was_there
}

/// Objects are merged, unless they name different types: the fields of one type are refused in another.
fn merge(own: &mut Map<String, Value>, users: &Map<String, Value>) {
    for (name, given) in users {
        match (own.get_mut(name), given) {
            (Some(Value::Object(own)), Value::Object(given))
                if given
                    .get("type")
                    .is_none_or(|kind| own.get("type") == Some(kind)) =>
            {
                merge(own, given);
            }
            _ => {
                own.insert(name.clone(), given.clone());
            }
        }
    }
}

/// Adds the messages that have become final to `encoded`, and returns the rest.
fn update(encoded: &mut EncodedHistory, query: &Query) -> serde_json::Result<Items> {
    let messages = query.request.messages;
    let conversation = query.request.conversation;
    if conversation.is_none_or(|conversation| conversation.compactions != encoded.compactions) {
        *encoded = EncodedHistory {
            compactions: conversation.map_or(0, |conversation| conversation.compactions),
            ..EncodedHistory::default()
        };
    }
    // The previous request's end is marked too, since a cache is looked for only 20 blocks before a mark.
    let marks_cache = conversation.is_some() && query.parameters.marks_cache;
    let last_reply = messages
        .iter()
        .rposition(|message| matches!(message, Message::Assistant { .. }));
    let previous_end = last_reply.and_then(|index| index.checked_sub(1));
    let final_messages = match last_reply {
        Some(_) if marks_cache => previous_end.unwrap_or(0),
        Some(index) => index + 1,
        None => 0,
    };

    let mut newest = Items::default();
    for index in encoded.messages..messages.len() {
        if index < final_messages {
            wire::write_message(query, index, false, &mut encoded.items)?;
            encoded.messages += 1;
        } else {
            let ends_a_request = Some(index) == previous_end || index + 1 == messages.len();
            wire::write_message(query, index, marks_cache && ends_a_request, &mut newest)?;
        }
    }
    Ok(newest)
}
