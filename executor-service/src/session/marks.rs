//! Marks that tell a folder that an earlier session used from a fresh one at the same path.
//!
//! A mark is an extended attribute, so the folder's contents and modification time stay as they are.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags, XattrFlags, fgetxattr, fsetxattr, setxattr},
    io::Errno,
};
use uuid::Uuid;

const ATTRIBUTE: &str = "user.deckhand.workspace";

/// A longer value was not written by an executor, and counts as none.
const MAX_ID_BYTES: usize = 64;

#[derive(Clone)]
pub struct FolderMark {
    folder: PathBuf,
    /// `None` if the folder is missing, or cannot take the attribute.
    pub id: Option<String>,
    /// The folder is missing, or holds nothing. One that cannot be read is not known to be empty.
    pub is_empty: bool,
}

impl FolderMark {
    /// Reads the folder's mark, and gives it one if it has none. This blocks.
    pub fn read_or_create(folder: &Path) -> Self {
        let is_empty = match fs::read_dir(folder) {
            Ok(mut entries) => entries.next().is_none(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        Self {
            folder: folder.to_owned(),
            id: read_or_create_id(folder).ok(),
            is_empty,
        }
    }

    /// Marks the folder again if it has been made anew, since it then holds the session's work. This blocks.
    pub fn restore(&self) {
        if let Some(id) = &self.id {
            // It fails for a folder that is gone or still has a mark, and neither needs one.
            let _ = setxattr(&self.folder, ATTRIBUTE, id.as_bytes(), XattrFlags::CREATE);
        }
    }
}

/// The folder's mark, if it has one. This blocks.
pub fn read(folder: &Path) -> Option<String> {
    let folder = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    read_id(&folder.ok()?).ok()
}

fn read_or_create_id(folder: &Path) -> Result<String, Errno> {
    let folder = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    match read_id(&folder) {
        Err(Errno::NODATA) => {}
        found => return found,
    }
    let id = Uuid::new_v4().simple().to_string();
    match fsetxattr(&folder, ATTRIBUTE, id.as_bytes(), XattrFlags::CREATE) {
        Ok(()) => Ok(id),
        // Another session has marked it just now.
        Err(Errno::EXIST) => read_id(&folder),
        Err(error) => Err(error),
    }
}

fn read_id(folder: &OwnedFd) -> Result<String, Errno> {
    let mut value = [0; MAX_ID_BYTES];
    let length = fgetxattr(folder, ATTRIBUTE, &mut value[..])?;
    Ok(String::from_utf8_lossy(&value[..length]).into_owned())
}
