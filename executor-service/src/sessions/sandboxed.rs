//! A session in a sandbox of its own: starting that, opening the session inside, and ending both.

use deckhand_proto::{dial::ExecutorClient, reason::Reason, v1};
use tokio::sync::watch;
use tonic::Status;

use super::entry::not_found;
use crate::sandbox::{self, Base, NotAllowed, Sandbox, Sandboxes};

/// `None` while the session is opening.
type Opened = Option<Result<Inner, Status>>;

pub struct Sandboxed {
    opened: watch::Receiver<Opened>,
}

/// The session that the executor inside has.
#[derive(Clone)]
pub struct Inner {
    pub client: ExecutorClient,
    /// With the inner id and secret.
    pub session: std::sync::Arc<v1::OpenSessionResponse>,
    pub base: Base,
}

pub struct SandboxedTask {
    request: sandbox::Request,
    open: v1::OpenSessionRequest,
    opened: watch::Sender<Opened>,
}

impl Sandboxed {
    /// Nothing starts until the task is run. `open` is for the executor inside.
    pub fn new(request: sandbox::Request, open: v1::OpenSessionRequest) -> (Self, SandboxedTask) {
        let (sender, opened) = watch::channel(None);
        let task = SandboxedTask {
            request,
            open,
            opened: sender,
        };
        (Self { opened }, task)
    }

    /// Returns once the shell has come to its first prompt.
    pub async fn opened(&self) -> Result<Inner, Status> {
        let mut opened = self.opened.clone();
        match opened.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(result)) => result.clone(),
            _ => Err(not_found()),
        }
    }
}

impl SandboxedTask {
    /// Runs the sandbox until `end`, or until it dies, and leaves none of its processes.
    pub async fn run(self, sandboxes: &Sandboxes, end: impl Future<Output = ()>) {
        let mut started = None;
        tokio::select! {
            served = Box::pin(self.serve(sandboxes, &mut started)) => {
                if let Err(status) = served {
                    tracing::warn!("a sandbox did not open: {}", status.message());
                    self.opened.send_replace(Some(Err(status)));
                }
            }
            () = end => {}
        }
        if let Some(sandbox) = started {
            sandbox.stop().await;
        }
    }

    async fn serve(
        &self,
        sandboxes: &Sandboxes,
        started: &mut Option<Sandbox>,
    ) -> Result<(), Status> {
        let sandbox = sandboxes.start(self.request.clone(), None).await;
        let sandbox = started.insert(sandbox.map_err(refusal)?);
        let mut session = match sandbox.client.open_session(self.open.clone()).await {
            Ok(response) => response.into_inner(),
            Err(status) if deckhand_proto::dial::is_transport_error(&status) => {
                return Err(refusal(sandbox.failure().await));
            }
            Err(status) => return Err(status),
        };
        session.workdir_is_lent = sandbox.is_workdir_lent;
        session.warnings = sandbox.warnings.clone();
        self.opened.send_replace(Some(Ok(Inner {
            client: sandbox.client.clone(),
            session: session.into(),
            base: sandbox.base.clone(),
        })));
        sandbox.ended().await;
        tracing::warn!("a sandbox ended by itself");
        Ok(())
    }
}

fn refusal(error: anyhow::Error) -> Status {
    let message = format!("{error:#}");
    if error.is::<NotAllowed>() {
        Reason::NOT_ALLOWED.status(message)
    } else {
        Status::failed_precondition(message)
    }
}
