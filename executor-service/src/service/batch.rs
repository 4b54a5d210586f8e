//! Typing the commands of a `SendBatch` in turn, and stopping where a caller of `SendKeys` would.
//!
//! Nothing is kept here. A repeated request gets the recorded result of each command that was taken, and so
//! comes to the same stop; a batch that a deadline or an interrupt has dropped stays dropped in its terminal.

use std::time::{Duration, Instant};

use deckhand_proto::v1;
use tonic::Status;

use super::Caller;
use crate::session::{Error, SendKeys, Session, State};

pub struct Batch {
    pub commands: Vec<SendKeys>,
    /// How long a command may outlast its duration.
    pub slack: Duration,
    /// When the caller sent it, on the session's clock.
    pub sent_at: Option<Duration>,
}

impl Batch {
    /// The response lacks its output.
    pub(super) async fn send(
        self,
        session: &Session,
        caller: &Caller,
    ) -> Result<v1::SendBatchResponse, Status> {
        let mut response = v1::SendBatchResponse::default();
        // When the next command's turn comes at the latest, as the caller reckons it.
        let mut due = match self.sent_at {
            Some(sent_at) => session.began() + sent_at,
            None => Instant::now(),
        };
        let mut deadline = None;
        for mut keys in self.commands {
            caller.check_attached()?;
            keys.type_by = deadline;
            deadline = Some(due.min(Instant::now()) + keys.duration + self.slack);
            due += keys.duration;
            let command_limit = keys.max_command_time;
            match session.send_keys(keys).await {
                Ok(sent) => {
                    let is_last = ends_batch(&sent.state, command_limit);
                    response.sent.push(sent.into());
                    if is_last {
                        break;
                    }
                }
                Err(Error::BatchDropped) => {
                    response.dropped = true;
                    break;
                }
                Err(error @ Error::TooMuchTypedAhead(_)) => {
                    response.refusal = error.to_string();
                    break;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(response)
    }
}

fn ends_batch(state: &State, command_limit: Option<Duration>) -> bool {
    match state {
        State::ShellExited { .. } => true,
        State::Running { elapsed, .. } => command_limit.is_some_and(|limit| *elapsed >= limit),
        State::AtPrompt { .. } | State::WaitingForInput { .. } => false,
    }
}
