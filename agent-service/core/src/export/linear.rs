//! A trajectory for each history between compactions, made from the very messages that the model was sent.

use serde_json::{Value, json};

use super::atif::{Document, agent_step, call, numbered, task_step, without_nulls};
use crate::{
    answer::{Message, Usage},
    event::{Entry, Event},
    run::Run,
};

pub fn file_name(index: usize) -> String {
    if index == 0 {
        "trajectory.json".to_owned()
    } else {
        format!("trajectory.cont-{index}.json")
    }
}

pub fn trajectories(run_id: &str, entries: &[Entry]) -> Vec<Document<Value>> {
    let (whole, mut run) = (Run::fold(entries), Run::default());
    let (mut files, mut replies, mut usage) = (Vec::new(), Vec::new(), Usage::default());
    for entry in entries {
        if matches!(entry.event, Event::Compacted(_)) && !replies.is_empty() {
            let mut file = Document::new(
                run_id,
                &whole,
                steps(&run, std::mem::take(&mut replies)),
                std::mem::take(&mut usage),
            );
            file.continued_trajectory_ref = Some(file_name(files.len() + 1));
            files.push(file);
        }
        run.apply(entry);
        if let Event::Replied(reply) = &entry.event {
            replies.push(agent_step(entry, reply, &run.token_ids));
            usage += reply.answer.usage;
        }
    }
    files.push(Document::new(run_id, &whole, steps(&run, replies), usage));
    files
}

/// `replies` are the history's last; the turns before them were kept from the file before.
fn steps(run: &Run, replies: Vec<Value>) -> Vec<Value> {
    let copied = run.history.turns.len() - replies.len();
    let mut replies = std::iter::repeat_n(None, copied).chain(replies.into_iter().map(Some));
    let mut steps: Vec<Value> = Vec::new();
    for message in run.history.messages() {
        let unanswered = steps
            .last_mut()
            .filter(|step| step["source"] == "agent" && step["observation"].is_null());
        match (message, unanswered) {
            (Message::User(text), _) if text.is_empty() => {}
            (Message::User(text), Some(step)) => {
                step["observation"] = json!({"results": [{"content": text}]})
            }
            (Message::User(text), None) => steps.push(json!({"source": "user", "message": text})),
            (Message::Assistant { answer, .. }, _) => {
                let copy = || json!({"source": "agent", "message": answer.text(), "is_copied_context": true});
                let mut step = replies.next().flatten().unwrap_or_else(copy);
                let arguments =
                    |written: &Value| written.as_object().cloned().unwrap_or_default().into();
                let calls: Vec<_> = answer
                    .calls()
                    .map(|each| call(&each.id, &each.name, arguments(&each.arguments)))
                    .collect();
                step["tool_calls"] = (!calls.is_empty()).then_some(calls).into();
                steps.push(without_nulls(step));
            }
            (Message::Results(results), step) => {
                let results: Vec<_> = results
                    .iter()
                    .map(|(call, text)| json!({"source_call_id": call.id, "content": text}))
                    .collect();
                step.into_iter()
                    .for_each(|step| step["observation"] = json!({ "results": results }));
            }
        }
    }
    if steps.is_empty() {
        steps.push(task_step(run));
    }
    (1..)
        .zip(steps)
        .map(|(id, step)| numbered(step, id))
        .collect()
}
