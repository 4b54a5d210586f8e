//! One open session, and which connection may use it: binding, fencing and the grace period.

use std::{sync::Arc, time::Duration};

use deckhand_proto::{listen::Peer, reason::Reason};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use super::Sandboxed;
use crate::session::Session;

/// While draining, a session with no connection is kept just long enough for a driver's handover.
const DRAINING_GRACE: Duration = Duration::from_secs(10);

struct Binding {
    peer: Peer,
    epoch: u64,
    /// Connections that held the session under a lower epoch.
    fenced: Vec<Peer>,
}

/// Who serves a session's calls.
pub enum Backend {
    Here(Session),
    Sandboxed(Sandboxed),
}

pub struct Entry {
    pub id: String,
    pub secret: String,
    pub backend: Backend,
    pub(super) request_id: String,
    /// Cancelled when the session begins to close. No call finds it from then on.
    pub(super) closing: CancellationToken,
    /// Cancelled when its processes and its folder are gone.
    pub(super) closed: CancellationToken,
    binding: watch::Sender<Binding>,
}

impl Entry {
    pub(super) fn new(backend: Backend, request_id: String, peer: Peer, epoch: u64) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            secret: Uuid::new_v4().simple().to_string(),
            backend,
            request_id,
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            binding: watch::Sender::new(Binding {
                peer,
                epoch,
                fenced: Vec::new(),
            }),
        }
    }

    /// Gives the session to `peer`, unless a later driver has had it.
    pub fn bind(&self, peer: Peer, epoch: u64) -> Result<(), Status> {
        let is_bound = self.binding.send_if_modified(|binding| {
            if epoch < binding.epoch {
                return false;
            }
            let previous = std::mem::replace(&mut binding.peer, peer);
            if epoch > binding.epoch {
                binding.fenced.push(previous);
            }
            binding.fenced.retain(|peer| !peer.gone.is_cancelled());
            binding.epoch = epoch;
            true
        });
        if is_bound { Ok(()) } else { Err(fenced()) }
    }

    /// Succeeds if the session is open and bound to `peer`.
    pub fn check_attached(&self, peer: &Peer) -> Result<(), Status> {
        if self.closing.is_cancelled() {
            return Err(not_found());
        }
        let binding = self.binding.borrow();
        if binding.peer.id == peer.id {
            Ok(())
        } else if binding.fenced.iter().any(|old| old.id == peer.id) {
            Err(fenced())
        } else {
            let message = "the session is not attached to this connection; call Reattach";
            Err(Reason::NOT_ATTACHED.status(message))
        }
    }

    /// Returns once the session is closing or is bound to another connection than `peer`.
    pub async fn detached(self: Arc<Self>, peer: Peer) {
        let mut binding = self.binding.subscribe();
        let taken = binding.wait_for(|binding| binding.peer.id != peer.id);
        self.closing.run_until_cancelled(taken).await;
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.closed.cancelled().await;
    }

    /// Returns once the session has had no connection for `grace`.
    pub(super) async fn abandoned(&self, grace: Duration, draining: &CancellationToken) {
        let mut binding = self.binding.subscribe();
        loop {
            let gone = binding.borrow_and_update().peer.gone.clone();
            let expired = async {
                gone.cancelled().await;
                grace_period(grace, draining).await;
            };
            tokio::select! {
                () = expired => return,
                _ = binding.changed() => {}
            }
        }
    }
}

async fn grace_period(grace: Duration, draining: &CancellationToken) {
    let shortened = async {
        draining.cancelled().await;
        sleep(DRAINING_GRACE).await;
    };
    tokio::select! {
        () = sleep(grace) => {}
        () = shortened => {}
    }
}

fn fenced() -> Status {
    Reason::FENCED.status("a driver with a higher epoch has taken this session")
}

pub fn not_found() -> Status {
    Reason::SESSION_NOT_FOUND.status("there is no such session; it may have closed")
}
