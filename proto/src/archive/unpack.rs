//! Unpacking that never replaces a good file with part of one.
//!
//! 1. [`stage`] reads the whole archive, and writes each file to a temporary folder near its place.
//!    If the stream fails or ends early, those are removed and nothing has changed.
//! 2. [`Staged::commit`] makes the folders and renames the files into place, in the archive's order.
//!    An entry that cannot take its place is named in the error, and the others still take theirs.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use tar::EntryType;

use super::destination::{Attributes, Destination};

/// Past this many, the entries that failed are only counted.
const MAX_NAMED_FAILURES: usize = 5;

/// Unpacks into `folder`, and nowhere else: `..` and links that lead out are not followed, and an
/// absolute name is taken as relative. Pipes and devices are left out.
pub fn unpack(archive: impl Read, folder: &Path) -> io::Result<()> {
    stage(archive, folder)?.commit()
}

/// The first half of [`unpack`]: reads `archive` to its end, and replaces nothing yet.
pub fn stage(archive: impl Read, folder: &Path) -> io::Result<Staged> {
    let destination = Destination::open(folder).map_err(|error| cannot_unpack(folder, &error))?;
    let mut staged = Staged {
        folder: folder.to_owned(),
        destination,
        entries: Vec::new(),
        files: HashMap::new(),
        failures: Vec::new(),
    };
    staged
        .read(archive)
        .map_err(|error| cannot_unpack(folder, &error))?;
    Ok(staged)
}

/// An archive that has arrived whole. Dropping it leaves the folder as it was.
pub struct Staged {
    folder: PathBuf,
    destination: Destination,
    entries: Vec<(PathBuf, Entry)>,
    /// The temporary path of each file by its name, for the hard links to it.
    files: HashMap<PathBuf, PathBuf>,
    failures: Vec<(PathBuf, io::Error)>,
}

enum Entry {
    Folder(Attributes),
    /// A file or link, at its temporary path.
    File(PathBuf),
}

impl Staged {
    /// Puts everything in its place.
    pub fn commit(mut self) -> io::Result<()> {
        self.destination.keep();
        for (name, entry) in self.entries {
            let placed = match entry {
                Entry::Folder(attributes) => self.destination.place_folder(&name, attributes),
                Entry::File(temporary) => self.destination.place_file(&name, &temporary),
            };
            if let Err(error) = placed {
                self.failures.push((name, error));
            }
        }
        match summarize(&self.failures) {
            Some(error) => Err(cannot_unpack(&self.folder, &error)),
            None => Ok(()),
        }
    }

    fn read(&mut self, stream: impl Read) -> io::Result<()> {
        let mut archive = tar::Archive::new(NoEarlyEnd(stream));
        for entry in archive.entries()? {
            self.stage_entry(&mut entry?)?;
        }
        // Padding follows the end mark, and so may the sender's error.
        let NoEarlyEnd(mut rest) = archive.into_inner();
        io::copy(&mut rest, &mut io::sink())?;
        Ok(())
    }

    /// An error here, such as a broken stream or a full disk, gives up the whole archive.
    fn stage_entry(&mut self, entry: &mut tar::Entry<impl Read>) -> io::Result<()> {
        let path = entry.path()?.into_owned();
        let Some(name) = relative_name(&path) else {
            let error = io::Error::other("its name leads out of the folder");
            self.failures.push((path, error));
            return Ok(());
        };
        let kind = entry.header().entry_type();
        if name.as_os_str().is_empty() || is_left_out(kind) {
            return Ok(());
        }
        // The oldest format marks a folder only by its final slash.
        if kind.is_dir() || entry.path_bytes().ends_with(b"/") {
            self.destination.make_writable(&name);
            let folder = Entry::Folder(attributes(entry.header()));
            self.entries.push((name, folder));
            return Ok(());
        }

        let temporary = match self.destination.temporary_path(&name) {
            Ok(temporary) => temporary,
            Err(error) => {
                self.failures.push((name, error));
                return Ok(());
            }
        };
        if kind.is_hard_link() {
            let target = entry.link_name()?.unwrap_or_default();
            if let Err(error) = self.stage_hard_link(&target, &temporary) {
                self.failures.push((name, error));
                return Ok(());
            }
        } else if let Err(error) = entry.unpack(&temporary) {
            let message = format!("{}: {}", name.display(), root_cause(&error));
            return Err(io::Error::new(error.kind(), message));
        }
        self.files.insert(name.clone(), temporary.clone());
        self.entries.push((name, Entry::File(temporary)));
        Ok(())
    }

    fn stage_hard_link(&self, target: &Path, temporary: &Path) -> io::Result<()> {
        let original = relative_name(target)
            .and_then(|name| self.files.get(&name))
            .ok_or_else(|| io::Error::other("it is a hard link to a file that was not unpacked"))?;
        match fs::hard_link(original, temporary) {
            // The two may be on different mounts, or on one that has no hard links.
            Err(_) if !original.is_symlink() => fs::copy(original, temporary).map(drop),
            linked => linked,
        }
    }
}

/// The `tar` crate stops reading at the end mark, but also takes the stream's end for one.
struct NoEarlyEnd<R>(R);

impl<R: Read> Read for NoEarlyEnd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            let message = "the archive ends early";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
        }
        Ok(length)
    }
}

/// The name without a leading `/` or any `.`; `None` if it has a `..`.
fn relative_name(path: &Path) -> Option<PathBuf> {
    let mut name = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => name.push(part),
            Component::ParentDir => return None,
            Component::Prefix(_) | Component::RootDir | Component::CurDir => {}
        }
    }
    Some(name)
}

fn is_left_out(kind: EntryType) -> bool {
    let is_special = kind.is_fifo() || kind.is_block_special() || kind.is_character_special();
    let is_extension = kind.is_pax_global_extensions()
        || kind.is_pax_local_extensions()
        || kind.is_gnu_longname()
        || kind.is_gnu_longlink();
    is_special || is_extension
}

fn attributes(header: &tar::Header) -> Attributes {
    let since_epoch = header.mtime().ok().map(Duration::from_secs);
    Attributes {
        mode: header.mode().map_or(0o755, |mode| mode & 0o777),
        modified: since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time)),
    }
}

fn summarize(failures: &[(PathBuf, io::Error)]) -> Option<io::Error> {
    let (_, first) = failures.first()?;
    let mut parts = Vec::new();
    for (name, error) in failures.iter().take(MAX_NAMED_FAILURES) {
        parts.push(format!("{}: {error}", name.display()));
    }
    if failures.len() > MAX_NAMED_FAILURES {
        parts.push(format!("and {} more", failures.len() - MAX_NAMED_FAILURES));
    }
    Some(io::Error::new(first.kind(), parts.join("; ")))
}

/// The `tar` crate's own message names the temporary path, and hides the cause.
fn root_cause(error: &io::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

fn cannot_unpack(folder: &Path, error: &io::Error) -> io::Error {
    let message = format!("cannot unpack into {}: {error}", folder.display());
    io::Error::new(error.kind(), message)
}
