//! From what the model said and the terminal showed to the events that record it.

use std::{sync::Arc, time::Duration};

use super::{CLAIMS_TO_COMPLETE, Run};
use crate::{
    answer::Answer,
    event::{Event, Note, Observation, Reply},
    policy::{self, Policy},
    prompt, reply,
    terminal::{Interruption, Session},
    terminal::{Snapshot, Status},
};

/// How the typing of a batch went.
#[derive(Debug, Default)]
pub struct Typed {
    /// How many commands were sent.
    pub sent: usize,
    /// What the last of them left the terminal doing.
    pub status: Option<Status>,
    pub cut: Option<Interruption>,
}

impl Run {
    /// Greets a new terminal. A batch meant for the old one is never typed into it.
    pub fn opened(&self, session: Session, snapshot: Snapshot) -> [Event; 2] {
        let is_live = |step: &&super::OpenStep| {
            step.reply.parsed.error.is_none() && step.approved != Some(false)
        };
        let lost = self
            .open
            .as_ref()
            .filter(is_live)
            .map(|step| &step.reply.parsed.commands[..]);
        let text = if self.history.is_empty() {
            prompt::first(self.settings(), &self.started.task, &snapshot)
        } else {
            let is_fork = self
                .session
                .as_ref()
                .is_some_and(|old| old.secret.is_empty());
            let were_sent = self.pending_commands().is_empty() && !self.is_freshly_decided;
            prompt::new_terminal(is_fork, lost.unwrap_or_default(), were_sent, &snapshot)
        };
        let read = Some(snapshot.read);
        let greeting = match lost {
            Some(_) => Event::Observed(Observation {
                text,
                read,
                cut: Some(Interruption::TerminalLost),
                ..Default::default()
            }),
            None => Event::Noted(Note {
                text,
                is_instruction: false,
                read,
            }),
        };
        [Event::TerminalOpened(Box::new(session)), greeting]
    }

    pub fn replied(&self, mut answer: Answer, took: Duration, policy: &Policy) -> Event {
        let settings = self.settings();
        let parsed = reply::parse(&answer, settings.dialect, settings.profile);
        let verdict = policy.judge(&self.open_input, &parsed.commands);
        answer
            .tokens
            .iter_mut()
            .for_each(|tokens| tokens.drop_shared_prefix(&self.token_ids));
        let (asked, took_ms) = (settings.model.name.clone(), took.as_millis() as u64);
        Event::Replied(Arc::new(Reply {
            asked,
            answer,
            took_ms,
            parsed,
            verdict,
        }))
    }

    /// Ends a step. With no `snapshot`, the terminal could not be read.
    pub fn observed(&self, reply: &Reply, typed: Typed, mut snapshot: Option<Snapshot>) -> Event {
        let Typed {
            sent,
            status,
            mut cut,
        } = typed;
        match (
            snapshot.as_mut().map(|snapshot| &mut snapshot.status),
            status,
        ) {
            // A read gives the last exit code there is; only a send knows whether it is this batch's.
            (Some(Status::AtPrompt { exit_code }), None) => *exit_code = None,
            (
                Some(now @ Status::AtPrompt { .. }),
                Some(then @ (Status::AtPrompt { .. } | Status::ShellExited { .. })),
            ) => {
                *now = then;
            }
            (Some(Status::ShellExited { .. }), _) => cut = cut.or(Some(Interruption::ShellExited)),
            _ => {}
        }
        let commands = &reply.parsed.commands;
        let open_input = match snapshot.as_ref().map(|snapshot| &snapshot.status) {
            _ if cut == Some(Interruption::ShellExited) => String::new(),
            status => {
                let is_unfinished = matches!(
                    status,
                    Some(Status::Waiting {
                        unfinished_command: true,
                        ..
                    })
                );
                policy::open_input(&self.open_input, &commands[..sent], is_unfinished)
            }
        };
        let asks_again =
            reply.parsed.task_complete && cut.is_none() && self.claims + 1 < CLAIMS_TO_COMPLETE;
        let text = prompt::observation(&prompt::Step {
            settings: self.settings(),
            parsed: &reply.parsed,
            unsent: commands.len() - sent,
            interruption: cut.as_ref(),
            snapshot: snapshot.as_ref(),
            asks_again,
        });
        Event::Observed(Observation {
            text,
            read: snapshot.map(|snapshot| snapshot.read),
            cut,
            open_input,
        })
    }

    /// Ends a step in which nothing was typed.
    pub(super) fn untyped(&self, reply: &Reply, cut: Option<Interruption>) -> Event {
        let text = prompt::untyped(self.settings().dialect, &reply.parsed, cut.as_ref());
        Event::Observed(Observation {
            text,
            read: None,
            cut,
            open_input: self.open_input.clone(),
        })
    }
}
