//! The journal's entries as the API's events.

use deckhand_proto::v1::{self, event::Kind};

use crate::overview;
use deckhand_core::{
    event::{Entry, Event},
    outcome::{Outcome, Stop},
};

/// `step` counts the replies up to and with this entry. Some entries are no business of a client.
pub fn event(entry: Entry, cursor: u64, step: u32) -> Option<v1::Event> {
    let time = entry.time();
    let kind = match entry.event {
        Event::Started(started) => Kind::Started(v1::Started {
            task: started.task,
            by: started.order.by,
        }),
        Event::Forked(forked) => Kind::Resumed(v1::Resumed {
            by: forked.order.by,
        }),
        Event::Resumed(order) => Kind::Resumed(v1::Resumed { by: order.by }),
        Event::TerminalOpened(session) => Kind::TerminalOpened(v1::TerminalOpened {
            session_id: session.id,
        }),
        Event::Noted(note) => Kind::Note(v1::Note { text: note.text }),
        Event::Replied(reply) => Kind::Reply(v1::Reply {
            step,
            text: reply.answer.text(),
            reasoning: reply.answer.reasoning(),
            analysis: reply.parsed.analysis.clone(),
            plan: reply.parsed.plan.clone(),
            commands: reply
                .parsed
                .commands
                .iter()
                .map(overview::command)
                .collect(),
            task_complete: reply.parsed.task_complete,
            error: reply.parsed.error.clone().unwrap_or_default(),
            usage: Some(overview::usage(reply.answer.usage)),
        }),
        Event::Decided { approved, by } => {
            let decision = if approved {
                v1::Decision::Approve
            } else {
                v1::Decision::Deny
            };
            Kind::Decided(v1::Decided {
                decision: decision.into(),
                by,
            })
        }
        Event::Observed(observation) => Kind::Observation(v1::Observation {
            step,
            text: observation.text,
        }),
        Event::Overflowed => return None,
        Event::Compacted(compaction) => Kind::Compacted(v1::Compacted {
            summary: compaction.summary,
            steps: compaction.steps as u32,
            usage: Some(overview::usage(compaction.usage)),
        }),
        Event::Checked { passed, output } => Kind::Checked(v1::Checked { passed, output }),
        Event::Stopped { stop, .. } => stopped(stop),
    };
    Some(v1::Event {
        cursor,
        time,
        kind: Some(kind),
    })
}

fn stopped(Stop { outcome, detail }: Stop) -> Kind {
    let stop = v1::Stop {
        incomplete_reason: overview::incomplete_reason(Some(&outcome)).into(),
        failure_reason: overview::failure_reason(Some(&outcome)).into(),
        detail,
        by: String::new(),
    };
    match outcome {
        Outcome::Completed => Kind::Completed(stop),
        Outcome::Failed(_) => Kind::Failed(stop),
        Outcome::Incomplete(_) => Kind::Incomplete(stop),
        Outcome::AwaitingConfirm => Kind::AwaitingConfirm(stop),
        Outcome::Cancelled { by } => Kind::Cancelled(v1::Stop { by, ..stop }),
    }
}
