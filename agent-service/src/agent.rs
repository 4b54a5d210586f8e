//! The parts of an agent service, put together and served.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use deckhand_core::settings::Settings;
use deckhand_proto::{
    MAX_MESSAGE_BYTES,
    dial::Credentials,
    flags,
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
    journal::{BucketUrl, Journal, Location},
    model::{Endpoints, ModelReport, Models},
    placement::{Detached, Executors, Hosts},
    runs::{Overrides, Runs},
    scheduler::{Mode, Scheduler},
};

/// One user's runs wait for nothing but the machine.
const LOCAL_LIMIT: usize = 100_000;

/// The variables by which clouds' libraries find a file of credentials.
const KEY_FILE_VARIABLES: [&str; 5] = [
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
];

/// An agent service that has opened its journal.
pub struct Agent {
    runs: Runs,
}

impl Agent {
    /// A service for one user, with that user's keys, files and environment. `executor_command` is a program and
    /// its arguments that take the flags of `deckhand-executor serve`.
    pub async fn local(
        state: PathBuf,
        bucket: Option<BucketUrl>,
        credentials: Credentials,
        executor_command: Vec<OsString>,
    ) -> anyhow::Result<Self> {
        let journal =
            Journal::open(&Location::Folder(state.clone()), bucket.as_ref(), false).await?;
        let models = Models::new(Endpoints::Any, LOCAL_LIMIT, false);
        let executors = Executors {
            hosts: Hosts::Local(Detached::new(executor_command, &state)),
            credentials,
            pods: None,
            private_paths: private_paths(Some(&state)),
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
        let journal = Journal::open(&Location::Folder(state), None, false).await?;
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
        let runs = self.runs.clone();
        let service = AgentServiceServer::new(api::Service { runs: self.runs })
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let routes = Routes::new(InterceptedService::new(service, listener.gate.clone()));
        let finished = async {
            let stop = async {
                shutdown.cancelled().await;
                stopping.cancel();
            };
            tokio::join!(runs.scheduler.clone().work(), runs.keep_indexing(), stop);
        };
        listener
            .serve(routes, SERVICE_NAME, shutdown.clone(), finished)
            .await
    }
}

/// The journal's folder, and the files that this process has its tokens and keys from.
pub(crate) fn private_paths(state: Option<&Path>) -> Vec<PathBuf> {
    let key_files = KEY_FILE_VARIABLES
        .iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    let named = state.map(Path::to_owned).into_iter().chain(key_files);
    let mut paths: Vec<_> = named.filter_map(|path| path.canonicalize().ok()).collect();
    paths.extend(flags::secret_files());
    paths
}

/// Calls a model once, as a local run with these settings would.
pub async fn inspect_model(settings: v1::RunSettings) -> anyhow::Result<ModelReport> {
    let settings = settings.apply(Settings::default())?;
    let models = Models::new(Endpoints::Any, LOCAL_LIMIT, false);
    Ok(models.inspect(&settings).await?)
}
