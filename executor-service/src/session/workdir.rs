//! Choosing a session's workdir, so that a restore never writes over a folder that someone else is using.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use super::marks;

/// How many sessions are in each folder, by its device and inode.
static OCCUPIED: Mutex<BTreeMap<(u64, u64), usize>> = Mutex::new(BTreeMap::new());

/// Whether a restore may write to the workdir.
#[derive(Clone, PartialEq)]
pub enum WorkdirUse {
    AsItIs,
    /// Only to one that is empty and unused. One with this mark is used as it is.
    Fresh {
        own_mark: String,
    },
    Disposable,
}

/// The session counts as in the folder until this is dropped.
pub struct Workdir {
    pub path: PathBuf,
    /// All that it holds is the session's own.
    pub may_be_emptied: bool,
    identity: (u64, u64),
}

impl Workdir {
    /// This blocks. Call it with the rights of the session's user.
    pub fn choose(name: &str, usage: &WorkdirUse) -> io::Result<Self> {
        let absolute = std::path::absolute(Path::new(".").join(name))?;
        // By components, so that no final slash gets into PWD.
        let path: PathBuf = absolute.components().collect();
        if *usage != WorkdirUse::AsItIs {
            // If it cannot be made, another is chosen or the error follows.
            let _ = fs::create_dir_all(&path);
        }
        let WorkdirUse::Fresh { own_mark } = usage else {
            let (mut workdir, _) = Self::enter(path)?;
            workdir.may_be_emptied = *usage == WorkdirUse::Disposable;
            return Ok(workdir);
        };
        if let Ok((mut workdir, is_alone)) = Self::enter(path) {
            let is_empty =
                fs::read_dir(&workdir.path).is_ok_and(|mut entries| entries.next().is_none());
            workdir.may_be_emptied = is_alone && is_empty;
            let is_own =
                !is_empty && marks::read(&workdir.path).is_some_and(|mark| mark == *own_mark);
            if workdir.may_be_emptied || is_own {
                return Ok(workdir);
            }
        }
        let new = tempfile::Builder::new()
            .prefix("deckhand-workdir-")
            .tempdir()?;
        let (mut workdir, _) = Self::enter(new.keep())?;
        workdir.may_be_emptied = true;
        Ok(workdir)
    }

    /// Also says whether no other session is in it.
    fn enter(path: PathBuf) -> io::Result<(Self, bool)> {
        let Some(folder) = fs::metadata(&path).ok().filter(fs::Metadata::is_dir) else {
            let message = format!(
                "the workdir {} is not a folder; make it first",
                path.display()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        };
        let identity = (folder.dev(), folder.ino());
        let mut occupied = OCCUPIED.lock();
        let sessions = occupied.entry(identity).or_default();
        *sessions += 1;
        let workdir = Self {
            path,
            may_be_emptied: false,
            identity,
        };
        Ok((workdir, *sessions == 1))
    }

    pub fn has_no_other_session(&self) -> bool {
        OCCUPIED.lock().get(&self.identity) == Some(&1)
    }
}

impl Drop for Workdir {
    fn drop(&mut self) {
        let mut occupied = OCCUPIED.lock();
        if let Some(sessions) = occupied.remove(&self.identity)
            && sessions > 1
        {
            occupied.insert(self.identity, sessions - 1);
        }
    }
}
