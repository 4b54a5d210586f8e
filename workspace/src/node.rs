//! What is at one path.

use std::{
    fs::{self, Metadata, OpenOptions},
    io::{self, Read},
    os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{OFlags, Stat};

use crate::chunks::{self, ChunkId, Sink};

const PERMISSION_BITS: u32 = 0o7777;
pub(crate) const NANOSECONDS: i64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File(File),
    Folder,
    Link(PathBuf),
    Pipe,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File {
    pub chunks: Vec<ChunkId>,
    pub modified_ns: i64,
    /// The first of its names, if it has several and this is not it.
    pub first_name: Option<PathBuf>,
    /// It was being written, and was taken as it stood.
    pub is_unsettled: bool,
}

impl File {
    pub fn size(&self) -> u64 {
        self.chunks.iter().map(|chunk| u64::from(chunk.size)).sum()
    }
}

impl Node {
    /// Reads what `metadata` found at `path`, and gives `sink` a file's contents. A socket or a device is `None`.
    pub(crate) fn read(
        path: &Path,
        metadata: &Metadata,
        sink: &mut Sink,
    ) -> io::Result<Option<Self>> {
        let file_type = metadata.file_type();
        let kind = if file_type.is_file() {
            Kind::File(read_file(path, metadata, sink)?)
        } else if file_type.is_dir() {
            Kind::Folder
        } else if file_type.is_symlink() {
            Kind::Link(fs::read_link(path)?)
        } else if file_type.is_fifo() {
            Kind::Pipe
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            kind,
            mode: metadata.mode() & PERMISSION_BITS,
            uid: metadata.uid(),
            gid: metadata.gid(),
        }))
    }

    pub fn file(&self) -> Option<&File> {
        match &self.kind {
            Kind::File(file) => Some(file),
            _ => None,
        }
    }

    pub(crate) fn file_mut(&mut self) -> Option<&mut File> {
        match &mut self.kind {
            Kind::File(file) => Some(file),
            _ => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// Whether the two are of one kind and hold the same, whatever their modes, times and owners.
    pub fn holds_the_same_as(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::File(this), Kind::File(that)) => this.chunks == that.chunks,
            (this, that) => this == that,
        }
    }
}

fn read_file(path: &Path, metadata: &Metadata, sink: &mut Sink) -> io::Result<File> {
    // Something else may have taken the file's place since it was found.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags.bits().cast_signed())
        .open(path)?;
    let chunks = chunks::split((&file).take(metadata.len()), metadata.len(), sink)?;
    let afterwards = file.metadata()?;
    Ok(File {
        chunks,
        modified_ns: modified_ns(metadata),
        first_name: None,
        is_unsettled: Stamp::of(&afterwards) != Stamp::of(metadata),
    })
}

fn modified_ns(metadata: &Metadata) -> i64 {
    let seconds = metadata.mtime().saturating_mul(NANOSECONDS);
    seconds.saturating_add(metadata.mtime_nsec())
}

/// What moves whenever a file does. No program can set `ctime`, so it also catches a change that keeps the size
/// and the modification time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl From<Stat> for Stamp {
    fn from(stat: Stat) -> Self {
        Self {
            inode: stat.st_ino,
            size: stat.st_size.cast_unsigned(),
            changed: (stat.st_ctime, stat.st_ctime_nsec as i64),
        }
    }
}
