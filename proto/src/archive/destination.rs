//! The folder that an archive is unpacked into. No name leads out of it.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use tempfile::TempDir;

const TEMPORARY_PREFIX: &str = ".deckhand-partial-";
const OWNER_RIGHTS: u32 = 0o700;

/// What a folder is given once everything is in it.
pub(super) struct Attributes {
    pub mode: u32,
    pub modified: Option<SystemTime>,
}

/// Dropping it removes the temporary files, and gives the folders their modes.
pub(super) struct Destination {
    /// With no links in it, like every path below.
    root: PathBuf,
    /// The root and those of its parents that had to be made, deepest first.
    created: Vec<PathBuf>,
    /// By the folder that each is in. A rename cannot cross a mount, so one would not do for all.
    temporary_folders: HashMap<PathBuf, TempDir>,
    temporary_files: u64,
    folder_attributes: BTreeMap<PathBuf, Attributes>,
}

impl Destination {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let folder = std::path::absolute(Path::new(".").join(folder))?;
        let missing = folder.ancestors().take_while(|path| !path.exists());
        let created = missing.map(Path::to_owned).collect();
        fs::create_dir_all(&folder)?;
        Ok(Self {
            root: fs::canonicalize(&folder)?,
            created,
            temporary_folders: HashMap::new(),
            temporary_files: 0,
            folder_attributes: BTreeMap::new(),
        })
    }

    /// Keeps the root even if it was made for this archive and stays empty.
    pub fn keep(&mut self) {
        self.created.clear();
    }

    /// Lets its owner write, until this is dropped, to a folder that an earlier copy left read-only.
    pub fn make_writable(&mut self, name: &Path) {
        let Ok(folder) = self.find_folder(name) else {
            return;
        };
        let Ok(metadata) = fs::metadata(&folder) else {
            return;
        };
        let mode = metadata.mode();
        if mode & OWNER_RIGHTS == OWNER_RIGHTS {
            return;
        }
        // If the folder is someone else's, each file that cannot be written to it is reported.
        if fs::set_permissions(&folder, Permissions::from_mode(mode | OWNER_RIGHTS)).is_ok() {
            let modified = None;
            self.folder_attributes
                .insert(folder, Attributes { mode, modified });
        }
    }

    /// An unused path from which a file can be renamed to `name`.
    pub fn temporary_path(&mut self, name: &Path) -> io::Result<PathBuf> {
        let mut nearest = self.root.clone();
        for part in name.parent().into_iter().flatten() {
            match self.enter(&nearest, part) {
                Ok(folder) => nearest = folder,
                Err(_) => break,
            }
        }
        let folder = match self.temporary_folders.entry(nearest) {
            hash_map::Entry::Occupied(slot) => slot.into_mut(),
            hash_map::Entry::Vacant(slot) => {
                let folder = tempfile::Builder::new()
                    .prefix(TEMPORARY_PREFIX)
                    .tempdir_in(slot.key())?;
                slot.insert(folder)
            }
        };
        self.temporary_files += 1;
        Ok(folder.path().join(self.temporary_files.to_string()))
    }

    pub fn place_folder(&mut self, name: &Path, attributes: Attributes) -> io::Result<()> {
        let folder = self.make_folder(name)?;
        // A folder that a link leads to is not the one that the archive describes.
        if !self.root.join(name).is_symlink() {
            self.folder_attributes.insert(folder, attributes);
        }
        Ok(())
    }

    /// Replaces a file or a link, but never a folder.
    pub fn place_file(&self, name: &Path, temporary: &Path) -> io::Result<()> {
        let parent = self.make_folder(name.parent().unwrap_or(Path::new("")))?;
        let path = parent.join(name.file_name().unwrap_or_default());
        fs::rename(temporary, path).map_err(|error| match error.kind() {
            kind @ (io::ErrorKind::IsADirectory | io::ErrorKind::DirectoryNotEmpty) => {
                io::Error::new(kind, "a folder is in the way of this file")
            }
            _ => error,
        })
    }

    fn find_folder(&self, name: &Path) -> io::Result<PathBuf> {
        let mut folder = self.root.clone();
        for part in name {
            folder = self.enter(&folder, part)?;
        }
        Ok(folder)
    }

    fn make_folder(&self, name: &Path) -> io::Result<PathBuf> {
        let mut folder = self.root.clone();
        for part in name {
            if let Err(error) = fs::create_dir(folder.join(part))
                && error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            folder = self.enter(&folder, part)?;
        }
        Ok(folder)
    }

    /// The folder `part` in `parent`. A link is followed if it leads to a folder inside the root.
    fn enter(&self, parent: &Path, part: &OsStr) -> io::Result<PathBuf> {
        let path = parent.join(part);
        let metadata = fs::symlink_metadata(&path)?;
        if metadata.is_dir() {
            return Ok(path);
        }
        let obstacle = if metadata.is_symlink() {
            match fs::canonicalize(&path) {
                Ok(target) if !target.starts_with(&self.root) => "a link that leads outside",
                Ok(target) if target.is_dir() => return Ok(target),
                _ => "a link to no folder",
            }
        } else {
            "a file"
        };
        let message = format!("{} is {obstacle}, where a folder is needed", part.display());
        Err(io::Error::new(io::ErrorKind::NotADirectory, message))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        self.temporary_folders.clear();
        // Children first, since a parent's mode may close the way to them. A folder that is someone
        // else's keeps its own mode and time.
        for (folder, attributes) in self.folder_attributes.iter().rev() {
            if let Some(modified) = attributes.modified {
                let _ = File::open(folder).and_then(|folder| folder.set_modified(modified));
            }
            let _ = fs::set_permissions(folder, Permissions::from_mode(attributes.mode));
        }
        for folder in &self.created {
            let _ = fs::remove_dir(folder);
        }
    }
}
