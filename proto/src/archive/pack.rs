//! Packing a file or folder that may be changing meanwhile.
//!
//! A problem with the path that was asked for is an error. A problem with something below it is a
//! warning in the [`Report`], and the rest is still packed.

use std::{
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use rustix::fs::{Mode, OFlags};
use tar::Header;
use tokio::sync::mpsc;

use super::{CHUNK_BYTES, content::Content};

/// Past this many, warnings are only counted.
pub(super) const MAX_WARNINGS: usize = 20;

/// How an archive differs from what was on the disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// One line for each file that changed, vanished or was left out, up to a limit; then a count.
    pub warnings: Vec<String>,
    /// Something could not be read, so the archive lacks it.
    pub is_incomplete: bool,
}

/// [`pack_with_report`], for a caller that has no use for the report.
pub fn pack(path: &Path, chunks: &mpsc::Sender<io::Result<Bytes>>) {
    pack_with_report(path, chunks);
}

/// Sends `path` under its own name, or a folder's contents if it ends in `.`; then the error, if any.
/// Links inside a folder stay links. Sockets, pipes and devices are left out.
pub fn pack_with_report(path: &Path, chunks: &mpsc::Sender<io::Result<Bytes>>) -> Report {
    let writer = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(chunks));
    let mut packer = Packer {
        archive: tar::Builder::new(writer),
        pending: Vec::new(),
        unreadable: Warnings::default(),
        others: Warnings::default(),
    };
    // The error goes first: dropping the builder writes an end mark, which would pass for success.
    if let Err(error) = packer.pack(path) {
        let message = format!("cannot read {}: {error}", path.display());
        let _ = chunks.blocking_send(Err(io::Error::new(error.kind(), message)));
    }
    packer.into_report()
}

struct ChunkWriter<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let chunk = &data[..data.len().min(CHUNK_BYTES)];
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(chunk)))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Something on the disk, opened before any of it is written to the archive.
enum Source {
    File(File, Metadata),
    Folder(Vec<OsString>, Metadata),
    Link(PathBuf, Metadata),
    Special,
}

impl Source {
    fn open(path: &Path) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(path)?;
        if metadata.is_symlink() {
            return Ok(Self::Link(fs::read_link(path)?, metadata));
        }
        if metadata.is_dir() {
            let mut names = Vec::new();
            for entry in fs::read_dir(path)? {
                names.push(entry?.file_name());
            }
            names.sort();
            return Ok(Self::Folder(names, metadata));
        }
        if !metadata.is_file() {
            return Ok(Self::Special);
        }
        // A pipe or a link may have taken the file's place by now.
        let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Self::Special);
        }
        Ok(Self::File(file, metadata))
    }
}

/// A path on the disk, and its name in the archive.
struct Item {
    path: PathBuf,
    name: PathBuf,
}

#[derive(Default)]
struct Warnings {
    lines: Vec<String>,
    count: usize,
}

impl Warnings {
    fn add(&mut self, name: &Path, what: &str) {
        self.count += 1;
        if self.lines.len() < MAX_WARNINGS {
            self.lines.push(format!("{} {what}", name.display()));
        }
    }
}

struct Packer<W: Write> {
    archive: tar::Builder<W>,
    /// What is still to be packed, the next one last.
    pending: Vec<Item>,
    /// Kept apart, so that a flood of harmless warnings cannot push these out of the report.
    unreadable: Warnings,
    others: Warnings,
}

impl<W: Write> Packer<W> {
    fn pack(&mut self, path: &Path) -> io::Result<()> {
        let is_contents = path.as_os_str().as_encoded_bytes().ends_with(b"/.");
        let name = path.file_name().filter(|_| !is_contents);
        let root = Item {
            path: fs::canonicalize(path)?,
            name: name.unwrap_or_default().into(),
        };
        self.append(&root, Source::open(&root.path)?)?;

        while let Some(item) = self.pending.pop() {
            match Source::open(&item.path) {
                Ok(source) => self.append(&item, source)?,
                Err(error) if has_vanished(&error) => {
                    self.others.add(&item.name, "vanished before it was copied");
                }
                Err(error) => {
                    let what = format!("could not be read, and was left out: {error}");
                    self.unreadable.add(&item.name, &what);
                }
            }
        }
        self.archive.finish()?;
        self.archive.get_mut().flush()
    }

    /// An error here is the archive's own: its receiver has gone.
    fn append(&mut self, item: &Item, source: Source) -> io::Result<()> {
        match source {
            Source::File(file, metadata) => self.append_file(&item.name, &file, &metadata),
            Source::Folder(children, metadata) => self.append_folder(item, &children, &metadata),
            Source::Link(target, metadata) => {
                self.archive
                    .append_link(&mut header(&metadata), &item.name, target)
            }
            Source::Special => {
                let what = "is a socket, pipe or device, and was left out";
                self.others.add(&item.name, what);
                Ok(())
            }
        }
    }

    fn append_folder(
        &mut self,
        folder: &Item,
        children: &[OsString],
        metadata: &Metadata,
    ) -> io::Result<()> {
        for child in children.iter().rev() {
            self.pending.push(Item {
                path: folder.path.join(child),
                name: folder.name.join(child),
            });
        }
        if folder.name.as_os_str().is_empty() {
            return Ok(());
        }
        self.archive
            .append_data(&mut header(metadata), &folder.name, io::empty())
    }

    fn append_file(&mut self, name: &Path, file: &File, before: &Metadata) -> io::Result<()> {
        let mut header = header(before);
        let mut content = Content::new(file, before, &mut header);
        self.archive.append_data(&mut header, name, &mut content)?;

        let is_modified = file.metadata().is_ok_and(|after| {
            after.len() != before.len() || after.modified().ok() != before.modified().ok()
        });
        if let Some(error) = &content.read_error {
            let what = format!("could not be read to its end, and is padded with zeros: {error}");
            self.unreadable.add(name, &what);
        } else if content.is_padded {
            let what = "shrank while it was copied, and is padded with zeros";
            self.others.add(name, what);
        } else if is_modified {
            let size = before.len();
            let what = format!("changed while it was copied; the copy has its first {size} bytes");
            self.others.add(name, &what);
        }
        Ok(())
    }

    fn into_report(self) -> Report {
        let mut warnings = self.unreadable.lines;
        warnings.extend(self.others.lines);
        warnings.truncate(MAX_WARNINGS);
        let unlisted = self.unreadable.count + self.others.count - warnings.len();
        if unlisted > 0 {
            warnings.push(format!(
                "{unlisted} more files changed, vanished or were left out"
            ));
        }
        Report {
            warnings,
            is_incomplete: self.unreadable.count > 0,
        }
    }
}

fn header(metadata: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    header
}

fn has_vanished(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}
