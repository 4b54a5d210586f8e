//! A run's state, kept in step with its journal.

use std::{borrow::Cow, sync::Arc, time::Duration};

use deckhand_proto::v1;
use prost::Message;
use tokio::{sync::watch, time::Instant};

use crate::{
    journal::{Claim, Error, Journal, Origin, Row, Write, now_ms},
    metrics, overview, secrets,
};
use deckhand_core::{
    event::{Entry, Event},
    outcome::Stop,
    run::Run,
};

fn unstorable(error: serde_json::Error) -> Error {
    Error::Unavailable(format!("an entry cannot be stored: {error}"))
}

/// After an error the state is ahead of the journal, and the ledger must be dropped.
pub struct Ledger {
    pub journal: Arc<Journal>,
    pub hold: Claim,
    pub run: Box<Run>,
    /// Staged archives that the next write makes the run's own.
    pub claims: Vec<(String, String)>,
    /// Tells this process of each write, and whether the run has stopped with it.
    pub written: watch::Sender<bool>,
    /// Whether the next write leaves the run to whichever process first has room for it.
    pub queues: bool,
    origin: Option<Origin>,
    /// When the clock started, and what it read then.
    clock: Option<(Instant, Duration)>,
}

impl Ledger {
    fn of(journal: &Arc<Journal>, hold: Claim, run: Run, origin: Option<Origin>) -> Self {
        Self {
            journal: journal.clone(),
            hold,
            run: Box::new(run),
            claims: Vec::new(),
            written: watch::Sender::new(false),
            queues: false,
            origin,
            clock: None,
        }
    }

    /// A run that its first write creates.
    pub fn new(journal: &Arc<Journal>, origin: Origin) -> Self {
        Self::of(journal, Claim::new_run(), Run::default(), Some(origin))
    }

    /// A run that its first write takes over. `entries` are those up to `row`.
    pub fn after(journal: &Arc<Journal>, row: &Row, entries: &[Entry]) -> Self {
        Self::of(journal, Claim::after(row), Run::fold(entries), None)
    }

    pub async fn load(journal: &Arc<Journal>, row: &Row) -> Result<Self, Error> {
        Ok(Self::after(journal, row, &journal.all_entries(row).await?))
    }

    /// Stops a run that cannot be loaded, so that it is not listed as running, and can be deleted.
    pub async fn stop_unread(journal: &Journal, row: &Row, stop: Stop) -> Result<(), Error> {
        let overview = overview::stopped_unread(
            v1::Run::decode(&row.overview[..]).unwrap_or_default(),
            &stop,
        );
        let (outcome, active_ms) = (stop.outcome.name(), (overview.active_seconds * 1e3) as u64);
        let entry = Entry {
            at_ms: now_ms(),
            active_ms,
            event: Event::Stopped {
                stop,
                closes_terminal: false,
            },
        };
        let write = Write {
            hold: Claim::after(row),
            origin: None,
            queues: false,
            entries: vec![serde_json::to_string(&entry).map_err(unstorable)?],
            claims: Vec::new(),
            outcome,
            pod: row.pod.clone(),
            overview: overview.encode_to_vec(),
        };
        journal.write(write).await
    }

    pub fn start_clock(&mut self) {
        self.clock.get_or_insert((Instant::now(), self.run.active));
    }

    pub fn stop_clock(&mut self) {
        self.run.active = self.active();
        self.clock = None;
    }

    /// How long the run has been running, in all.
    pub fn active(&self) -> Duration {
        self.clock
            .map_or(self.run.active, |(since, before)| before + since.elapsed())
    }

    pub fn overview(&self) -> v1::Run {
        overview::of(&self.run, &self.hold, self.queues)
    }

    /// Returns once the events are durable: all of them, or none.
    pub async fn record(&mut self, events: impl IntoIterator<Item = Event>) -> Result<(), Error> {
        let entries = self.stamp(events);
        self.write(entries).await
    }

    pub fn stamp(&self, events: impl IntoIterator<Item = Event>) -> Vec<Entry> {
        let (at_ms, active_ms) = (now_ms(), self.active().as_millis() as u64);
        events
            .into_iter()
            .map(|event| Entry {
                at_ms,
                active_ms,
                event,
            })
            .collect()
    }

    pub async fn write(&mut self, entries: Vec<Entry>) -> Result<(), Error> {
        let bodies = entries
            .into_iter()
            .map(|entry| self.apply(entry))
            .collect::<serde_json::Result<Vec<_>>>();
        let entries = bodies.map_err(unstorable)?;
        let hold = self.hold.clone();
        self.hold.cursor += entries.len() as u64;
        let pod = self
            .run
            .terminal()
            .and_then(|session| session.place.pod.as_ref());
        let write = Write {
            hold,
            origin: self.origin.take(),
            queues: self.queues,
            entries,
            claims: std::mem::take(&mut self.claims),
            outcome: self
                .run
                .stop
                .as_ref()
                .map_or("", |stop| stop.outcome.name()),
            pod: pod.map(|pod| pod.name.clone()).unwrap_or_default(),
            overview: self.overview().encode_to_vec(),
        };
        self.journal.write(write).await?;
        self.written.send_replace(self.run.stop.is_some());
        if let Some(stop) = &self.run.stop {
            metrics::run_stopped(&stop.outcome);
        }
        Ok(())
    }

    /// Folds in the entry as it will be stored, which is with no key in it, and returns that text.
    fn apply(&mut self, mut entry: Entry) -> serde_json::Result<String> {
        let mut body = serde_json::to_string(&entry)?;
        if let Cow::Owned(redacted) = secrets::redact(&body) {
            (entry, body) = (serde_json::from_str(&redacted)?, redacted);
        }
        self.run.apply(&entry);
        Ok(body)
    }
}
