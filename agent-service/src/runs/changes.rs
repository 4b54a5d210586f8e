//! What a run has changed in its files: showing that, and writing it to the real workdir.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use deckhand_core::{
    event::Event,
    run::{
        Run,
        files::{Link, cannot_rewind},
    },
};
use deckhand_workspace::{Change, Changes, ChunkId, Node, apply::is_git_config, diff, quoted};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::{Error, Runs};
use crate::{
    driver::load_checkpoints,
    journal,
    terminal::{self, Application, Applied},
};

/// So many files are read and compared at a time, or as many as have this many bytes.
const FILES_PER_PAGE: usize = 1000;
const BYTES_PER_PAGE: u64 = 8 << 20;

const PIECE_BYTES: usize = 1 << 20;

pub struct Diff {
    pub run_id: String,
    /// With none, the whole run.
    pub step: Option<u32>,
    pub is_of_names_only: bool,
    /// Also what is outside the workdir, and git's own records.
    pub is_of_all: bool,
}

#[derive(Default)]
pub struct DiffPiece {
    pub files: Vec<ChangedFile>,
    pub patch: Bytes,
    pub omitted: usize,
    pub warnings: Vec<String>,
}

pub struct ChangedFile {
    pub path: String,
    pub was_there: bool,
    pub is_there: bool,
    pub is_unsettled: bool,
}

type Page = Vec<(PathBuf, Change)>;

impl Runs {
    pub async fn diff(
        &self,
        asked: Diff,
    ) -> Result<impl Stream<Item = Result<DiffPiece, Error>> + use<>, Error> {
        let row = self.row(&asked.run_id).await?;
        let run = self.scheduler.load(&row).await?;
        let links = links_of(&run, &row.id, asked.step)?;
        let (mut changes, _) = load_checkpoints(&self.journal, &row.id, &links).await?;
        keep_listed(&mut changes);
        let listed = changes.len();
        changes.retain(|path, change| asked.is_of_all || is_the_users(path, change));
        let first = DiffPiece {
            omitted: listed - changes.len(),
            warnings: Vec::from_iter(run.files().failure.as_deref().map(cannot_rewind)),
            ..DiffPiece::default()
        };
        let runs = self.clone();
        Ok(async_stream::try_stream! {
            yield first;
            for page in pages(changes) {
                let files = page.iter().map(|(path, change)| changed_file(path, change)).collect();
                yield DiffPiece { files, ..DiffPiece::default() };
                if !asked.is_of_names_only {
                    let patch = runs.patch(&row.id, page).await?;
                    for piece in patch.chunks(PIECE_BYTES) {
                        yield DiffPiece { patch: patch.slice_ref(piece), ..DiffPiece::default() };
                    }
                }
            }
        })
    }

    async fn patch(&self, run_id: &str, page: Page) -> Result<Bytes, Error> {
        let ids: HashSet<ChunkId> = page
            .iter()
            .flat_map(|(_, change)| diff::chunks(change))
            .collect();
        let chunks = self
            .journal
            .chunks(run_id, Vec::from_iter(ids))
            .try_concat()
            .await?;
        let compare = move || {
            let by_id: HashMap<_, _> = chunks
                .iter()
                .map(|chunk| (chunk.id(), &chunk.data()[..]))
                .collect();
            let read = |id: &ChunkId| by_id.get(id).copied().unwrap_or_default();
            let patches = page
                .iter()
                .map(|(path, change)| diff::unified(path, change, read));
            patches
                .collect::<Result<Vec<_>, _>>()
                .map(|patches| patches.concat())
        };
        let patch = spawn_blocking(compare).await?;
        Ok(patch.map_err(journal::Error::from)?.into())
    }

    /// Also returns the workdir.
    pub async fn apply(
        &self,
        run_id: &str,
        by: String,
        allows_git_config: bool,
    ) -> Result<(Applied, String), Error> {
        let row = self.row(run_id).await?;
        if !row.is_stopped {
            return Err(Error::StillRunning(row.id));
        }
        let mut writer = self.scheduler.writer(&row).await?;
        let run = writer.run();
        check_can_apply(run, &row.id)?;
        let files = run.files();
        let mut changes = self
            .changes_in_workdir(&row.id, &files.chain[files.applied..])
            .await?;
        if changes.is_empty() {
            changes = self.changes_in_workdir(&row.id, &files.chain).await?;
        }
        let chunks = self
            .journal
            .chunks(&row.id, Vec::from_iter(changes.chunks()));
        let settings = &run.settings().terminal;
        let workdir = files.session.workdir.clone();
        let application = Application {
            workdir: workdir.clone(),
            // An image's users are not the host's.
            user: if settings.image.is_some() {
                String::new()
            } else {
                settings.user.clone()
            },
            allows_git_config,
            changes,
            chunks: chunks
                .map_err(|error| terminal::Error::Refused(error.to_string()))
                .boxed(),
        };
        let applying = self
            .executors
            .apply(settings, &files.session.place, application);
        let applied = Box::pin(applying).await?;
        if applied.conflicts.is_empty() && applied.git_config.is_empty() {
            match writer.append(vec![Event::Applied { by }]).await {
                // Someone has resumed the run meanwhile. The files are written all the same.
                Ok(()) | Err(journal::Error::Superseded) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok((applied, workdir))
    }

    async fn changes_in_workdir(&self, run_id: &str, links: &[Link]) -> Result<Changes, Error> {
        let (mut changes, _) = load_checkpoints(&self.journal, run_id, links).await?;
        changes.retain(|path, change| path.is_relative() && change.is_visible());
        Ok(changes)
    }
}

fn check_has_checkpoints(run: &Run, run_id: &str) -> Result<u32, Error> {
    let files = run.files();
    files.step.ok_or_else(|| {
        let cause = match &files.failure {
            Some(failure) => failure,
            None if run.settings().terminal.has_checkpoints() => "it has not got that far",
            None => "start a run with --sandbox or --checkpoint on",
        };
        Error::NoChanges(format!("run {run_id} has no checkpoints: {cause}"))
    })
}

fn check_can_apply(run: &Run, run_id: &str) -> Result<(), Error> {
    check_has_checkpoints(run, run_id)?;
    let files = run.files();
    let cause = match &files.failure {
        Some(failure) => format!("its latest changes are in no checkpoint: {failure}"),
        None if files.session.is_workdir_lent => return Ok(()),
        None if run.settings().terminal.sandbox => {
            "it was lent no workdir; take its changes with `deckhand diff` or --copy-out".to_owned()
        }
        None => format!(
            "it had no sandbox, so its changes are in {} already",
            files.session.workdir
        ),
    };
    Err(Error::NoChanges(format!(
        "run {run_id} cannot be applied: {cause}"
    )))
}

/// The checkpoints that hold the changes of one step, or of the whole run.
fn links_of(run: &Run, run_id: &str, step: Option<u32>) -> Result<Vec<Link>, Error> {
    let last_step = check_has_checkpoints(run, run_id)?;
    let files = run.files();
    let mut links = files.chain.clone();
    match step {
        Some(step) if step > run.steps => {
            let message = format!(
                "run {run_id} has {} steps, so --step can be that at most",
                run.steps
            );
            return Err(Error::invalid(message));
        }
        Some(step) if step > last_step && (files.failure.is_some() || run.stop().is_none()) => {
            return Err(Error::NoChanges(format!(
                "no checkpoint holds step {step} of run {run_id}"
            )));
        }
        Some(step) => links.retain(|link| link.step == step),
        // A lent folder is shown as `apply` would change it. Any other begins as the model found it.
        None if files.session.is_workdir_lent => {}
        None => drop(links.drain(..links.len().min(1))),
    }
    Ok(links)
}

/// Drops the changes that a person would not count, and the folders that a file in them speaks for.
fn keep_listed(changes: &mut Changes) {
    changes.retain(|_, change| change.is_visible());
    let parents: HashSet<PathBuf> = changes
        .iter()
        .filter_map(|(path, _)| Some(path.parent()?.to_owned()))
        .collect();
    changes.retain(|path, change| !is_folder(change) || !parents.contains(path));
}

fn is_folder(change: &Change) -> bool {
    change
        .before
        .iter()
        .chain(&change.after)
        .all(Node::is_folder)
}

/// Whether a path is in the workdir, and is not one of git's own records.
fn is_the_users(path: &Path, change: &Change) -> bool {
    let is_gits = path.iter().any(|name| name == ".git");
    let runs_programs = change
        .after
        .as_ref()
        .is_some_and(|node| is_git_config(path, node));
    path.is_relative() && (!is_gits || runs_programs)
}

fn changed_file(path: &Path, change: &Change) -> ChangedFile {
    let file = change.after.as_ref().and_then(Node::file);
    ChangedFile {
        path: if is_folder(change) {
            quoted(&path.join(""))
        } else {
            quoted(path)
        },
        was_there: change.before.is_some(),
        is_there: change.after.is_some(),
        is_unsettled: file.is_some_and(|file| file.is_unsettled),
    }
}

fn pages(changes: Changes) -> Vec<Page> {
    let mut pages = vec![Page::new()];
    let mut bytes = 0;
    for (path, change) in changes {
        bytes += diff::chunks(&change)
            .map(|id| u64::from(id.size))
            .sum::<u64>();
        match pages.last_mut() {
            Some(page) if page.len() < FILES_PER_PAGE && bytes <= BYTES_PER_PAGE => {
                page.push((path, change))
            }
            _ => {
                pages.push(vec![(path, change)]);
                bytes = 0;
            }
        }
    }
    pages
}
