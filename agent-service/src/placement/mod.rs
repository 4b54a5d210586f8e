//! Finding a run an executor, and opening its terminal there.
//!
//! A run that names an image gets one of the `pods`. Any other goes to the `pool` of a shared service, or on
//! a local one to the executor that it names or to the `detached` one on this machine.

mod detached;
mod pod_status;
mod pods;
mod pool;

use std::{collections::BTreeMap, time::Duration};

use deckhand_core::{
    run::Run,
    settings::{Profile, Settings, TerminalSettings},
    terminal::{FolderMark, Place, Session},
};
use deckhand_proto::{
    dial::{self, Credentials, ExecutorClient},
    reason::Reason,
    v1,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

pub use self::{
    detached::Detached,
    pods::{PodArgs, Pods},
    pool::Pool,
};
use crate::{
    metrics,
    refusal::Refusal,
    terminal::{
        self, Client, RECONNECT_PAUSE, RECONNECT_TIME, Terminal, Terminals, is_unreachable,
        with_deadline,
    },
};

/// Many programs look at their own before `PAGER`, and a user's start-up files may have set any of them.
const PAGER_VARIABLES: [&str; 8] = [
    "PAGER",
    "AWS_PAGER",
    "BAT_PAGER",
    "GH_PAGER",
    "GIT_PAGER",
    "MANPAGER",
    "PSQL_PAGER",
    "SYSTEMD_PAGER",
];

/// Start-up files can be slow, and so can a machine that opens hundreds of sessions at once.
const OPEN_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a run has no terminal.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:#}")]
    Detached(anyhow::Error),
    #[error("this service has no pool of executors")]
    NoPool,
    #[error(transparent)]
    Pool(#[from] pool::TokenRefused),
    #[error("this service starts no pods")]
    NoPods,
    #[error(transparent)]
    Pod(#[from] pod_status::NotStarted),
    #[error(transparent)]
    Dial(#[from] terminal::Error),
    #[error("cannot open a terminal at {address}: {cause}")]
    Open { address: String, cause: String },
}

/// Where the runs go that name no image.
pub enum Hosts {
    /// A service for one user, whose runs may also name any executor.
    Local(Detached),
    Shared(Option<Pool>),
}

pub struct Executors {
    pub hosts: Hosts,
    pub credentials: Credentials,
    pub pods: Option<Pods>,
}

impl Executors {
    /// Refuses settings with which no terminal could be opened.
    pub async fn check(&self, settings: &TerminalSettings) -> Result<(), Refusal> {
        let not_allowed = |message: &str| Err(Refusal::NotAllowed(message.to_owned()));
        if matches!(self.hosts, Hosts::Shared(_)) && settings.executor.is_some() {
            return not_allowed(
                "a shared service uses only its own executors; leave out --executor",
            );
        }
        if let Some(image) = &settings.image {
            return match &self.pods {
                Some(pods) => pods.check(image),
                None => not_allowed(
                    "an image needs a service on Kubernetes that allows it; see --pod-images of `serve agent`",
                ),
            };
        }
        if settings.cpu.is_some() || settings.memory.is_some() {
            let message = "--cpu and --memory need --image";
            return Err(Refusal::Invalid(message.to_owned()));
        }
        match &self.hosts {
            Hosts::Shared(None) => {
                not_allowed("this service has no pool of executors; name an image")
            }
            Hosts::Local(detached) if settings.executor.is_none() => {
                match detached.address().await {
                    Ok(_) => Ok(()),
                    Err(error) => Err(Refusal::Invalid(format!("{error:#}"))),
                }
            }
            Hosts::Local(_) | Hosts::Shared(Some(_)) => Ok(()),
        }
    }

    /// Whether a run's terminal is on this machine, with this process's folder and environment.
    pub fn is_here(&self, settings: &TerminalSettings) -> bool {
        matches!(self.hosts, Hosts::Local(_))
            && settings.executor.is_none()
            && settings.image.is_none()
    }

    async fn place(
        &self,
        run_id: &str,
        epoch: u64,
        settings: &TerminalSettings,
    ) -> Result<Place, Error> {
        if settings.image.is_some() {
            let pods = self.pods.as_ref().ok_or(Error::NoPods)?;
            return Ok(pods.start(run_id, epoch, settings).await?);
        }
        let address = match (&self.hosts, &settings.executor) {
            (Hosts::Shared(Some(pool)), _) => return Ok(pool.place().await?),
            (Hosts::Shared(None), _) => return Err(Error::NoPool),
            (Hosts::Local(_), Some(address)) => address.clone(),
            (Hosts::Local(detached), None) => {
                let address = detached.address().await.map_err(Error::Detached)?;
                address.to_string()
            }
        };
        Ok(Place {
            address,
            ..Place::default()
        })
    }

    async fn open_session(
        &self,
        executor: &mut ExecutorClient,
        run: &Run,
        epoch: u64,
    ) -> Result<v1::OpenSessionResponse, Status> {
        let settings = &run.settings().terminal;
        let is_terminus_2 = run.settings().profile == Profile::Terminus2;
        let mut env = if self.is_here(settings) {
            Detached::environment()
        } else {
            Default::default()
        };
        env.extend(settings.env.clone());
        let request = v1::OpenSessionRequest {
            request_id: run.open_request_id(),
            epoch,
            workdir: settings.workdir.clone(),
            env,
            user: settings.user.clone(),
            columns: settings.columns,
            rows: settings.rows,
            grace_seconds: settings.grace.map(|grace| grace.as_secs_f64()),
            login: settings.login || is_terminus_2,
            keep_heredoc_echo: is_terminus_2,
            annotate_output: !is_terminus_2,
            final_env: pagers(run.settings()),
            mark_folders: run.folders_to_mark(),
        };
        let opening = executor.open_session(with_deadline(request, OPEN_TIMEOUT));
        match timeout(OPEN_TIMEOUT, opening).await {
            Ok(opened) => Ok(opened?.into_inner()),
            Err(_) => Err(Status::unavailable("it does not answer")),
        }
    }

    /// Whether an open that failed is worth another try. If so, this returns when it is time for it.
    async fn prepare_retry(
        &self,
        place: &Place,
        status: &Status,
        settings: &TerminalSettings,
        elapsed: Duration,
    ) -> bool {
        let is_full = Reason::TOO_MANY_SESSIONS.is(status);
        let is_unreachable = is_unreachable(status);
        // A new pod's network may lag, and an idle executor may have just been exiting.
        let may_come_up = settings.executor.is_none() && elapsed < RECONNECT_TIME + OPEN_TIMEOUT;
        match &self.hosts {
            Hosts::Shared(Some(pool)) if place.pod.is_none() && (is_full || is_unreachable) => {
                pool.avoid(place);
            }
            _ if is_full => metrics::queued(sleep(RECONNECT_PAUSE)).await,
            _ if is_unreachable && may_come_up => sleep(RECONNECT_PAUSE).await,
            _ => return false,
        }
        true
    }

    async fn release(&self, place: &Place) {
        if let Some(pods) = &self.pods
            && let Some(pod) = &place.pod
        {
            pods.delete(&pod.name).await;
        }
    }
}

impl Terminals for Executors {
    type Terminal = Client;
    type OpenError = Error;

    async fn open(
        &self,
        run: &Run,
        run_id: &str,
        epoch: u64,
    ) -> Result<(Client, Vec<FolderMark>), Error> {
        let settings = &run.settings().terminal;
        let began = Instant::now();
        let mut place = self.place(run_id, epoch, settings).await?;
        let (executor, opened) = loop {
            let mut executor = terminal::connect(&place, &self.credentials)?;
            let status = match self.open_session(&mut executor, run, epoch).await {
                Ok(opened) => break (executor, opened),
                Err(status) => status,
            };
            let retry = self.prepare_retry(&place, &status, settings, began.elapsed());
            if !retry.await {
                self.release(&place).await;
                return Err(Error::Open {
                    address: place.address,
                    cause: dial::explain(&status),
                });
            }
            if place.pod.is_none() {
                place = self.place(run_id, epoch, settings).await?;
            }
        };
        let session = Session {
            place,
            id: opened.session_id,
            secret: opened.secret,
            tmux_socket: opened.tmux_socket,
        };
        let marks = opened.folder_marks.into_iter().map(|mark| FolderMark {
            id: mark.id,
            is_empty: mark.is_empty,
        });
        let credentials = self.credentials.clone();
        let client = Client::new(executor, credentials, session, epoch, settings.call_timeout);
        Ok((client, marks.collect()))
    }

    fn connect(
        &self,
        session: &Session,
        epoch: u64,
        settings: &TerminalSettings,
    ) -> Result<Client, terminal::Error> {
        Ok(Client::new(
            terminal::connect(&session.place, &self.credentials)?,
            self.credentials.clone(),
            session.clone(),
            epoch,
            settings.call_timeout,
        ))
    }

    async fn close(&self, mut terminal: Client) {
        if let Err(error) = terminal.close().await {
            tracing::debug!("cannot close the terminal: {error}");
        }
        self.release(&terminal.session().place).await;
    }
}

/// The variables that turn pagers off, unless the user has chosen one for the run.
fn pagers(settings: &Settings) -> BTreeMap<String, String> {
    let given = &settings.terminal.env;
    if settings.profile == Profile::Terminus2 || given.contains_key("PAGER") {
        return BTreeMap::new();
    }
    let unset = PAGER_VARIABLES
        .iter()
        .filter(|name| !given.contains_key(**name));
    unset
        .map(|name| ((*name).to_owned(), "cat".to_owned()))
        .collect()
}
