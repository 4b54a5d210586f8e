//! What differs between two moments, path by path.

use std::{
    collections::{BTreeMap, HashSet, btree_map},
    io,
    path::{Component, Path, PathBuf},
};

use crate::{ChunkId, Node, paths::quoted};

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// `before` was changed on the host while the sandbox ran, so `after` may be made from an earlier version.
    pub has_base_changed: bool,
}

impl Change {
    /// Whether more has changed than a time, an owner or a hard link.
    pub fn is_visible(&self) -> bool {
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => {
                before.mode != after.mode || !before.holds_the_same_as(after)
            }
            (None, None) => false,
            _ => true,
        }
    }
}

/// A path is relative if it is in the workdir, and otherwise absolute. A folder comes before what is in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Changes(BTreeMap<PathBuf, Change>);

impl Changes {
    /// Adds a change that came after those that are here.
    pub fn push(&mut self, path: PathBuf, change: Change) {
        let sum = match self.0.remove(&path) {
            Some(earlier) => Change {
                after: change.after,
                ..earlier
            },
            None => change,
        };
        if sum.before != sum.after {
            self.0.insert(path, sum);
        }
    }

    pub fn iter(&self) -> btree_map::Iter<'_, PathBuf, Change> {
        self.0.iter()
    }

    pub fn get(&self, path: &Path) -> Option<&Change> {
        self.0.get(path)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&Path, &Change) -> bool) {
        self.0.retain(|path, change| is_kept(path, change));
    }

    /// The chunks of every file as it is afterwards.
    pub fn chunks(&self) -> HashSet<ChunkId> {
        let files = self
            .0
            .values()
            .filter_map(|change| change.after.as_ref()?.file());
        files.flat_map(|file| &file.chunks).copied().collect()
    }

    /// Fails unless writing the changes stays in the workdir. They may come from a terminal that lies.
    pub fn check_confined(&self) -> io::Result<()> {
        for (path, change) in self.iter() {
            let Some(after) = &change.after else {
                check_relative(path)?;
                continue;
            };
            let first_name = after.file().and_then(|file| file.first_name.as_deref());
            for name in [path.as_path()].into_iter().chain(first_name) {
                check_relative(name)?;
                if name
                    .ancestors()
                    .skip(1)
                    .any(|above| self.leaves_no_folder(above))
                {
                    return Err(escapes(name));
                }
            }
        }
        Ok(())
    }

    fn leaves_no_folder(&self, path: &Path) -> bool {
        self.get(path)
            .is_some_and(|change| !change.after.as_ref().is_some_and(Node::is_folder))
    }
}

fn check_relative(path: &Path) -> io::Result<()> {
    let is_plain = |component| matches!(component, Component::Normal(_));
    if path.as_os_str().is_empty() || !path.components().all(is_plain) {
        return Err(escapes(path));
    }
    Ok(())
}

fn escapes(path: &Path) -> io::Error {
    let message = format!("{} would lie outside the workdir", quoted(path));
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

impl Extend<(PathBuf, Change)> for Changes {
    fn extend<T: IntoIterator<Item = (PathBuf, Change)>>(&mut self, later: T) {
        for (path, change) in later {
            self.push(path, change);
        }
    }
}

impl IntoIterator for Changes {
    type Item = (PathBuf, Change);
    type IntoIter = btree_map::IntoIter<PathBuf, Change>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
