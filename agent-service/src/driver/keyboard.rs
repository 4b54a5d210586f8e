//! The effects of a take-over: lending the keyboard, and taking it back once the person has gone.

use std::time::Duration;

use deckhand_core::run::{
    Run,
    take_over::{Lent, Progress, Reclaimed},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::Store;
use crate::{
    journal::TakeOver,
    terminal::{Error, Patience, Terminal},
};

/// Holds the request for a run's keyboard, a moment after the journal does.
pub type Requests = watch::Receiver<Option<TakeOver>>;

/// In case a request came and went between two of the scheduler's looks.
const LONGEST_QUIET: Duration = Duration::from_secs(1);

/// A request that the run has not served yet, once there is one.
pub async fn requested(requests: &mut Requests, run: &Run) -> TakeOver {
    let is_new = |request: &TakeOver| run.progress_of(&request.id) == Progress::NotBegun;
    let found = requests.wait_for(|request| request.as_ref().is_some_and(is_new));
    let found = found.await.ok().and_then(|request| request.clone());
    match found {
        Some(request) => request,
        None => std::future::pending().await,
    }
}

pub async fn lend(
    run: &Run,
    terminal: &mut impl Terminal,
    id: &str,
    withdrawn_sequence: u64,
) -> Result<Lent, Error> {
    let mut lent = terminal.lend(id, withdrawn_sequence).await?;
    if run.is_typing() {
        let limit = run.settings().terminal.output_limit;
        let reading = terminal.read(run.position().unwrap_or_default(), limit);
        lent.snapshot = reading.await.ok();
    }
    Ok(lent)
}

/// Returns once the request with this id no longer stands. A journal that is away ends no take-over.
pub async fn await_hand_back(store: &impl Store, run_id: &str, id: &str, mut requests: Requests) {
    loop {
        requests.mark_unchanged();
        if let Ok(standing) = store.take_over(run_id).await
            && standing.is_none_or(|standing| standing.id != id)
        {
            return;
        }
        if let Ok(Err(_)) = timeout(LONGEST_QUIET, requests.changed()).await {
            sleep(LONGEST_QUIET).await;
        }
    }
}

/// The connection keeps the session from expiring while the person has it.
pub async fn hold_session(terminal: &mut impl Terminal) {
    if let Err(error) = terminal.attach(Patience::Brief).await {
        tracing::debug!("cannot attach to a terminal that is taken over: {error}");
    }
}

/// If the terminal cannot say whether anything was typed, the model is told that it was.
pub async fn reclaim(run: &Run, terminal: &mut impl Terminal) -> Reclaimed {
    match terminal.reclaim().await {
        Ok(false) => Reclaimed::Untouched,
        Ok(true) => {
            let limit = run.settings().terminal.output_limit;
            let reading = terminal.read(run.position().unwrap_or_default(), limit);
            Reclaimed::Typed(reading.await.ok().map(Box::new))
        }
        Err(_) => Reclaimed::Typed(None),
    }
}
