//! Which entries a fork takes from its original.

use crate::{
    event::{Entry, Event},
    terminal::Session,
};

/// The entries up to the end of step `at_step` and its checkpoint, or all, without the original's endings and with no
/// way into its terminals.
pub fn copy(entries: Vec<Entry>, at_step: Option<u32>) -> Vec<Entry> {
    let mut copied = Vec::new();
    let mut steps = 0;
    let mut entries = entries.into_iter();
    for mut entry in entries.by_ref() {
        if is_part_of_an_ending(&entry.event) {
            continue;
        }
        match &mut entry.event {
            Event::Preparing(preparation) => {
                preparation.session = without_credentials(&preparation.session);
            }
            Event::TerminalOpened(session) => **session = without_credentials(session),
            Event::Replied(_) => steps += 1,
            _ => {}
        }
        let ends_step = match entry.event {
            Event::Observed(_) => true,
            // The first prompt ends step 0.
            Event::Noted(_) => steps == 0,
            _ => false,
        };
        copied.push(entry);
        if ends_step && Some(steps) == at_step {
            break;
        }
    }
    let is_of_that_step = |entry: &Entry| {
        !matches!(
            entry.event,
            Event::Replied(_) | Event::Preparing(_) | Event::TerminalOpened(_)
        )
    };
    let mut rest = entries.take_while(is_of_that_step);
    copied.extend(rest.find(|entry| matches!(entry.event, Event::Checkpointed(_))));
    copied
}

fn is_part_of_an_ending(event: &Event) -> bool {
    matches!(
        event,
        Event::Ending { .. }
            | Event::CancelRequested { .. }
            | Event::Interrupted { .. }
            | Event::Checked(_)
            | Event::CheckAborted { .. }
            | Event::CheckDiscarded
            | Event::Collected(_)
            | Event::NotCollected { .. }
            | Event::Stopped { .. }
            | Event::Applied { .. }
    )
}

pub(super) fn without_credentials(session: &Session) -> Session {
    let mut session = session.clone();
    session.secret.clear();
    if let Some(pod) = &mut session.place.pod {
        pod.token.clear();
    }
    session
}
