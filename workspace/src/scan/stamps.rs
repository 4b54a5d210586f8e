//! Seeing that nothing has changed, with no folder read. Most steps change nothing, and this is several times
//! quicker than a walk.
//!
//! A folder's stamp moves when a name in it comes or goes. So if every path has its stamp, there is no other path.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use rustix::fs::{AtFlags, statat};

use super::{Root, walk::Listing};
use crate::node::Stamp;

/// For each root, the stamp of its folder and of every path in that.
pub struct Stamps(Vec<Vec<(PathBuf, Stamp)>>);

impl Stamps {
    pub fn of(roots: &[Root], listing: &Listing) -> io::Result<Self> {
        let mut stamps = Vec::new();
        for root in roots {
            let top = Stamp::of(&fs::metadata(&root.folder)?);
            stamps.push(vec![(PathBuf::from("."), top)]);
        }
        for found in listing.found.values() {
            let name = found.location.strip_prefix(&roots[found.root].folder);
            let name = name.map_err(io::Error::other)?.to_owned();
            stamps[found.root].push((name, Stamp::of(&found.metadata)));
        }
        Ok(Self(stamps))
    }

    pub fn iter(&self) -> impl Iterator<Item = Stamp> {
        self.0.iter().flatten().map(|(_, stamp)| *stamp)
    }

    pub fn still_hold(&self, roots: &[Root]) -> bool {
        roots.iter().zip(&self.0).all(|(root, stamps)| {
            let Ok(folder) = File::open(&root.folder) else {
                return false;
            };
            stamps.iter().all(|(name, stamp)| {
                let found = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
                found.is_ok_and(|found| Stamp::from(found) == *stamp)
            })
        })
    }
}
