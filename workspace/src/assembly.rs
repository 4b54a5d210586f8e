//! Making nodes on disk, and filling the files among them with chunks that come in any order.

use std::{
    collections::HashMap,
    fs::{self, OpenOptions, Permissions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, UTIME_OMIT, utimensat};

use crate::{Chunk, ChunkId, Kind, Node, node::NANOSECONDS};

#[derive(Default)]
pub struct Assembly {
    /// The file and the offset of each place that still lacks its chunk.
    gaps: HashMap<ChunkId, Vec<(Arc<PathBuf>, u64)>>,
}

impl Assembly {
    /// Makes `node` at `path`, where there is nothing. A file is empty until its chunks come.
    pub fn create(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        let file = match &node.kind {
            Kind::File(file) => file,
            Kind::Folder => return fs::create_dir(path),
            Kind::Link(target) => return symlink(target, path),
            Kind::Pipe => {
                let mode = Mode::RUSR | Mode::WUSR;
                return Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, mode, 0)?);
            }
        };
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let path = Arc::new(path.to_owned());
        let mut offset = 0;
        for id in &file.chunks {
            let gaps = self.gaps.entry(*id).or_default();
            gaps.push((path.clone(), offset));
            offset += u64::from(id.size);
        }
        Ok(())
    }

    pub fn fill(&mut self, chunk: &Chunk) -> io::Result<()> {
        for (path, offset) in self.gaps.remove(&chunk.id()).unwrap_or_default() {
            let file = OpenOptions::new().write(true).open(&*path)?;
            file.write_all_at(chunk.data(), offset)?;
        }
        Ok(())
    }

    pub fn check_whole(&self) -> io::Result<()> {
        if self.gaps.is_empty() {
            return Ok(());
        }
        let message = "not all the files' contents arrived";
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))
    }
}

/// A link has no mode of its own.
pub fn set_mode(path: &Path, node: &Node, mode: u32) -> io::Result<()> {
    match node.kind {
        Kind::Link(_) => Ok(()),
        _ => fs::set_permissions(path, Permissions::from_mode(mode)),
    }
}

pub fn set_modified(path: &Path, nanoseconds: i64) -> io::Result<()> {
    let times = Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: nanoseconds.div_euclid(NANOSECONDS),
            tv_nsec: nanoseconds.rem_euclid(NANOSECONDS),
        },
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
