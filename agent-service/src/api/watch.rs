//! Following a run. A watcher reads the journal at its own pace, so a slow one holds up nothing.

use std::time::Duration;

use deckhand_proto::{reason::Reason, v1};
use futures::{Stream, StreamExt};
use tokio::{
    sync::watch::Receiver,
    time::{sleep, timeout},
};
use tonic::Status;

use super::{Service, events};
use crate::{journal::Row, supervisor::POLL};
use deckhand_core::{event::Event, export, run::Run};

const PAGE_ENTRIES: u64 = 64;

/// A fast run's writes are read in bunches, at most this far apart.
const BUNCH: Duration = Duration::from_millis(25);

/// In case the run was taken from a driver in this process that has not noticed yet.
const LONGEST_QUIET: Duration = Duration::from_secs(5);

/// Waits for a driver's next bunch of writes, or only for its last.
async fn pause(writes: &mut Receiver<bool>, until_stopped: bool) {
    if !until_stopped {
        let _ = timeout(LONGEST_QUIET, writes.changed()).await;
    }
    let patience = if until_stopped { LONGEST_QUIET } else { BUNCH };
    let _ = timeout(patience, writes.wait_for(|has_stopped| *has_stopped)).await;
}

impl Service {
    /// The run, once it has an entry after `cursor` or has stopped.
    pub(super) async fn moved(&self, run_id: &str, cursor: u64) -> Result<Row, Status> {
        let waiting = async {
            let (mut row, mut writes) = (self.row(run_id).await?, None);
            while !row.is_stopped && row.cursor <= cursor {
                // The run is read once more after subscribing, so no write falls between the two.
                match &mut writes {
                    Some(writes) => pause(writes, cursor == u64::MAX).await,
                    None if self.0.writes(&row).is_none() => sleep(POLL).await,
                    None => {}
                }
                writes = self.0.writes(&row);
                writes.iter_mut().for_each(Receiver::mark_unchanged);
                row = self.row(run_id).await?;
            }
            Ok(row)
        };
        let stopping = || {
            Err(Reason::DRAINING
                .status("this service is stopping; call again with the same cursor"))
        };
        self.0
            .stopping
            .run_until_cancelled(waiting)
            .await
            .unwrap_or_else(stopping)
    }

    pub(super) fn events(
        self,
        mut row: Row,
        from: u64,
    ) -> impl Stream<Item = Result<v1::Event, Status>> {
        async_stream::try_stream! {
            // Steps are numbered by counting, from the start unless the watcher is at the end.
            let (mut cursor, mut step) = if from < row.cursor { (0, 0) } else { (row.cursor, super::overview(&row)?.steps_used) };
            loop {
                while cursor < row.cursor && from != u64::MAX {
                    for entry in self.0.journal.entries(&row.id, cursor, row.cursor.min(cursor + PAGE_ENTRIES)).await? {
                        cursor += 1;
                        step += u32::from(matches!(entry.event, Event::Replied(_)));
                        if let Some(event) = events::event(entry, cursor, step).filter(|_| cursor > from) {
                            yield event;
                        }
                    }
                }
                if row.is_stopped {
                    break;
                }
                row = self.moved(&row.id, cursor.max(from)).await?;
            }
        }
    }

    /// What the journal has recorded, and then, while the run goes on, what its executor has since.
    pub(super) fn frames(self, mut row: Row) -> impl Stream<Item = Result<v1::Frame, Status>> {
        async_stream::try_stream! {
            let mut entries = self.0.journal.all_entries(&row).await?;
            while !row.is_stopped && Run::fold(&entries).terminal().is_none() {
                row = self.moved(&row.id, row.cursor).await?;
                entries = self.0.journal.all_entries(&row).await?;
            }
            let (run, mut offset) = (Run::fold(&entries), 0);
            let recorded: Vec<_> = export::recording(&entries).map(|(seconds, text)| (seconds, text.to_owned())).collect();
            drop(entries);
            for (seconds, text) in recorded {
                let frame = v1::Frame { offset, seconds, data: text.into() };
                offset += frame.data.len() as u64;
                yield frame;
            }
            let Some(session) = run.terminal().filter(|_| !row.is_stopped) else { return };
            let mut terminal = self.0.executors.terminal(session, 0, &run.settings().terminal).map_err(Status::unavailable)?;
            let stopped = async {
                let _ = self.moved(&row.id, u64::MAX).await;
                // The last frames come by another connection than the news of the stop.
                sleep(POLL).await;
            };
            match terminal.watch(run.position.recording).await {
                Ok(live) => {
                    for await frame in live.take_until(stopped) {
                        yield frame?;
                    }
                }
                // The run has just ended, and the journal has the rest.
                Err(status) if Reason::SESSION_NOT_FOUND.is(&status) => {
                    let (cursor, row) = (row.cursor, self.moved(&row.id, u64::MAX).await?);
                    let rest = self.0.journal.entries(&row.id, cursor, row.cursor).await?;
                    let text: String = export::recording(&rest).map(|(_, text)| text).collect();
                    yield v1::Frame { offset, seconds: 0.0, data: text.into() };
                }
                Err(status) => Err(status)?,
            }
        }
    }
}
