//! Which entries a fork takes from its original.

use crate::event::{Entry, Event};

/// The entries up to the end of step `at_step`, or all, with no way into the original's terminals.
pub fn copy(entries: Vec<Entry>, at_step: Option<u32>) -> Vec<Entry> {
    let (mut copied, mut steps) = (Vec::new(), 0);
    for mut entry in entries {
        let ends_step = match &mut entry.event {
            Event::Stopped { .. } | Event::Checked { .. } => continue,
            Event::TerminalOpened(session) => {
                session.secret.clear();
                session
                    .place
                    .pod
                    .iter_mut()
                    .for_each(|pod| pod.token.clear());
                false
            }
            Event::Replied(_) => {
                steps += 1;
                false
            }
            Event::Noted(_) => steps == 0,
            event => matches!(event, Event::Observed(_)),
        };
        copied.push(entry);
        if ends_step && Some(steps) == at_step {
            break;
        }
    }
    copied
}
