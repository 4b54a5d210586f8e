//! The agent service: a server, or one hosted in this process and reached by the same gRPC.

use std::{
    ffi::OsString,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{anyhow, ensure};
use deckhand_agent::Agent;
use deckhand_proto::{
    address::Address,
    dial::{self, AgentClient, Credentials},
    listen::Listener,
    reason::Reason,
    v1,
};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, Status};

use crate::args::ClientArgs;

const PIPE_BYTES: usize = 64 << 10;

/// How long a server that has answered before may be away, as when its replica is replaced.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(300);

pub struct Connection {
    pub client: AgentClient,
    pub wants_json: bool,
    /// The flag that leads another command to the same runs.
    pub service_flag: String,
    service: Service,
    has_answered: AtomicBool,
}

enum Service {
    Hosted {
        shutdown: CancellationToken,
        serving: JoinHandle<anyhow::Result<()>>,
    },
    Server(Address),
}

/// A server that had answered does so no more.
#[derive(Debug, thiserror::Error)]
#[error("lost the server at {0}: {1}")]
pub struct ServerLost(Address, String);

impl Connection {
    pub async fn open(args: ClientArgs, executor_command: Vec<OsString>) -> anyhow::Result<Self> {
        let service_flag = match (&args.server, &args.state) {
            (Some(server), _) if std::env::var_os("DECKHAND_SERVER").is_none() => {
                format!(" --server {server}")
            }
            (None, Some(state)) if std::env::var_os("DECKHAND_STATE").is_none() => {
                format!(" --state {state:?}")
            }
            _ => String::new(),
        };
        let (channel, service) = match args.server {
            Some(address) => {
                ensure!(
                    !matches!(address, Address::Exec(_)),
                    "--server is unix:PATH or HOST:PORT; exec: is for an executor"
                );
                let (tls, identity) = (
                    args.tls || args.tls_name.is_some(),
                    args.tls_cert.zip(args.tls_key),
                );
                let credentials = Credentials {
                    token: args.token,
                    tls,
                    ca: args.tls_ca,
                    identity,
                    server_name: args.tls_name,
                };
                (
                    dial::dial(&address, &credentials)?,
                    Service::Server(address),
                )
            }
            None => {
                let state = args.state.map_or_else(deckhand_agent::default_state, Ok)?;
                let agent = Agent::local(state, args.executors.into(), executor_command).await?;
                let ((ours, theirs), shutdown) =
                    (tokio::io::duplex(PIPE_BYTES), CancellationToken::new());
                let serving =
                    tokio::spawn(agent.serve(Listener::in_memory(theirs), shutdown.clone()));
                (
                    dial::in_memory(ours)?,
                    Service::Hosted { shutdown, serving },
                )
            }
        };
        Ok(Self {
            client: dial::agent_client(channel),
            wants_json: args.json,
            service_flag,
            service,
            has_answered: false.into(),
        })
    }

    pub fn is_local(&self) -> bool {
        matches!(self.service, Service::Hosted { .. })
    }

    /// Lets a hosted service close its terminals and its journal.
    pub async fn close(self) {
        drop(self.client);
        if let Service::Hosted { shutdown, serving } = self.service {
            shutdown.cancel();
            let _ = serving.await;
        }
    }

    /// Makes a call that is safe to repeat.
    pub async fn call<M: Clone, T, F>(
        &self,
        message: M,
        rpc: impl Fn(AgentClient, M) -> F,
    ) -> anyhow::Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let began = Instant::now();
        loop {
            match rpc(self.client.clone(), message.clone()).await {
                Ok(response) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(response.into_inner());
                }
                Err(status) => self.ride_out(status, began).await?,
            }
        }
    }

    /// Pauses if a fault that `began` then may pass, and otherwise puts it into words.
    pub async fn ride_out(&self, status: Status, began: Instant) -> anyhow::Result<()> {
        let is_rate =
            Reason::LIMIT_EXCEEDED.is(&status) && status.message().contains("calls a second");
        if (is_rate || is_away(&status))
            && !self.is_local()
            && self.has_answered.load(Ordering::Relaxed)
            && began.elapsed() < LONGEST_OUTAGE
        {
            sleep(RETRY_PAUSE).await;
            return Ok(());
        }
        Err(self.explain(&status))
    }

    pub fn explain(&self, status: &Status) -> anyhow::Error {
        match &self.service {
            Service::Server(address)
                if is_away(status) && self.has_answered.load(Ordering::Relaxed) =>
            {
                ServerLost(address.clone(), dial::explain(status)).into()
            }
            Service::Server(address) if dial::is_transport_error(status) => {
                anyhow!(
                    "cannot reach the server at {address}: {}; check --server and its TLS flags",
                    dial::explain(status)
                )
            }
            _ => anyhow!(dial::explain(status)),
        }
    }

    pub async fn run(&self, run_id: &str) -> anyhow::Result<v1::Run> {
        let request = v1::GetRunRequest {
            run_id: run_id.to_owned(),
        };
        Ok(self
            .call(request, async |mut client, request| {
                client.get_run(request).await
            })
            .await?
            .run
            .unwrap_or_default())
    }

    pub async fn start(&self, request: v1::StartRunRequest) -> anyhow::Result<v1::Run> {
        Ok(self
            .call(request, async |mut client, request| {
                client.start_run(request).await
            })
            .await?
            .run
            .unwrap_or_default())
    }

    /// Returns the cursor from which the run's news follow.
    pub async fn resume(&self, request: v1::ResumeRunRequest) -> anyhow::Result<u64> {
        Ok(self
            .call(request, async |mut client, request| {
                client.resume_run(request).await
            })
            .await?
            .cursor)
    }

    pub async fn cancel(&self, run_id: &str) -> anyhow::Result<v1::Run> {
        let request = v1::CancelRunRequest {
            run_id: run_id.to_owned(),
        };
        Ok(self
            .call(request, async |mut client, request| {
                client.cancel_run(request).await
            })
            .await?
            .run
            .unwrap_or_default())
    }

    /// Passes on a run's events after `cursor`, across broken streams, and returns the run once it has stopped.
    pub async fn watch(
        &self,
        run_id: &str,
        mut cursor: u64,
        mut seen: impl FnMut(v1::Event),
    ) -> anyhow::Result<v1::Run> {
        loop {
            let request = v1::WatchRunRequest {
                run_id: run_id.to_owned(),
                cursor,
            };
            let mut events = self
                .call(request, async |mut client, request| {
                    client.watch_run(request).await
                })
                .await?;
            let ended = loop {
                match events
                    .message()
                    .await
                    .map(|message| message.and_then(|message| message.event))
                {
                    Ok(Some(event)) => {
                        cursor = event.cursor;
                        seen(event);
                    }
                    ended => break ended,
                }
            };
            match ended {
                Err(status) => self.ride_out(status, Instant::now()).await?,
                // Someone may have resumed it already.
                Ok(_) => match self.run(run_id).await? {
                    run if run.state() == v1::RunState::Stopped => return Ok(run),
                    _ => {}
                },
            }
        }
    }
}

fn is_away(status: &Status) -> bool {
    dial::is_transport_error(status) || matches!(status.code(), Code::Unavailable | Code::Cancelled)
}

/// An id that lets a call be repeated.
pub fn request_id() -> String {
    uuid::Uuid::new_v4().to_string()
}
