//! The parts of an agent service, put together and served.

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use deckhand_core::settings::Settings;
use deckhand_proto::{
    MAX_MESSAGE_BYTES,
    dial::Credentials,
    listen::Listener,
    v1::{
        self,
        agent_service_server::{AgentServiceServer, SERVICE_NAME},
    },
};
use tokio_util::sync::CancellationToken;
use tonic::service::{Routes, interceptor::InterceptedService};

use crate::{
    api,
    journal::{Journal, Location},
    model::{Endpoints, ModelReport, Models},
    placement::{Detached, Executors, Hosts},
    runs::{Overrides, Runs},
    scheduler::{Mode, Scheduler},
};

/// One user's runs wait for nothing but the machine.
const LOCAL_LIMIT: usize = 100_000;

/// An agent service that has opened its journal.
pub struct Agent {
    runs: Runs,
}

impl Agent {
    /// A service for one user, with that user's keys, files and environment. `executor_command` is a program and
    /// its arguments that take the flags of `deckhand-executor serve`.
    pub async fn local(
        state: PathBuf,
        credentials: Credentials,
        executor_command: Vec<OsString>,
    ) -> anyhow::Result<Self> {
        let journal = Journal::open(&Location::Folder(state.clone()), false).await?;
        let models = Models::new(Endpoints::Any, LOCAL_LIMIT, false);
        let executors = Executors {
            hosts: Hosts::Local(Detached::new(executor_command, &state)),
            credentials,
            pods: None,
        };
        Ok(Self::new(
            Mode::Local,
            LOCAL_LIMIT,
            journal,
            models,
            executors,
        ))
    }

    /// Fails if a local service could not open its journal in this folder.
    pub async fn check_state(state: PathBuf) -> anyhow::Result<()> {
        let journal = Journal::open(&Location::Folder(state), false).await?;
        journal.close().await;
        Ok(())
    }

    pub(crate) fn new(
        mode: Mode,
        max_runs: usize,
        journal: Journal,
        models: Models,
        executors: Executors,
    ) -> Self {
        let journal = Arc::new(journal);
        let models = Arc::new(models);
        let executors = Arc::new(executors);
        let stopping = CancellationToken::new();
        let scheduler = Scheduler::new(
            mode,
            max_runs,
            journal.clone(),
            models.clone(),
            executors.clone(),
            stopping.clone(),
        );
        let runs = Runs {
            journal,
            scheduler,
            models,
            executors,
            stopping,
        };
        Self { runs }
    }

    /// Serves until `shutdown`, and then gives up its runs for another process to go on with.
    pub async fn serve(
        self,
        listener: Listener,
        shutdown: CancellationToken,
    ) -> anyhow::Result<()> {
        let stopping = self.runs.stopping.clone();
        let scheduler = self.runs.scheduler.clone();
        let service = AgentServiceServer::new(api::Service { runs: self.runs })
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let routes = Routes::new(InterceptedService::new(service, listener.gate.clone()));
        let finished = async {
            let stop = async {
                shutdown.cancelled().await;
                stopping.cancel();
            };
            tokio::join!(scheduler.work(), stop);
        };
        listener
            .serve(routes, SERVICE_NAME, shutdown.clone(), finished)
            .await
    }
}

/// Calls a model once, as a local run with these settings would.
pub async fn inspect_model(settings: v1::RunSettings) -> anyhow::Result<ModelReport> {
    let settings = settings.apply(Settings::default())?;
    let models = Models::new(Endpoints::Any, LOCAL_LIMIT, false);
    Ok(models.inspect(&settings).await?)
}
