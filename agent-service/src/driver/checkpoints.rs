//! Moving checkpoints between a terminal and the store.
//!
//! Contents are stored as they come, a pack at a time. The list of changes is stored last, as a blob of its own.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use deckhand_core::{
    event::{Checkpoint, Restoring},
    run::{Run, files::Link},
};
use deckhand_workspace::{Changes, Shell, wire};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::{Store, transfer::unstored};
use crate::{
    journal, secrets,
    terminal::{CheckpointPiece, Error, Patience, Restoration, Terminal},
};

const PACK_BYTES: usize = 16 << 20;
const LINKS_READ_AT_ONCE: usize = 8;

/// Walking and hashing a large tree sends nothing for a while.
const IDLE_LIMIT: Duration = Duration::from_secs(300);

const TRIES: u32 = 2;

pub struct Checkpoints<S> {
    store: Arc<S>,
    run_id: String,
    /// That of the latest checkpoint that this driver took, with its session's id and its number.
    last_shell: Option<(String, u64, Shell)>,
}

impl<S: Store> Checkpoints<S> {
    pub fn new(store: Arc<S>, run_id: String) -> Self {
        Self {
            store,
            run_id,
            last_shell: None,
        }
    }

    pub async fn take(
        &mut self,
        run: &Run,
        terminal: &mut impl Terminal,
        since: u64,
    ) -> Result<Checkpoint, Error> {
        let mut tries = 1;
        loop {
            match self.try_to_take(run, terminal, since).await {
                // The connection may have broken in the middle of the stream.
                Err(Error::Unreachable(_)) if tries < TRIES => {
                    terminal.attach(Patience::Full).await?
                }
                taken => return taken,
            };
            tries += 1;
        }
    }

    async fn try_to_take(
        &mut self,
        run: &Run,
        terminal: &mut impl Terminal,
        since: u64,
    ) -> Result<Checkpoint, Error> {
        let limit = run.settings().terminal.checkpoint_limit;
        let mut pieces = terminal.checkpoint(since, limit, IDLE_LIMIT).await?;
        let mut checkpoint = Checkpoint::default();
        let mut changes = Changes::default();
        let mut chunks = Vec::new();
        let mut unpacked_bytes = 0;
        let end = loop {
            let next = timeout(IDLE_LIMIT, pieces.try_next()).await;
            let piece = next.map_err(|_| Error::TimedOut(IDLE_LIMIT))??;
            let piece: CheckpointPiece =
                piece.ok_or_else(|| Error::Refused("the checkpoint was cut short".to_owned()))?;
            changes.extend(piece.changes);
            unpacked_bytes += piece
                .chunks
                .iter()
                .map(|chunk| chunk.data().len())
                .sum::<usize>();
            chunks.extend(piece.chunks);
            if unpacked_bytes >= PACK_BYTES || (piece.end.is_some() && !chunks.is_empty()) {
                let packs = self.store.put_chunks(mem::take(&mut chunks)).await;
                checkpoint.packs.extend(packs.map_err(refused)?);
                unpacked_bytes = 0;
            }
            if let Some(end) = piece.end {
                break end;
            }
        };

        let mut shell = end.shell;
        checkpoint.processes = mem::take(&mut shell.processes);
        shell
            .exported
            .retain(|_, value| !secrets::are_in(&String::from_utf8_lossy(value)));
        let session_id = &terminal.session().id;
        let is_same_shell =
            self.last_shell
                .as_ref()
                .is_some_and(|(last_session, last_number, last)| {
                    last_session == session_id && *last_number == since && *last == shell
                });
        if !changes.is_empty() || !is_same_shell {
            let stored = stream::iter([Ok(wire::encode(&changes, &shell))]);
            checkpoint.changes = Some(self.store.put(stored.boxed()).await.map_err(unstored)?);
        }
        self.last_shell = Some((session_id.clone(), end.number, shell));
        Ok(Checkpoint {
            number: end.number,
            base: end.base,
            warnings: end.warnings,
            ..checkpoint
        })
    }

    /// Returns what the changes now lie on.
    pub async fn restore(
        &self,
        run: &Run,
        terminal: &mut impl Terminal,
        restoring: Restoring,
    ) -> Result<String, Error> {
        let (changes, shell) = load(&self.store, &self.run_id, &run.files().chain)
            .await
            .map_err(refused)?;
        let keeps_files = restoring == Restoring::ShellOnly;
        let ids = if keeps_files {
            Vec::new()
        } else {
            Vec::from_iter(changes.chunks())
        };
        let restoration = Restoration {
            changes,
            chunks: self
                .store
                .chunks(&self.run_id, ids)
                .map_err(refused)
                .boxed(),
            shell,
            keeps_files,
        };
        terminal.attach(Patience::Full).await?;
        terminal.restore(restoration, IDLE_LIMIT).await
    }
}

/// The sum of some of a run's checkpoints, and the shell of the last.
pub async fn load(
    store: &Arc<impl Store>,
    run_id: &str,
    links: &[Link],
) -> Result<(Changes, Shell), journal::Error> {
    let names: Vec<_> = links
        .iter()
        .map(|link| Checkpoint::changes_name(&link.changes))
        .collect();
    let reads: Vec<_> = names
        .iter()
        .map(|name| {
            store
                .clone()
                .archive(run_id, name)
                .map_ok(Vec::from)
                .try_concat()
        })
        .collect();
    let mut reads = stream::iter(reads).buffered(LINKS_READ_AT_ONCE);
    let mut changes = Changes::default();
    let mut shell = Shell::default();
    while let Some(stored) = reads.try_next().await? {
        let decoded = wire::decode(Bytes::from(stored), &mut changes);
        shell = decoded.map_err(|error| {
            journal::Error::Unreadable(format!("a checkpoint cannot be read: {error}"))
        })?;
    }
    Ok((changes, shell))
}

/// A store that is away is no fault of the terminal's, and no reason to leave it.
fn refused(error: journal::Error) -> Error {
    Error::Refused(error.to_string())
}
