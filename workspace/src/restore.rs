//! Putting the changes of a checkpoint into a tree that nobody else is using: a new sandbox or an empty folder.
//!
//! 1. [`Restore::begin`] removes what is gone, and makes what is new.
//! 2. [`Restore::fill`] takes the contents.
//! 3. [`Restore::finish`] makes the hard links, and sets owners, modes and times.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
};

use crate::{
    Changes, Chunk, Node,
    assembly::{Assembly, set_mode, set_modified},
    paths::{at, remove_tree},
};

pub struct Restore<'a> {
    workdir: &'a Path,
    /// By absolute path.
    nodes: BTreeMap<PathBuf, &'a Node>,
    assembly: Assembly,
}

impl<'a> Restore<'a> {
    pub fn begin(workdir: &'a Path, changes: &'a Changes) -> io::Result<Self> {
        let mut nodes = BTreeMap::new();
        // All removals come first, so that none goes through a link that has taken a folder's place.
        for (name, change) in changes.iter() {
            let path = workdir.join(name);
            let stays_a_folder = change.after.as_ref().is_some_and(Node::is_folder)
                && fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir());
            if !stays_a_folder {
                remove_tree(&path).map_err(at(&path))?;
            }
            if let Some(node) = &change.after {
                nodes.insert(path, node);
            }
        }
        let mut assembly = Assembly::default();
        for (path, node) in &nodes {
            create(&mut assembly, path, node).map_err(at(path))?;
        }
        Ok(Self {
            workdir,
            nodes,
            assembly,
        })
    }

    pub fn fill(&mut self, chunk: &Chunk) -> io::Result<()> {
        self.assembly.fill(chunk)
    }

    pub fn finish(self) -> io::Result<()> {
        self.assembly.check_whole()?;
        for (path, node) in &self.nodes {
            if let Some(first) = first_name(node) {
                fs::hard_link(self.workdir.join(first), path).map_err(at(path))?;
            }
        }
        // A folder may close itself to its owner, so it comes after what is in it.
        for (path, node) in self.nodes.iter().rev() {
            set_attributes(path, node).map_err(at(path))?;
        }
        Ok(())
    }
}

fn first_name(node: &Node) -> Option<&Path> {
    node.file()?.first_name.as_deref()
}

fn create(assembly: &mut Assembly, path: &Path, node: &Node) -> io::Result<()> {
    // The base may have lost the folder since.
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    let is_there = node.is_folder() && path.is_dir();
    if is_there || first_name(node).is_some() {
        return Ok(());
    }
    assembly.create(path, node)
}

fn set_attributes(path: &Path, node: &Node) -> io::Result<()> {
    // Another executor may have another user, and no right to give files away.
    let _ = lchown(path, Some(node.uid), Some(node.gid));
    set_mode(path, node, node.mode)?;
    match node.file() {
        Some(file) => set_modified(path, file.modified_ns),
        None => Ok(()),
    }
}

/// Removes all that is in a folder.
pub fn empty(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder).map_err(at(folder))? {
        let path = entry?.path();
        remove_tree(&path).map_err(at(&path))?;
    }
    Ok(())
}
