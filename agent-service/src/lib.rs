//! The agent service: runs tasks, and journals each step.
//!
//! A call comes in at `api`, and the `supervisor` gives its run a `driver`. The driver asks the `run`, a pure
//! state machine, what to do; does it with a `model` or a `terminal`; and writes the result to the `journal`.

mod api;
mod driver;
mod journal;
mod metrics;
mod model;
mod overview;
mod refusal;
mod secrets;
mod serve;
mod supervisor;
mod terminal;

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use deckhand_proto::{
    MAX_MESSAGE_BYTES,
    dial::Credentials,
    listen::Listener,
    v1::agent_service_server::{AgentServiceServer, SERVICE_NAME},
};
use tokio_util::sync::CancellationToken;
use tonic::service::{Routes, interceptor::InterceptedService};

pub use self::{
    api::recording::{Recording, read as read_recording},
    serve::{ExecutorAccess, ServeArgs, default_state},
};
use self::{
    journal::{Journal, Location},
    model::{Endpoints, Models},
    supervisor::{Capacity, Supervisor},
    terminal::{Detached, Executors, Home},
};

/// One user's runs wait for nothing but the machine.
const LOCAL_LIMIT: usize = 100_000;

/// An agent service that has opened its journal.
pub struct Agent(Arc<Supervisor>);

impl Agent {
    /// A service for one user, with that user's keys, files and environment. `executor_command` is a program and
    /// its arguments that take the flags of `deckhand-executor serve`.
    pub async fn local(
        state: PathBuf,
        credentials: Credentials,
        executor_command: Vec<OsString>,
    ) -> anyhow::Result<Self> {
        let journal = Journal::open(&Location::Folder(state.clone()), false).await?;
        let executors = Executors {
            home: Home::Local(Detached::new(executor_command, &state)),
            credentials,
            pods: None,
        };
        Ok(Self(Supervisor::new(
            journal,
            Models::new(Endpoints::Any, LOCAL_LIMIT, false),
            executors,
            Capacity {
                runs: LOCAL_LIMIT,
                queued: 0,
            },
        )))
    }

    /// Serves until `shutdown`, and then gives up its runs for another process to go on with.
    pub async fn serve(
        self,
        listener: Listener,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        let Self(supervisor) = self;
        let stopping = supervisor.stopping.clone();
        let service = AgentServiceServer::new(api::Service(supervisor.clone()))
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let routes = Routes::new(InterceptedService::new(service, listener.gate.clone()));
        let finished = async {
            let stop = async {
                shutdown.cancelled().await;
                stopping.cancel();
            };
            tokio::join!(supervisor.work(), stop);
        };
        listener
            .serve(routes, SERVICE_NAME, shutdown.clone(), finished)
            .await
    }
}
