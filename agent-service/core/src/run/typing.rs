//! How the typing of a batch is going, and whether it must stop.

use std::time::Duration;

use crate::{
    image::Image,
    prompt::{Look, LookResult},
    settings::Budgets,
    terminal::{Error, Interruption, Snapshot, Status},
};

#[derive(Debug, Default)]
pub struct Typing {
    /// How many commands were sent.
    pub(super) sent: usize,
    /// What the last of them left the terminal doing.
    status: Option<Status>,
    pub(super) interruption: Option<Interruption>,
    /// The indexes of the commands that left the shell at the prompt that it had.
    pub(super) still_at_prompt: Vec<usize>,
    /// The index and the exit code of each command that failed.
    pub(super) failures: Vec<(usize, i32)>,
    /// The last wait ended at its pattern.
    pub(super) has_matched: bool,
    pub(super) looks: Vec<Look>,
    pub(super) images: Vec<Image>,
    /// How long it all took.
    pub took: Duration,
}

/// The terminal's answer to one command.
#[derive(Debug)]
pub struct Sent {
    /// False if the shell had exited unseen.
    pub was_typed: bool,
    pub status: Status,
    pub has_matched: bool,
}

/// An image that was read for the model.
pub struct Seen {
    pub image: Image,
    pub original_size: (u32, u32),
}

impl Typing {
    pub(super) fn cut_short(sent: usize, interruption: Interruption) -> Self {
        Self {
            sent,
            interruption: Some(interruption),
            ..Self::default()
        }
    }

    /// Whether the rest of the batch must be dropped.
    pub fn is_interrupted(&self) -> bool {
        self.interruption.is_some()
    }

    /// Counts the result of sending `keystrokes`. The error is returned if the terminal is lost.
    pub fn count_command(
        &mut self,
        keystrokes: &str,
        result: Result<Sent, Error>,
        budgets: &Budgets,
    ) -> Result<(), Error> {
        match result {
            Ok(Sent {
                was_typed,
                status,
                has_matched,
            }) => {
                if status == (Status::AtPrompt { exit_code: None }) {
                    self.still_at_prompt.push(self.sent);
                }
                if was_typed {
                    self.count_exit(self.sent, &status);
                }
                self.has_matched = has_matched;
                self.sent += usize::from(was_typed);
                self.interruption = match status {
                    Status::ShellExited { .. } => Some(Interruption::ShellExited),
                    _ => budgets.overrun(&status),
                };
                self.status = Some(status);
            }
            Err(error) => {
                self.sent += 1;
                self.interruption = Some(interruption(error, Some(keystrokes))?);
            }
        }
        Ok(())
    }

    /// Counts the result of reading the image at `path`. The error is returned if the terminal is lost.
    pub fn count_view(&mut self, path: &str, result: Result<Seen, Error>) -> Result<(), Error> {
        let result = match result {
            Ok(Seen {
                image,
                original_size,
            }) => {
                let size = (image.width, image.height);
                self.images.push(image);
                LookResult::Seen {
                    size,
                    original_size,
                }
            }
            Err(error) if error.is_lost() => return Err(error),
            Err(error) => LookResult::Failed {
                fault: error.to_string(),
            },
        };
        let path = path.to_owned();
        self.looks.push(Look { path, result });
        Ok(())
    }

    /// Counts commands that the terminal took, though its answers were lost.
    pub fn count_unanswered(&mut self, commands: usize) {
        self.sent += commands;
    }

    /// Drops the next command and the rest, unsent.
    pub fn refuse(&mut self, cause: String) {
        self.interruption = Some(Interruption::Refused { cause });
    }

    /// Counts the read that ends the batch. The error is returned if the terminal is lost.
    pub fn count_read(
        &mut self,
        result: Result<Snapshot, Error>,
        budgets: &Budgets,
    ) -> Result<Option<Snapshot>, Error> {
        let (found, snapshot) = match result {
            Ok(snapshot) => (budgets.overrun(&snapshot.status), Some(snapshot)),
            Err(error) => (Some(interruption(error, None)?), None),
        };
        if self.interruption.is_none() {
            self.interruption = found;
        }
        Ok(snapshot)
    }

    /// A read gives the last exit code there is. Only a send knows whether that is this batch's.
    pub(super) fn reconcile(&mut self, read: &mut Status) {
        match (read, self.status.take()) {
            (Status::AtPrompt { exit_code }, None) => *exit_code = None,
            (
                read @ Status::AtPrompt { .. },
                Some(sent @ (Status::AtPrompt { .. } | Status::ShellExited { .. })),
            ) => *read = sent,
            (Status::ShellExited { .. }, _) if self.interruption.is_none() => {
                self.interruption = Some(Interruption::ShellExited);
            }
            // The last command ended between its wait and the read.
            (read @ Status::AtPrompt { .. }, Some(_)) => {
                self.count_exit(self.sent.saturating_sub(1), read);
            }
            _ => {}
        }
    }

    fn count_exit(&mut self, command: usize, status: &Status) {
        if let Status::AtPrompt { exit_code } | Status::ShellExited { exit_code, .. } = *status
            && let Some(code) = exit_code.filter(|code| *code != 0)
        {
            self.failures.push((command, code));
        }
    }
}

/// What the model is told of a failed call.
fn interruption(error: Error, keystrokes: Option<&str>) -> Result<Interruption, Error> {
    match error {
        Error::TimedOut(after) => Ok(Interruption::TimedOut {
            command: keystrokes.map(str::to_owned),
            seconds: after.as_secs_f64(),
        }),
        Error::Refused(cause) | Error::PathNotFound(cause) => Ok(Interruption::Refused { cause }),
        Error::Unreachable(_) | Error::Gone(_) | Error::Denied(_) => Err(error),
    }
}
