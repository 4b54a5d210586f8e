//! The runs that this process drives, and those that nobody does.

use std::{collections::HashMap, sync::Arc, time::Duration};

use deckhand_proto::{reason::within_limit, telemetry, v1};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit as Room, Semaphore, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Status;
use tracing::{Instrument, field::Empty};

use crate::{
    driver::{Cancellation, Driver, Ledger, cancelled},
    journal::{Error, Journal, Orphan, Row},
    metrics,
    model::Models,
    terminal::{Executors, Home},
};
use deckhand_core::{
    event::{Entry, Event},
    outcome::{Incomplete, Outcome, Stop},
};

/// How soon a cancel, an orphan or a write of another process is noticed.
pub const POLL: Duration = Duration::from_millis(200);
const POD_SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// How long a stopped run gets to close its terminal when the service ends.
const LAST_CLOSES: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Capacity {
    /// The runs that this process drives at once.
    pub runs: usize,
    /// The runs that may wait in the journal for any process to have room.
    pub queued: usize,
}

pub struct Supervisor {
    pub journal: Arc<Journal>,
    pub models: Arc<Models>,
    pub executors: Arc<Executors>,
    /// Cancelled when the service ends.
    pub stopping: CancellationToken,
    room: Arc<Semaphore>,
    max_queued: usize,
    room_freed: Notify,
    /// By holder, from before its first write, so that a run is never taken for an orphan.
    drives: Mutex<HashMap<String, Drive>>,
    /// By run: what kept its driver from recording why it stopped.
    unrecorded: Mutex<HashMap<String, String>>,
    tasks: TaskTracker,
}

struct Drive {
    cancel: watch::Sender<Option<String>>,
    written: watch::Receiver<bool>,
}

/// Keeps a drive listed until it is dropped.
struct Listing(Arc<Supervisor>, String);

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.drives.lock().remove(&self.1);
    }
}

impl Supervisor {
    pub fn new(
        journal: Journal,
        models: Models,
        executors: Executors,
        capacity: Capacity,
    ) -> Arc<Self> {
        Arc::new(Self {
            journal: Arc::new(journal),
            models: Arc::new(models),
            executors: Arc::new(executors),
            stopping: CancellationToken::new(),
            room: Arc::new(Semaphore::new(capacity.runs)),
            max_queued: capacity.queued,
            room_freed: Notify::new(),
            drives: Mutex::default(),
            unrecorded: Mutex::default(),
            tasks: TaskTracker::new(),
        })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.executors.home, Home::Shared(_))
    }

    /// Refuses one more run if it would wait in a queue that is full.
    pub async fn check_queue(&self) -> Result<(), Status> {
        if self.is_shared() && self.room.available_permits() == 0 {
            within_limit(
                "runs in the queue",
                self.journal.queued().await? + 1,
                self.max_queued,
            )?;
        }
        Ok(())
    }

    /// Writes an order to run, and sees that the run gets a driver. Once begun, this outlives its caller.
    pub async fn launch(
        self: &Arc<Self>,
        mut ledger: Ledger,
        entries: Vec<Entry>,
    ) -> Result<v1::Run, Error> {
        let room = self.room.clone().try_acquire_owned().ok();
        ledger.queues = room.is_none() && self.is_shared();
        self.take(ledger, entries, room, true).await
    }

    /// Takes a run by writing `entries`, which may be none, and drives it.
    async fn take(
        self: &Arc<Self>,
        mut ledger: Ledger,
        entries: Vec<Entry>,
        room: Option<Room>,
        is_ordered: bool,
    ) -> Result<v1::Run, Error> {
        let (listing, cancellation) = self.list(&ledger);
        let (this, (done, taken)) = (self.clone(), oneshot::channel());
        self.tasks.spawn(async move {
            let (_listing, written) = (listing, ledger.write(entries).await);
            let is_held = written.is_ok() && !ledger.queues;
            let _ = done.send(written.map(|()| ledger.overview()));
            if is_held {
                let span =
                    tracing::info_span!(parent: None, "run", run_id = ledger.hold.run_id, trace_id = Empty);
                let span = telemetry::continue_trace(span, ledger.run.order.trace.as_deref());
                Box::pin(this.drive(ledger, cancellation, room, is_ordered)).instrument(span).await;
                this.room_freed.notify_one();
            }
        });
        taken
            .await
            .map_err(|_| Error::Unavailable("the service is stopping".to_owned()))?
    }

    fn list(self: &Arc<Self>, ledger: &Ledger) -> (Listing, Cancellation) {
        let ((cancel, cancellation), holder) = (watch::channel(None), ledger.hold.holder.clone());
        self.drives.lock().insert(
            holder.clone(),
            Drive {
                cancel,
                written: ledger.written.subscribe(),
            },
        );
        (Listing(self.clone(), holder), cancellation)
    }

    async fn drive(
        &self,
        ledger: Ledger,
        mut cancellation: Cancellation,
        room: Option<Room>,
        is_ordered: bool,
    ) {
        let (run_id, has_stopped) = (ledger.hold.run_id.clone(), ledger.written.subscribe());
        let driver = Driver::new(
            ledger,
            self.models.clone(),
            self.executors.clone(),
            cancellation.clone(),
        );
        let driving = async {
            let room = match room {
                Some(room) => Ok(Ok(room)),
                None => tokio::select! {
                    room = metrics::queued(self.room.clone().acquire_owned()) => Ok(room),
                    stop = cancelled(&mut cancellation) => Err(stop),
                },
            };
            match room {
                Ok(_room) => driver.drive(is_ordered).await,
                Err(stop) => driver.end(stop).await,
            }
        };
        let abandoned = async {
            self.stopping.cancelled().await;
            if *has_stopped.borrow() {
                sleep(LAST_CLOSES).await;
            }
        };
        let result = tokio::select! {
            result = driving => result,
            () = abandoned => Ok(()),
        };
        match result {
            Ok(()) => {}
            Err(error @ Error::Unavailable(_)) => {
                tracing::warn!("the run was given up: {error}");
                self.unrecorded.lock().insert(run_id, error.to_string());
            }
            Err(error) => tracing::warn!("the run was given up: {error}"),
        }
    }

    /// Tells of each write to a run that this process drives, with whether the run has stopped.
    pub fn writes(&self, row: &Row) -> Option<watch::Receiver<bool>> {
        self.drives
            .lock()
            .get(&row.holder)
            .map(|drive| drive.written.clone())
    }

    /// Tells a holder to cancel, if it is in this process.
    pub fn signal_cancel(&self, holder: &str, by: &str) {
        if let Some(drive) = self.drives.lock().get(holder) {
            drive.cancel.send_replace(Some(by.to_owned()));
        }
    }

    /// Gives a run that has no driver another outcome.
    pub async fn end(&self, ledger: Ledger, stop: Stop) -> Result<(), Error> {
        let never = watch::channel(None).1;
        Driver::new(ledger, self.models.clone(), self.executors.clone(), never)
            .end(stop)
            .await
    }

    /// Sees to the runs that have no driver. A shared service takes those of its kind as it has room, and any
    /// other is recorded as lost.
    pub async fn settle(self: &Arc<Self>) -> Result<(), Error> {
        let mut orphans = self
            .journal
            .orphans(|holder| self.drives.lock().contains_key(holder))
            .await?;
        orphans.retain(|orphan| self.is_shared() || !orphan.is_queued);
        let mut waiting = 0;
        for orphan in orphans.iter().take_while(|_| !self.stopping.is_cancelled()) {
            let room = self.room.clone().try_acquire_owned().ok();
            if self.is_shared() && room.is_none() && orphan.cancelled_by.is_none() {
                waiting += 1;
                continue;
            }
            match Box::pin(self.adopt(orphan, room)).await {
                Err(error @ Error::Unavailable(_)) if !self.is_shared() => return Err(error),
                Err(error @ Error::Unavailable(_)) => {
                    tracing::warn!(run_id = orphan.id, "cannot take the run: {error}")
                }
                // It must not keep the other runs from being listed or taken.
                Err(error @ Error::Unreadable(_)) => {
                    if self
                        .unrecorded
                        .lock()
                        .insert(orphan.id.clone(), error.to_string())
                        .is_none()
                    {
                        tracing::warn!("{error}");
                    }
                }
                _ => drop(self.unrecorded.lock().remove(&orphan.id)),
            }
        }
        metrics::queued_in_journal(waiting);
        Ok(())
    }

    async fn adopt(self: &Arc<Self>, orphan: &Orphan, room: Option<Room>) -> Result<(), Error> {
        let row = self.journal.row(&orphan.id).await?;
        if row.is_stopped || row.holder != orphan.holder {
            return Err(Error::Superseded);
        }
        let cancelled = orphan.cancelled_by.as_deref().map(Stop::cancelled);
        let mut ledger = match Ledger::load(&self.journal, &row).await {
            // Unless it is cancelled, a shared run is left for a newer replica, which may be able to read it.
            Err(Error::Unreadable(cause)) if !self.is_shared() || cancelled.is_some() => {
                let outcome = cancelled
                    .map_or(Outcome::Incomplete(Incomplete::ConnectionLost), |stop| {
                        stop.outcome
                    });
                let stop = outcome.because(format!("{cause}; its terminal was left as it was"));
                return Ledger::stop_unread(&self.journal, &row, stop).await;
            }
            loaded => loaded?,
        };
        if let Some(stop) = cancelled {
            return self.end(ledger, stop).await;
        }
        let cause = self.unrecorded.lock().get(&row.id).cloned();
        if !self.is_shared() || !row.is_shared || cause.is_some() {
            let stop = Incomplete::ConnectionLost.because(
                cause
                    .as_deref()
                    .unwrap_or("the process that drove the run is gone"),
            );
            return ledger
                .record([Event::Stopped {
                    stop,
                    closes_terminal: false,
                }])
                .await;
        }
        self.take(ledger, Vec::new(), room, orphan.is_queued)
            .await?;
        if !orphan.is_queued {
            tracing::info!(run_id = row.id, "took the run over");
        }
        Ok(())
    }

    /// Does the service's chores until it stops, then gives up its runs for others to take.
    pub async fn work(self: Arc<Self>) {
        let tend_runs = async {
            loop {
                if let Err(error) = self.tend().await {
                    tracing::warn!("{error}");
                }
                let _ = timeout(POLL, self.room_freed.notified()).await;
            }
        };
        let sweep_pods = async {
            while let Some(pods) = &self.executors.pods {
                if let Ok(Err(error)) =
                    timeout(POD_SWEEP_INTERVAL * 6, Box::pin(pods.sweep(&self.journal))).await
                {
                    tracing::warn!("cannot sweep the pods: {error}");
                }
                sleep(POD_SWEEP_INTERVAL).await;
            }
        };
        self.stopping
            .run_until_cancelled(async { tokio::join!(tend_runs, sweep_pods) })
            .await;
        self.tasks.close();
        let _ = timeout(LAST_CLOSES, self.tasks.wait()).await;
        let _ = timeout(LAST_CLOSES, self.journal.close()).await;
    }

    async fn tend(self: &Arc<Self>) -> Result<(), Error> {
        if self.is_shared() {
            self.settle().await?;
        }
        if !self.drives.lock().is_empty() {
            self.journal
                .cancellations()
                .await?
                .iter()
                .for_each(|(holder, by)| self.signal_cancel(holder, by));
        }
        Ok(())
    }
}
