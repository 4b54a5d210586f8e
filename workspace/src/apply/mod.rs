//! Writing a run's changes to a folder that a person uses: all of them, or none.
//!
//! 1. [`Apply::begin`] locks the folder, compares it with the changes (`plan`), and makes the new files in a
//!    staging folder inside it.
//! 2. [`Apply::fill`] takes their contents.
//! 3. [`Apply::finish`] syncs them, compares again, and renames them into place (`commit`). A failure undoes the
//!    renames.
//!
//! Each path is at every moment either as it was or as it should be. So after a crash in step 3, applying the same
//! changes again does the rest.

mod commit;
mod plan;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::{Path, PathBuf},
};

pub use self::plan::{Refusal, is_git_config};
use self::plan::{Step, plan};
use crate::{
    Changes, Chunk, Node,
    assembly::{Assembly, set_mode},
    paths::{at, remove_tree},
};

const STAGING_FOLDER: &str = ".deckhand-apply";

/// Without setuid, setgid and the sticky bit.
const APPLIED_MODE_BITS: u32 = 0o777;

pub struct Apply<'a> {
    workdir: &'a Path,
    changes: &'a Changes,
    steps: Vec<Step<'a>>,
    assembly: Assembly,
    staging: Staging,
}

/// Holds the new files, and then the old ones. It is removed when dropped.
struct Staging {
    folder: PathBuf,
    /// The workdir, locked against another apply.
    workdir: File,
}

impl<'a> Apply<'a> {
    pub fn begin(
        workdir: &'a Path,
        changes: &'a Changes,
        allows_git_config: bool,
    ) -> io::Result<Result<Self, Refusal>> {
        changes.check_confined()?;
        let staging = Staging::lock(workdir).map_err(at(workdir))?;
        let steps = match plan(workdir, changes, allows_git_config)? {
            Ok(steps) => steps,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut assembly = Assembly::default();
        if !steps.is_empty() {
            let made = DirBuilder::new().mode(0o700).create(&staging.folder);
            made.map_err(at(workdir))?;
        }
        for (index, step) in steps.iter().enumerate() {
            if let Step::Put { node, .. } = step {
                assembly.create(&staging.slot(index), node)?;
            }
        }
        Ok(Ok(Self {
            workdir,
            changes,
            steps,
            assembly,
            staging,
        }))
    }

    pub fn fill(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.assembly.fill(chunk)
    }

    /// Returns how many paths have changed.
    pub fn finish(self) -> io::Result<Result<usize, Refusal>> {
        self.assembly.check_whole()?;
        for (index, step) in self.steps.iter().enumerate() {
            if let Step::Put { path, node, .. } = step {
                self.prepare(&self.staging.slot(index), path, node)?;
            }
        }
        rustix::fs::syncfs(&self.staging.workdir)?;
        // The contents may have taken long to come.
        match plan(self.workdir, self.changes, true)? {
            Err(refusal) => return Ok(Err(refusal)),
            Ok(steps) if steps != self.steps => {
                return Err(io::Error::other("the folder is changing; try again"));
            }
            Ok(_) => {}
        }
        commit::commit(&self.staging, &self.steps)?;
        rustix::fs::syncfs(&self.staging.workdir)?;
        Ok(Ok(self.steps.len()))
    }

    /// A new file belongs to the owner of what it replaces, or of the nearest folder above it.
    fn prepare(&self, staged: &Path, path: &Path, node: &Node) -> io::Result<()> {
        let mut nearest = path.ancestors().map(|above| self.workdir.join(above));
        if let Some(found) = nearest.find_map(|path| fs::symlink_metadata(path).ok()) {
            // Only root can give a file away.
            let _ = lchown(staged, Some(found.uid()), Some(found.gid()));
        }
        if node.is_folder() {
            // It gets its mode once it is full.
            return Ok(());
        }
        set_mode(staged, node, node.mode & APPLIED_MODE_BITS)
    }
}

impl Staging {
    fn lock(workdir: &Path) -> io::Result<Self> {
        let handle = File::open(workdir)?;
        handle.lock()?;
        let folder = workdir.join(STAGING_FOLDER);
        // A crash may have left one.
        remove_tree(&folder)?;
        Ok(Self {
            folder,
            workdir: handle,
        })
    }

    fn slot(&self, step: usize) -> PathBuf {
        self.folder.join(step.to_string())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = remove_tree(&self.folder);
    }
}
