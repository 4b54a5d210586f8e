//! Finding a run an executor, and opening its terminal there.

use std::time::Duration;

use deckhand_proto::{
    address::Address,
    dial::{self, Credentials, ExecutorClient},
    reason::Reason,
    v1,
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::{Detached, MEND_PAUSE, MEND_TIME, Pods, Pool, Terminal, is_unreachable, within};
use crate::{journal::Claim, metrics, refusal::Refusal};
use deckhand_core::{
    run::Run,
    settings::{Profile, TerminalSettings},
    terminal::{Place, Session},
};

/// Start-up files can be slow, and so can a machine that opens hundreds of sessions at once.
const OPEN_TIMEOUT: Duration = Duration::from_secs(60);

/// Where the runs go that name neither an executor nor an image.
pub enum Home {
    /// A service for one user, whose runs may also name any executor.
    Local(Detached),
    Shared(Option<Pool>),
}

pub struct Executors {
    pub home: Home,
    pub credentials: Credentials,
    pub pods: Option<Pods>,
}

pub(super) fn connect(place: &Place, credentials: &Credentials) -> Result<ExecutorClient, String> {
    let credentials = match &place.pod {
        Some(pod) => Credentials {
            token: Some(pod.token.clone()),
            ..Credentials::default()
        },
        None => Credentials {
            server_name: credentials.server_name.clone().or(place.host.clone()),
            ..credentials.clone()
        },
    };
    let channel = place
        .address
        .parse()
        .map_err(anyhow::Error::from)
        .and_then(|address| dial::dial(&address, &credentials));
    channel
        .map(dial::executor_client)
        .map_err(|error| format!("cannot dial the executor at {}: {error:#}", place.address))
}

impl Executors {
    /// Refuses settings with which no terminal could be opened.
    pub async fn check(&self, settings: &TerminalSettings) -> Result<(), Refusal> {
        let not_allowed = |words: &str| Err(Refusal::NotAllowed(words.to_owned()));
        match (&self.home, &settings.executor, &settings.image) {
            (Home::Shared(_), Some(_), _) => {
                not_allowed("a shared service uses only its own executors; leave out --executor")
            }
            (_, _, Some(image)) => match &self.pods {
                Some(pods) => pods.check(image),
                None => not_allowed(
                    "an image needs a service on Kubernetes that allows it; see --pod-images of `serve agent`",
                ),
            },
            _ if settings.cpu.is_some() || settings.memory.is_some() => {
                Err("--cpu and --memory need --image".to_owned().into())
            }
            (Home::Shared(None), ..) => {
                not_allowed("this service has no pool of executors; name an image")
            }
            (Home::Local(detached), None, _) => Ok(detached
                .address()
                .await
                .map(drop)
                .map_err(|error| format!("{error:#}"))?),
            _ => Ok(()),
        }
    }

    /// Whether a run's terminal is on this machine, with this process's folder and environment.
    pub fn is_here(&self, settings: &TerminalSettings) -> bool {
        matches!(self.home, Home::Local(_))
            && settings.executor.is_none()
            && settings.image.is_none()
    }

    /// A connection to a session that is open already. Nothing is sent yet.
    pub fn terminal(
        &self,
        session: &Session,
        epoch: u64,
        settings: &TerminalSettings,
    ) -> Result<Terminal, String> {
        Ok(Terminal::new(
            connect(&session.place, &self.credentials)?,
            session.clone(),
            epoch,
            settings.call_timeout,
        ))
    }

    /// Opens a run's next terminal, however long it takes for there to be room.
    pub async fn open(&self, run: &Run, hold: &Claim) -> Result<Terminal, String> {
        let (settings, began) = (&run.settings().terminal, Instant::now());
        let mut place = self.place(hold, settings).await?;
        loop {
            let mut client = connect(&place, &self.credentials)?;
            let opening = client.open_session(within(self.open_request(run, hold), OPEN_TIMEOUT));
            let status = match timeout(OPEN_TIMEOUT, opening).await {
                Ok(Ok(opened)) => {
                    let v1::OpenSessionResponse {
                        session_id: id,
                        secret,
                        tmux_socket,
                        ..
                    } = opened.into_inner();
                    return Ok(Terminal::new(
                        client,
                        Session {
                            place,
                            id,
                            secret,
                            tmux_socket,
                        },
                        hold.epoch,
                        settings.call_timeout,
                    ));
                }
                Ok(Err(status)) => status,
                Err(_) => Status::unavailable("it does not answer"),
            };
            let (is_full, is_away) = (
                Reason::TOO_MANY_SESSIONS.is(&status),
                is_unreachable(&status),
            );
            match &self.home {
                Home::Shared(Some(pool)) if place.pod.is_none() && (is_full || is_away) => {
                    pool.avoid(&place)
                }
                _ if is_full => metrics::queued(sleep(MEND_PAUSE)).await,
                // A new pod's network may lag, and an idle executor may have just been exiting.
                _ if is_away
                    && settings.executor.is_none()
                    && began.elapsed() < MEND_TIME + OPEN_TIMEOUT =>
                {
                    sleep(MEND_PAUSE).await
                }
                _ => {
                    self.release(&place).await;
                    return Err(format!(
                        "cannot open a terminal at {}: {}",
                        place.address,
                        dial::explain(&status)
                    ));
                }
            }
            if place.pod.is_none() {
                place = self.place(hold, settings).await?;
            }
        }
    }

    async fn place(&self, hold: &Claim, settings: &TerminalSettings) -> Result<Place, String> {
        let at = |address: Address| Place {
            address: address.to_string(),
            ..Place::default()
        };
        match (&self.home, &self.pods, &settings.executor) {
            (_, Some(pods), _) if settings.image.is_some() => pods.start(hold, settings).await,
            _ if settings.image.is_some() => Err("this service starts no pods".to_owned()),
            (Home::Local(_), _, Some(address)) => {
                address.parse().map(at).map_err(|error| format!("{error}"))
            }
            (Home::Local(detached), ..) => detached
                .address()
                .await
                .map(at)
                .map_err(|error| format!("{error:#}")),
            (Home::Shared(Some(pool)), ..) => pool.place().await,
            (Home::Shared(None), ..) => Err("this service has no pool of executors".to_owned()),
        }
    }

    fn open_request(&self, run: &Run, hold: &Claim) -> v1::OpenSessionRequest {
        let (settings, is_terminus_2) = (
            &run.settings().terminal,
            run.settings().profile == Profile::Terminus2,
        );
        let mut env = if self.is_here(settings) {
            Detached::environment()
        } else {
            Default::default()
        };
        env.extend(settings.env.clone());
        v1::OpenSessionRequest {
            request_id: format!("{}-{}", run.identity.nonce, run.terminals_opened),
            epoch: hold.epoch,
            workdir: settings.workdir.clone(),
            env,
            user: settings.user.clone(),
            columns: settings.columns,
            rows: settings.rows,
            grace_seconds: settings.grace.map(|grace| grace.as_secs_f64()),
            login: is_terminus_2,
            keep_heredoc_echo: is_terminus_2,
            mark_folders: Vec::new(),
        }
    }

    /// A session that cannot be reached is left to its grace period.
    pub async fn close(&self, mut terminal: Terminal) {
        terminal.waits_for_executor = false;
        if let Err(trouble) = terminal.close().await {
            tracing::debug!("cannot close the terminal: {trouble}");
        }
        self.release(&terminal.session.place).await;
    }

    async fn release(&self, place: &Place) {
        if let Some((pods, pod)) = self.pods.as_ref().zip(place.pod.as_ref()) {
            pods.delete(&pod.name).await;
        }
    }
}
