//! What an executor is asked for when a run's terminal is opened.

use std::{collections::BTreeMap, path::PathBuf};

use deckhand_core::{
    run::Run,
    settings::{Network, Profile, Settings, TerminalSettings},
};
use deckhand_proto::{flags, v1};

use crate::refusal::Refusal;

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

/// Refuses a setting that would have no effect, since a user may be counting on it.
pub fn check(settings: &TerminalSettings) -> Result<(), Refusal> {
    let invalid = |message: &str| Err(Refusal::Invalid(message.to_owned()));
    if settings.sandbox {
        return sandbox(settings).map(drop).map_err(Refusal::Invalid);
    }
    if settings.network != Network::Private || !settings.mounts.is_empty() {
        return invalid("--network and --mount need --sandbox");
    }
    if settings.image.is_none() && (settings.cpu.is_some() || settings.memory.is_some()) {
        return invalid("--cpu and --memory need --image or --sandbox");
    }
    Ok(())
}

/// `private_paths` are to be kept from a sandbox, and out of checkpoints.
pub fn request(run: &Run, epoch: u64, private_paths: &[PathBuf]) -> v1::OpenSessionRequest {
    let settings = &run.settings().terminal;
    let is_terminus_2 = run.settings().profile == Profile::Terminus2;
    let workdir_use = match (run.has_something_to_restore(), settings.pod_image()) {
        (false, _) => v1::WorkdirUse::Unspecified,
        (true, Some(_)) => v1::WorkdirUse::Disposable,
        (true, None) => v1::WorkdirUse::Fresh,
    };
    let hide = private_paths.iter().filter(|_| settings.has_checkpoints());
    v1::OpenSessionRequest {
        request_id: run.open_request_id(),
        epoch,
        workdir: run.next_workdir().to_owned(),
        env: settings.env.clone(),
        user: settings.user.clone(),
        columns: settings.columns,
        rows: settings.rows,
        grace_seconds: settings.grace.map(|grace| grace.as_secs_f64()),
        login: settings.login || is_terminus_2,
        keep_heredoc_echo: is_terminus_2,
        annotate_output: !is_terminus_2,
        final_env: pagers(run.settings()),
        mark_folders: run.folders_to_mark(),
        // `check` has passed the settings.
        sandbox: settings
            .sandbox
            .then(|| sandbox(settings).unwrap_or_default()),
        checkpoints: settings.checkpoint,
        workdir_use: workdir_use.into(),
        own_mark: run.own_mark().unwrap_or_default().to_owned(),
        hide: hide
            .map(|path| path.to_string_lossy().into_owned())
            .collect(),
    }
}

fn sandbox(settings: &TerminalSettings) -> Result<v1::Sandbox, String> {
    let network = match settings.network {
        Network::None => v1::Network::None,
        Network::Private => v1::Network::Private,
        Network::Host => v1::Network::Host,
    };
    Ok(v1::Sandbox {
        image: settings.image.clone().unwrap_or_default(),
        network: network.into(),
        mounts: settings.mounts.clone(),
        cpus: settings.cpu.as_deref().map_or(Ok(0.0), flags::cpus)?,
        memory_bytes: settings.memory.as_deref().map_or(Ok(0), flags::bytes)?,
    })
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
