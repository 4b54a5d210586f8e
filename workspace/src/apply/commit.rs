//! Renaming staged files into place, and back again if one cannot be.
//!
//! Every path is reached from the workdir's handle, a folder at a time and through no link. So nothing is written
//! outside the workdir, whatever happens in it meanwhile.

use std::{ffi::OsStr, io, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::{CWD, Mode, OFlags, RenameFlags, fchmod, openat, renameat, renameat_with},
    io::Errno,
};

use super::{APPLIED_MODE_BITS, Staging, plan::Step};
use crate::paths::at;

pub fn commit(staging: &Staging, steps: &[Step]) -> io::Result<()> {
    let mut taken = Vec::new();
    let committed = take_all(staging, steps, &mut taken);
    if committed.is_err() {
        for &index in taken.iter().rev() {
            let step = &steps[index];
            undo(staging, index, step).map_err(at(step.path()))?;
        }
    }
    committed
}

fn take_all(staging: &Staging, steps: &[Step], taken: &mut Vec<usize>) -> io::Result<()> {
    let mut replaced: Option<&Path> = None;
    for (index, step) in steps.iter().enumerate() {
        let path = step.path();
        match step {
            // It has gone with its folder.
            Step::Remove { .. } if replaced.is_some_and(|folder| path.starts_with(folder)) => {
                continue;
            }
            Step::SetMode { .. } => continue,
            _ => take(staging, index, step).map_err(at(path))?,
        }
        taken.push(index);
        replaced = Some(path);
    }
    // A folder may close itself to its owner, so it comes after what is in it.
    for (index, step) in steps.iter().enumerate().rev() {
        let mode = match step {
            Step::SetMode { to, .. } => *to,
            Step::Put { node, .. } if node.is_folder() => node.mode & APPLIED_MODE_BITS,
            _ => continue,
        };
        set_folder_mode(staging, step.path(), mode).map_err(at(step.path()))?;
        if let Step::SetMode { .. } = step {
            taken.push(index);
        }
    }
    Ok(())
}

fn take(staging: &Staging, index: usize, step: &Step) -> io::Result<()> {
    let (folder, name) = open_parent(staging, step.path())?;
    let slot = staging.slot(index);
    match step {
        Step::Put { replaces: true, .. } => exchange(&slot, &folder, name),
        Step::Put { .. } => Ok(renameat(CWD, &slot, &folder, name)?),
        _ => Ok(renameat(&folder, name, CWD, &slot)?),
    }
}

fn undo(staging: &Staging, index: usize, step: &Step) -> io::Result<()> {
    let (folder, name) = open_parent(staging, step.path())?;
    let slot = staging.slot(index);
    match step {
        Step::Put { replaces: true, .. } => exchange(&slot, &folder, name),
        Step::Put { .. } => Ok(renameat(&folder, name, CWD, &slot)?),
        Step::Remove { .. } => Ok(renameat(CWD, &slot, &folder, name)?),
        Step::SetMode { path, from, .. } => set_folder_mode(staging, path, *from),
    }
}

fn exchange(slot: &Path, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match renameat_with(CWD, slot, folder, name, RenameFlags::EXCHANGE) {
        // NFS cannot, and so has a moment with nothing at the path.
        Err(Errno::INVAL) => {}
        exchanged => return Ok(exchanged?),
    }
    let aside = slot.with_extension("old");
    renameat(folder, name, CWD, &aside)?;
    if let Err(error) = renameat(CWD, slot, folder, name) {
        renameat(CWD, &aside, folder, name)?;
        return Err(error.into());
    }
    Ok(renameat(CWD, &aside, CWD, slot)?)
}

fn set_folder_mode(staging: &Staging, path: &Path, mode: u32) -> io::Result<()> {
    let folder = open_folder(staging, path)?;
    Ok(fchmod(folder, Mode::from_raw_mode(mode))?)
}

fn open_parent<'a>(staging: &Staging, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    Ok((open_folder(staging, parent)?, name))
}

fn open_folder(staging: &Staging, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = OwnedFd::from(staging.workdir.try_clone()?);
    for name in path {
        folder = openat(&folder, name, flags, Mode::empty())?;
    }
    Ok(folder)
}

impl Step<'_> {
    fn path(&self) -> &Path {
        match self {
            Self::Remove { path } | Self::Put { path, .. } | Self::SetMode { path, .. } => path,
        }
    }
}
