//! An ATIF document for each history between compactions, made from the very messages that the model was sent.

use std::mem;

use super::{
    atif::{Arguments, Document, Observation, ObservationResult, Source, Step, ToolCall},
    content::Content,
};
use crate::{
    answer::{Answer, Call, Message, TokenIds, Usage},
    event::{Entry, Event},
    history::History,
    run::Run,
};

pub fn file_name(index: usize) -> String {
    if index == 0 {
        "trajectory.json".to_owned()
    } else {
        format!("trajectory.cont-{index}.json")
    }
}

/// The replies since the last compaction.
#[derive(Default)]
struct Replies {
    steps: Vec<Step>,
    usage: Usage,
    has_token_ids: bool,
}

pub fn documents(run_id: &str, entries: &[Entry]) -> Vec<Document> {
    let whole_run = Run::fold(entries);
    let document = |history: &History, replies: Replies| {
        Document::new(
            run_id,
            &whole_run,
            steps(history, replies.steps),
            replies.usage,
        )
    };
    let mut documents = Vec::new();
    let mut run = Run::default();
    let mut replies = Replies::default();
    let mut token_ids = Vec::new();
    for entry in entries {
        match &entry.event {
            Event::Compacted(_) if !replies.steps.is_empty() => {
                let mut ended = document(&run.history, mem::take(&mut replies));
                ended.summary.continued_trajectory_ref = Some(file_name(documents.len() + 1));
                documents.push(ended);
            }
            Event::Replied(reply) => {
                let mut step = Step::agent(entry, reply);
                if let Some(tokens) = &mut step.tokens {
                    tokens.extend(&mut token_ids);
                    if !replies.has_token_ids {
                        restore_shared_prefix(tokens, &token_ids);
                        replies.has_token_ids = true;
                    }
                }
                replies.steps.push(step);
                replies.usage += reply.answer.usage;
            }
            Event::Discarded { usage } => replies.usage += *usage,
            _ => {}
        }
        run.apply(entry);
    }
    documents.push(document(&run.history, replies));
    documents
}

/// A document's first ids cannot continue those of another. `whole` are the ids of this prompt and completion.
fn restore_shared_prefix(tokens: &mut TokenIds, whole: &[u32]) {
    tokens.shared = 0;
    tokens.prompt = whole[..whole.len() - tokens.completion.len()].to_vec();
}

/// `replies` are the history's last. The turns before them were kept from the document before.
fn steps(history: &History, replies: Vec<Step>) -> Vec<Step> {
    let copied_turns = history.turns.len() - replies.len();
    let mut replies = std::iter::repeat_n(None, copied_turns).chain(replies.into_iter().map(Some));
    let mut steps: Vec<Step> = Vec::new();
    for message in history.messages() {
        let unanswered = steps
            .last_mut()
            .filter(|step| step.source == Source::Agent && step.observation.is_none());
        match (message, unanswered) {
            (Message::User(text, _), _) if text.is_empty() => {}
            (Message::User(text, images), Some(step)) => {
                step.observation = Some(Observation::of(Content::new(&text, images)));
            }
            (Message::User(text, images), None) => {
                steps.push(Step::user(Content::new(&text, images)))
            }
            (Message::Assistant { answer, .. }, _) => {
                let mut step = replies.next().flatten().unwrap_or_else(|| copied(answer));
                step.tool_calls = answer.calls().map(tool_call).collect();
                steps.push(step);
            }
            (Message::Results(results), Some(step)) => step.observation = Some(observed(&results)),
            (Message::Results(_), None) => {}
        }
    }
    steps
}

fn copied(answer: &Answer) -> Step {
    Step {
        source: Source::Agent,
        message: answer.text().into(),
        is_copied_context: true,
        ..Step::default()
    }
}

fn tool_call(call: &Call) -> ToolCall {
    let arguments = call.arguments.as_object().cloned().unwrap_or_default();
    ToolCall {
        tool_call_id: call.id.clone(),
        function_name: call.name.clone(),
        arguments: Arguments::Object(arguments),
    }
}

fn observed(results: &[(&Call, &str)]) -> Observation {
    let results = results.iter().map(|(call, text)| ObservationResult {
        source_call_id: Some(call.id.clone()),
        content: Content::new(text, &[]),
    });
    Observation {
        results: results.collect(),
    }
}
