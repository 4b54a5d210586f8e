//! A session's checkpoints, and its restore from those of another.
//!
//! The latest checkpoint stays pending until the caller names it as the one to go on from. So if it was lost on
//! its way, the next holds all that it did.

use std::{collections::HashSet, fs, io, path::PathBuf, sync::Arc};

use deckhand_workspace::{
    Changes, Chunk, Root, ScanError, Scanner, Shell, Update, name_in,
    restore::{self, Restore},
};
use parking_lot::Mutex;

use super::{
    Spec, Survey,
    exported::{self, Variables},
    home::Home,
};
use crate::sandbox::hidden;

/// Every method blocks.
pub struct Checkpoints {
    home: Arc<Home>,
    /// Its real path, as the kernel gives it for a process's files.
    workdir: PathBuf,
    is_sandboxed: bool,
    /// What the shell had exported at its first prompt.
    inherited: Variables,
    state: Mutex<State>,
}

struct State {
    scanner: Scanner,
    /// The number of the checkpoint that the scanner knows.
    stored: u64,
    /// The number of the latest, stored or not.
    latest: u64,
    pending: Option<Update>,
    /// The latest that could be read.
    exported: Variables,
}

pub struct Checkpoint {
    pub number: u64,
    pub changes: Changes,
    pub shell: Shell,
    pub warnings: Vec<String>,
}

/// What an earlier session had.
pub struct Restoration<C> {
    pub changes: Changes,
    pub chunks: C,
    pub shell: Shell,
    /// The files are in place already.
    pub keeps_files: bool,
}

impl Checkpoints {
    /// The shell is at its first prompt.
    pub fn new(home: Arc<Home>, spec: &Spec) -> io::Result<Self> {
        let workdir = home.workdir.canonicalize()?;
        let (roots, excluded) = match &spec.inside {
            Some(inside) => (inside.roots.clone(), inside.interior.excluded.clone()),
            None => {
                let root = Root {
                    path: workdir.clone(),
                    folder: workdir.clone(),
                    base: None,
                };
                let named = spec.hide.iter().map(|path| workdir.join(path));
                (vec![root], hidden::paths(named, false))
            }
        };
        let inherited = home.as_user(|| exported::read(&home.path("exported")));
        let inherited = inherited.unwrap_or_default();
        let state = State {
            scanner: Scanner::new(roots, workdir.clone(), excluded.into_iter().collect()),
            stored: 0,
            latest: 0,
            pending: None,
            exported: inherited.clone(),
        };
        Ok(Self {
            home,
            workdir,
            is_sandboxed: spec.inside.is_some(),
            inherited,
            state: Mutex::new(state),
        })
    }

    /// `sink` gets the contents that the checkpoints up to `since` have not brought.
    pub fn take(
        &self,
        since: u64,
        max_bytes: u64,
        survey: &Survey,
        sink: &mut (dyn FnMut(Chunk) -> io::Result<()> + Send),
    ) -> Result<Checkpoint, ScanError> {
        let mut state = self.state.lock();
        state.go_on_from(since)?;
        let written = survey.jobs.iter().flat_map(|job| job.files_being_written());
        let written: HashSet<_> = written.collect();
        let scanner = &state.scanner;
        let scan = self.with_rights(|| Ok(scanner.scan(max_bytes, &written, sink)))??;
        if let Ok(exported) = self
            .home
            .as_user(|| exported::read(&self.home.path("exported")))
        {
            state.exported = exported;
        }
        state.latest += 1;
        state.pending = Some(scan.update);
        Ok(Checkpoint {
            number: state.latest,
            changes: scan.changes,
            shell: self.shell(&state.exported, survey),
            warnings: scan.warnings,
        })
    }

    fn shell(&self, now: &Variables, survey: &Survey) -> Shell {
        // A prompt that has been exported holds this session's marks.
        let secret = self.home.mark_secret.as_bytes();
        let mut exported = now.clone();
        exported.retain(|name, value| {
            self.inherited.get(name) != Some(value) && memchr::memmem::find(value, secret).is_none()
        });
        let unset = self
            .inherited
            .keys()
            .filter(|name| !now.contains_key(*name));
        Shell {
            folder: if survey.folder == self.workdir {
                PathBuf::new()
            } else {
                name_in(&self.workdir, &survey.folder)
            },
            exported,
            unset: unset.cloned().collect(),
            processes: survey.job_names(),
        }
    }

    /// Writes the files, and leaves the shell's state for the next shell to start with.
    pub fn restore(
        &self,
        restoration: Restoration<impl Iterator<Item = io::Result<Chunk>> + Send>,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.latest > 0 {
            return Err(refusal(
                "a session that has checkpoints of its own cannot be restored",
            ));
        }
        let Restoration {
            changes,
            chunks,
            shell,
            keeps_files,
        } = restoration;
        if !keeps_files {
            self.with_rights(|| self.write(&changes, chunks))?;
        }
        state.scanner.assume(changes);
        let script = exported::script(&self.workdir, &shell);
        self.home
            .as_user(|| fs::write(self.home.path("restored"), script))
    }

    fn write(
        &self,
        changes: &Changes,
        chunks: impl Iterator<Item = io::Result<Chunk>>,
    ) -> io::Result<()> {
        if !self.is_sandboxed {
            if !self.home.owns_workdir() {
                return Err(refusal(
                    "the workdir is not this session's alone, so nothing is restored into it",
                ));
            }
            changes.check_confined()?;
            restore::empty(&self.workdir)?;
        }
        let mut restore = Restore::begin(&self.workdir, changes)?;
        for chunk in chunks {
            restore.fill(&chunk?)?;
        }
        restore.finish()
    }

    /// A sandbox's checkpoints hold the files of all its users.
    fn with_rights<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self.is_sandboxed {
            work()
        } else {
            self.home.as_user(work)
        }
    }
}

impl State {
    fn go_on_from(&mut self, since: u64) -> io::Result<()> {
        match self.pending.take() {
            Some(update) if since == self.latest => {
                self.scanner.commit(update);
                self.stored = since;
            }
            pending if since != self.stored => {
                self.pending = pending;
                return Err(refusal(
                    "`since` is neither the latest checkpoint nor the one that it followed",
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

fn refusal(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
