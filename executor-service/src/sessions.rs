//! The open sessions, and who may use each: binding, fencing, the grace period, the cap, and draining.

use std::{collections::HashMap, sync::Arc, time::Duration};

use deckhand_proto::{listen::Peer, reason::Reason};
use opentelemetry::{global, metrics::UpDownCounter};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use crate::{
    Options,
    programs::Programs,
    session::{Session, Spec},
};

/// While draining, a session with no connection is kept just long enough for a driver's handover.
const DRAINING_GRACE: Duration = Duration::from_secs(10);

struct Binding {
    peer: Peer,
    epoch: u64,
    /// Connections that held the session under a lower epoch.
    fenced: Vec<Peer>,
}

pub struct Entry {
    pub id: String,
    pub secret: String,
    pub session: Session,
    request_id: String,
    binding: watch::Sender<Binding>,
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Entry {
    /// Gives the session to `peer`, unless a later driver has had it.
    pub fn bind(&self, peer: Peer, epoch: u64) -> Result<(), Status> {
        let is_bound = self.binding.send_if_modified(|binding| {
            if epoch < binding.epoch {
                return false;
            }
            let old = std::mem::replace(&mut binding.peer, peer);
            binding
                .fenced
                .extend((epoch > binding.epoch).then_some(old));
            binding.fenced.retain(|peer| !peer.gone.is_cancelled());
            binding.epoch = epoch;
            true
        });
        is_bound.then_some(()).ok_or_else(fenced)
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.closed.cancelled().await;
    }

    async fn abandoned(&self, grace: Duration, draining: &CancellationToken) {
        let mut binding = self.binding.subscribe();
        loop {
            let gone = binding.borrow_and_update().peer.gone.clone();
            let expired = async {
                gone.cancelled().await;
                let drained = async {
                    draining.cancelled().await;
                    sleep(DRAINING_GRACE).await;
                };
                tokio::select! { () = sleep(grace) => {}, () = drained => {} }
            };
            tokio::select! { () = expired => return, _ = binding.changed() => {} }
        }
    }
}

fn fenced() -> Status {
    Reason::FENCED.status("a driver with a higher epoch has taken this session")
}

pub struct Sessions {
    pub options: Options,
    pub draining: CancellationToken,
    programs: Arc<Programs>,
    entries: Mutex<HashMap<String, Arc<Entry>>>,
    count: watch::Sender<usize>,
    gauge: UpDownCounter<i64>,
}

impl Sessions {
    pub fn new(options: Options, programs: Programs, draining: CancellationToken) -> Arc<Self> {
        let gauge = global::meter("deckhand")
            .i64_up_down_counter("deckhand.sessions.open")
            .build();
        let (entries, count) = (Mutex::default(), watch::Sender::new(0));
        Arc::new(Self {
            options,
            draining,
            programs: Arc::new(programs),
            entries,
            count,
            gauge,
        })
    }

    pub fn count(&self) -> usize {
        *self.count.borrow()
    }

    /// Opens a session, or finds the one that `request_id` opened. It lives on if the caller goes.
    pub fn open(
        self: &Arc<Self>,
        request_id: String,
        spec: Spec,
        grace: Option<Duration>,
        (peer, epoch): (Peer, u64),
    ) -> Result<Arc<Entry>, Status> {
        let mut entries = self.entries.lock();
        let is_repeat =
            |entry: &&Arc<Entry>| entry.request_id == request_id && !entry.closing.is_cancelled();
        if let Some(entry) = entries
            .values()
            .find(is_repeat)
            .filter(|_| !request_id.is_empty())
        {
            return entry.bind(peer, epoch).map(|()| entry.clone());
        }
        let limit = self.options.max_sessions;
        if self.draining.is_cancelled() {
            return Err(Reason::DRAINING.status("this executor is shutting down"));
        } else if entries.len() >= limit {
            return Err(Reason::TOO_MANY_SESSIONS
                .status(format!("at the limit of {limit} sessions (--max-sessions)")));
        }
        let (session, life) = Session::new(spec, self.programs.clone())?;
        let entry = Arc::new(Entry {
            id: Uuid::new_v4().to_string(),
            secret: Uuid::new_v4().simple().to_string(),
            session,
            request_id,
            binding: watch::Sender::new(Binding {
                peer,
                epoch,
                fenced: Vec::new(),
            }),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
        });
        entries.insert(entry.id.clone(), entry.clone());
        self.count.send_replace(entries.len());
        self.gauge.add(1, &[]);
        tracing::info!(session_id = entry.id, "session opened");

        let (sessions, owned) = (self.clone(), entry.clone());
        tokio::spawn(async move {
            let Options {
                no_syscall_evidence,
                reap,
                ..
            } = sessions.options;
            let abandoned =
                owned.abandoned(grace.unwrap_or(sessions.options.grace), &sessions.draining);
            let end = async {
                owned.closing.run_until_cancelled(abandoned).await;
                owned.closing.cancel();
            };
            life.live(!no_syscall_evidence, reap, end).await;
            sessions.forget(owned);
        });
        Ok(entry)
    }

    fn forget(&self, entry: Arc<Entry>) {
        tracing::info!(session_id = entry.id, "session closed");
        let closed = entry.closed.clone();
        let mut entries = self.entries.lock();
        entries.remove(&entry.id);
        // Its folder goes with the last reference, and must be gone before the process may exit.
        drop(entry);
        self.count.send_replace(entries.len());
        self.gauge.add(-1, &[]);
        closed.cancel();
    }

    fn find(&self, id: &str) -> Result<Arc<Entry>, Status> {
        let entry = self
            .entries
            .lock()
            .get(id)
            .filter(|entry| !entry.closing.is_cancelled())
            .cloned();
        entry.ok_or_else(|| {
            Reason::SESSION_NOT_FOUND.status("there is no such session; it may have closed")
        })
    }

    /// The session, if it is bound to this connection.
    pub fn attached(&self, id: &str, peer: &Peer) -> Result<Arc<Entry>, Status> {
        let entry = self.find(id)?;
        let binding = entry.binding.borrow();
        if binding.peer.id == peer.id {
            Ok(entry.clone())
        } else if binding.fenced.iter().any(|old| old.id == peer.id) {
            Err(fenced())
        } else {
            Err(Reason::NOT_ATTACHED
                .status("the session is not attached to this connection; call Reattach"))
        }
    }

    /// The session, for whoever knows its secret.
    pub fn unlocked(&self, id: &str, secret: &str) -> Result<Arc<Entry>, Status> {
        let entry = self.find(id)?;
        let is_right = bool::from(entry.secret.as_bytes().ct_eq(secret.as_bytes()));
        is_right
            .then_some(entry)
            .ok_or_else(|| Reason::WRONG_SECRET.status("that is not the session's secret"))
    }

    /// Returns when the executor should exit: it has drained, or it has been idle for long enough.
    pub async fn finished(&self) {
        tokio::select! { () = self.draining.cancelled() => {}, () = self.idle() => self.draining.cancel() }
        let mut count = self.count.subscribe();
        let _ = tokio::time::timeout(
            self.options.drain_timeout,
            count.wait_for(|open| *open == 0),
        )
        .await;
        self.entries
            .lock()
            .values()
            .for_each(|entry| entry.closing.cancel());
        let _ = count.wait_for(|open| *open == 0).await;
    }

    async fn idle(&self) {
        let Some(limit) = self.options.exit_when_idle else {
            return std::future::pending().await;
        };
        let mut count = self.count.subscribe();
        loop {
            let _ = count.wait_for(|open| *open == 0).await;
            if tokio::time::timeout(limit, count.changed()).await.is_err() {
                return;
            }
        }
    }
}
