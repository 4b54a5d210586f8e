//! Which entries a fork takes from its original.

use crate::{
    event::{Entry, Event},
    terminal::Session,
};

/// The entries up to the end of step `at_step`, or all, without the original's endings and with no way into
/// its terminals.
pub fn copy(entries: Vec<Entry>, at_step: Option<u32>) -> Vec<Entry> {
    let mut copied = Vec::new();
    let mut steps = 0;
    for mut entry in entries {
        if is_part_of_an_ending(&entry.event) {
            continue;
        }
        match &mut entry.event {
            Event::Preparing(preparation) => remove_credentials(&mut preparation.session),
            Event::TerminalOpened(session) => remove_credentials(session),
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
    copied
}

fn is_part_of_an_ending(event: &Event) -> bool {
    matches!(
        event,
        Event::Ending { .. }
            | Event::CancelRequested { .. }
            | Event::Interrupted { .. }
            | Event::Checked { .. }
            | Event::CheckAborted { .. }
            | Event::CheckDiscarded
            | Event::Collected(_)
            | Event::NotCollected { .. }
            | Event::Stopped { .. }
    )
}

fn remove_credentials(session: &mut Session) {
    session.secret.clear();
    if let Some(pod) = &mut session.place.pod {
        pod.token.clear();
    }
}
