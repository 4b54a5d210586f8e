//! Following the replies that a model is writing. A watcher reads the latest draft at its own pace, so a slow one
//! holds up nothing, and only misses the end of a draft that another has replaced.

use std::time::Duration;

use async_stream::try_stream;
use futures::Stream;
use tokio::time::sleep;

use super::{Error, Runs};
use crate::{
    model::{Draft, Retry},
    scheduler::POLL,
    secrets,
};

/// A fast stream's pieces are sent together, at most this long after the first of them.
const COALESCING_TIME: Duration = Duration::from_millis(40);

pub struct DraftPiece {
    pub step: u32,
    pub starts_over: bool,
    pub text: String,
    pub reasoning: String,
    pub retry: Option<Retry>,
}

/// How much of which draft a watcher has been sent.
#[derive(Default)]
pub(super) struct Sent {
    serial: u64,
    text: usize,
    reasoning: usize,
    retry: bool,
}

impl Runs {
    /// Ends when the run has stopped.
    pub async fn drafts(
        &self,
        run_id: &str,
    ) -> Result<impl Stream<Item = Result<DraftPiece, Error>> + use<>, Error> {
        let mut row = self.row(run_id).await?;
        let runs = self.clone();
        Ok(try_stream! {
            while !row.is_stopped {
                if let Some(mut drafts) = runs.scheduler.drafts(&row) {
                    let mut sent = Sent::default();
                    loop {
                        let piece = sent.next_piece(&drafts.borrow_and_update());
                        if let Some(piece) = piece {
                            yield piece;
                            sleep(COALESCING_TIME).await;
                        }
                        if drafts.changed().await.is_err() {
                            break;
                        }
                    }
                }
                sleep(POLL).await;
                runs.check_not_stopping()?;
                row = runs.row(&row.id).await?;
            }
        })
    }
}

impl Sent {
    pub fn next_piece(&mut self, draft: &Draft) -> Option<DraftPiece> {
        let starts_over = draft.serial != self.serial;
        if starts_over {
            *self = Self {
                serial: draft.serial,
                ..Self::default()
            };
        }
        let piece = DraftPiece {
            step: draft.step,
            starts_over,
            text: unsent(&draft.text, &mut self.text),
            reasoning: unsent(&draft.reasoning, &mut self.reasoning),
            retry: draft.retry.clone().filter(|_| !self.retry),
        };
        self.retry = draft.retry.is_some();
        let is_empty = piece.text.is_empty() && piece.reasoning.is_empty() && piece.retry.is_none();
        (starts_over || !is_empty).then_some(piece)
    }
}

/// What follows the `sent` bytes, with no key in it, however the stream has cut the key up.
fn unsent(text: &str, sent: &mut usize) -> String {
    let rest = &text[*sent..];
    let settled = &rest[..secrets::settled_length(rest)];
    *sent += settled.len();
    secrets::redact(settled).into_owned()
}
