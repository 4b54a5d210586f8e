//! A file that does nothing but keep some of the disk, to be lent when the rest is full. Even a deletion needs
//! space, since SQLite logs it first.

use std::{
    fs::File,
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::error::is_out_of_space;

const FULL_BYTES: u64 = 4 << 20;
/// On a small disk the ballast takes one part in this many of what is free.
const FREE_SPACE_DIVISOR: u64 = 4;
/// When not all of it fits, it grows by steps of this size.
const STEP_BYTES: u64 = 16 << 10;

pub struct Ballast {
    folder: PathBuf,
    path: PathBuf,
    /// The most that it has lent. It takes that much back before anything else gets the space.
    lent_bytes: AtomicU64,
}

/// While this lives, the ballast's space is free.
pub struct Loan<'a>(&'a Ballast);

impl Ballast {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            path: folder.join("ballast"),
            lent_bytes: AtomicU64::new(0),
        }
    }

    pub fn free_bytes(&self) -> u64 {
        statvfs(&self.folder).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn bytes(&self) -> u64 {
        self.path.metadata().map_or(0, |file| file.len())
    }

    /// The size that the disk can spare for it now.
    pub fn fair_bytes(&self) -> u64 {
        let held = self.bytes();
        let share = self.free_bytes().saturating_add(held) / FREE_SPACE_DIVISOR;
        share.max(held).min(FULL_BYTES)
    }

    /// Grows it to its fair size. Returns whether a later call could add more.
    pub fn top_up(&self) -> bool {
        if self.bytes() >= FULL_BYTES {
            return false;
        }
        let lent_bytes = self.lent_bytes.load(Ordering::Relaxed);
        let wanted = self.fair_bytes().max(lent_bytes);
        match self.grow_to(wanted) {
            Ok(()) => wanted < FULL_BYTES,
            // Some file systems cannot reserve space. The journal does without.
            Err(error) => is_out_of_space(&error),
        }
    }

    pub fn lend(&self) -> Loan<'_> {
        self.lent_bytes.fetch_max(self.bytes(), Ordering::Relaxed);
        if let Err(error) = self.open().and_then(|file| file.set_len(0)) {
            tracing::debug!("cannot lend the journal's ballast: {error}");
        }
        Loan(self)
    }

    /// On an error it keeps as much as did fit.
    fn grow_to(&self, wanted: u64) -> io::Result<()> {
        let mut held = self.bytes();
        if held >= wanted {
            return Ok(());
        }
        let file = self.open()?;
        if fallocate(&file, FallocateFlags::empty(), 0, wanted).is_ok() {
            return Ok(());
        }
        while held < wanted {
            held = wanted.min(held + STEP_BYTES);
            fallocate(&file, FallocateFlags::empty(), 0, held)?;
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // What does not fit now is made up by a later call.
        self.0.top_up();
    }
}
