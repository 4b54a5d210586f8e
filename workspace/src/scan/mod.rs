//! Finding what has changed since the last checkpoint.
//!
//! 1. Unless the last scan's `stamps` still hold, `walk` lists each root. In a sandbox that is the overlay's upper folder,
//!    which holds only what was touched.
//! 2. A path whose stamp has moved is read again. If it is new to an upper folder, the `base` says what it was.
//! 3. What the upper folder has come to cover in the base is gone, and so is what was seen before and is not now.
//!
//! A scan changes nothing that the scanner knows until it is committed, so one that was not stored can be repeated.

mod base;
mod stamps;
mod walk;

use std::{
    collections::{HashMap, HashSet},
    fs::Metadata,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::time::{ClockId, clock_gettime};

use self::{
    base::Base,
    stamps::Stamps,
    walk::{Found, Listing},
};
use crate::{
    Change, Changes, Chunk, ChunkId, MAX_DIFFED_BYTES, MAX_PATHS, Node,
    chunks::discard,
    node::Stamp,
    paths::{is_missing, name_in, quoted},
};

const MAX_WARNINGS: usize = 10;

/// A tree that a terminal can write to.
#[derive(Clone, Debug)]
pub struct Root {
    /// Where the terminal sees it.
    pub path: PathBuf,
    /// The folder to walk: the tree itself, or its overlay's upper folder.
    pub folder: PathBuf,
    /// What lies under the upper folder.
    pub base: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("the files are over the limit of {0} bytes")]
    TooLarge(u64),
    #[error("there are over {MAX_PATHS} files")]
    TooMany,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Scanner {
    roots: Vec<Root>,
    workdir: PathBuf,
    excluded: HashSet<PathBuf>,
    /// By absolute path.
    seen: HashMap<PathBuf, Seen>,
    /// The chunks that committed scans have given out.
    given: HashSet<ChunkId>,
    /// Those of the last scan, if any change since must have moved one.
    stamps: Option<Arc<Stamps>>,
    created: (i64, i64),
}

struct Seen {
    /// `None` for a path of the base that is gone.
    node: Option<Node>,
    /// `None` if the path must be read again, whatever its stamp.
    stamp: Option<Stamp>,
    /// What the base has below this path is accounted for.
    covers_base: bool,
}

/// What was at a path before a scan.
#[derive(Default)]
struct Before {
    node: Option<Node>,
    has_changed_on_host: bool,
}

#[derive(Default)]
pub struct Scan {
    pub changes: Changes,
    /// The files that could not be read. They count as unchanged.
    pub warnings: Vec<String>,
    pub update: Update,
}

/// What a scanner learns from a scan, once that is stored.
#[derive(Default)]
pub struct Update {
    seen: HashMap<PathBuf, Seen>,
    given: HashSet<ChunkId>,
    stamps: Option<Arc<Stamps>>,
}

impl Scanner {
    /// Nothing at or below an `excluded` path is ever reported.
    pub fn new(roots: Vec<Root>, workdir: PathBuf, mut excluded: HashSet<PathBuf>) -> Self {
        // A root that lies in another is walked once, as itself.
        excluded.extend(roots.iter().map(|root| root.path.clone()));
        Self {
            roots,
            workdir,
            excluded,
            seen: HashMap::new(),
            given: HashSet::new(),
            stamps: None,
            created: now(),
        }
    }

    /// `being_written` are the files that a process has open to write, and `sink` gets each chunk that is new.
    pub fn scan(
        &self,
        max_bytes: u64,
        being_written: &HashSet<PathBuf>,
        sink: &mut dyn FnMut(Chunk) -> io::Result<()>,
    ) -> Result<Scan, ScanError> {
        let mut scan = Scan::default();
        if self.is_as_it_was(being_written) {
            scan.update.stamps = self.stamps.clone();
            return Ok(scan);
        }
        let began = now();
        let listing = walk::list(&self.roots, &self.excluded, max_bytes)?;
        let mut pass = Pass {
            scanner: self,
            began,
            being_written,
            sink,
            has_sink_failed: false,
            max_bytes,
            bytes: listing.bytes,
            scan,
        };
        pass.compare(&listing)?;
        pass.keep_stamps(&listing);
        Ok(pass.scan)
    }

    fn is_as_it_was(&self, being_written: &HashSet<PathBuf>) -> bool {
        let is_writing = being_written
            .iter()
            .any(|path| self.seen.contains_key(path));
        let stamps = self.stamps.as_ref();
        !is_writing && stamps.is_some_and(|stamps| stamps.still_hold(&self.roots))
    }

    pub fn commit(&mut self, update: Update) {
        self.stamps = update.stamps;
        self.given.extend(update.given);
        for (path, seen) in update.seen {
            self.seen.insert(path, seen);
        }
    }

    /// Takes the files to be as `changes` left them, so that the next scan finds what differs from that.
    pub fn assume(&mut self, changes: Changes) {
        self.given.extend(changes.chunks());
        for (name, change) in changes {
            let seen = Seen {
                node: change.after,
                stamp: None,
                covers_base: false,
            };
            self.seen.insert(self.workdir.join(name), seen);
        }
    }
}

/// By the clock that files' times are taken from.
fn now() -> (i64, i64) {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    (now.tv_sec, now.tv_nsec)
}

/// One scan, under way.
struct Pass<'a> {
    scanner: &'a Scanner,
    began: (i64, i64),
    being_written: &'a HashSet<PathBuf>,
    sink: &'a mut dyn FnMut(Chunk) -> io::Result<()>,
    has_sink_failed: bool,
    max_bytes: u64,
    /// Of the files, and of the earlier contents that have been read.
    bytes: u64,
    scan: Scan,
}

impl Pass<'_> {
    fn compare(&mut self, listing: &Listing) -> Result<(), ScanError> {
        let scanner = self.scanner;
        let mut bases: Vec<_> = scanner.roots.iter().map(Base::of).collect();
        for (path, error) in &listing.unreadable {
            self.warn(path, error);
        }
        for (path, found) in &listing.found {
            let base = &mut bases[found.root];
            let Err(error) = self.visit(path, found, base, listing) else {
                continue;
            };
            match error {
                ScanError::Io(error) if !self.has_sink_failed => self.warn(path, &error),
                error => return Err(error),
            }
        }
        for (path, seen) in &scanner.seen {
            let is_gone = !listing.found.contains_key(path) && !listing.may_hide(path);
            if is_gone && seen.node.is_some() {
                self.record(path, Before::as_seen(seen), Seen::GONE);
            }
        }
        Ok(())
    }

    fn visit(
        &mut self,
        path: &Path,
        found: &Found,
        base: &mut Base,
        listing: &Listing,
    ) -> Result<(), ScanError> {
        let seen = self.scanner.seen.get(path);
        let stamp = Stamp::of(&found.metadata);
        let first_name = listing.first_name(path, found);
        let first_name = first_name.map(|first| name_in(&self.scanner.workdir, first));
        let is_being_written = self.being_written.contains(path);
        let is_unchanged = seen.is_some_and(|seen| {
            let file = seen.node.as_ref().and_then(Node::file);
            seen.stamp == Some(stamp) && file.is_none_or(|file| file.first_name == first_name)
        });
        if is_unchanged && !is_being_written {
            return Ok(());
        }

        let mut node = match self.read(&found.location, &found.metadata) {
            Err(error) if is_missing(&error) => None,
            node => node?,
        };
        let mut is_settled = !self.may_change_unseen(stamp);
        if let Some(file) = node.as_mut().and_then(Node::file_mut) {
            file.first_name = first_name;
            file.is_unsettled |= is_being_written;
            is_settled &= !file.is_unsettled;
        }
        let before = match seen {
            Some(seen) => Before::as_seen(seen),
            None => self.read_base(base, path)?,
        };
        let was_covering = seen.is_some_and(|seen| seen.covers_base);
        let begins_to_cover = !was_covering && base.is_covered_by(found);
        if begins_to_cover {
            self.bury(base, path, listing)?;
        }
        let now = Seen {
            node,
            stamp: is_settled.then_some(stamp),
            covers_base: was_covering || begins_to_cover,
        };
        self.record(path, before, now);
        Ok(())
    }

    fn keep_stamps(&mut self, listing: &Listing) {
        let mut recorded = self.scan.update.seen.values();
        let must_read_again = recorded.any(|seen| seen.node.is_some() && seen.stamp.is_none());
        if must_read_again || !self.scan.warnings.is_empty() {
            return;
        }
        let stamps = Stamps::of(&self.scanner.roots, listing).ok();
        let are_settled =
            |stamps: &Stamps| !stamps.iter().any(|stamp| self.may_change_unseen(stamp));
        self.scan.update.stamps = stamps.filter(are_settled).map(Arc::new);
    }

    /// A second change within one tick of the file system's clock leaves the stamp as it is.
    fn may_change_unseen(&self, stamp: Stamp) -> bool {
        match stamp.changed {
            // It keeps whole seconds, or even pairs of them.
            (seconds, 0) => seconds + 2 >= self.began.0,
            changed => changed >= self.began,
        }
    }

    /// Records as gone what the base has below `folder`.
    fn bury(&mut self, base: &mut Base, folder: &Path, listing: &Listing) -> Result<(), ScanError> {
        for path in base.below(folder, &self.scanner.excluded)? {
            let is_known = self.scanner.seen.contains_key(&path)
                || self.scan.update.seen.contains_key(&path)
                || listing.found.contains_key(&path);
            if !is_known {
                let before = self.read_base(base, &path)?;
                self.record(&path, before, Seen::GONE);
            }
        }
        Ok(())
    }

    fn read_base(&mut self, base: &mut Base, path: &Path) -> Result<Before, ScanError> {
        let Some((location, metadata)) = base.find(path)? else {
            return Ok(Before::default());
        };
        let node = if metadata.len() > MAX_DIFFED_BYTES {
            Node::read(&location, &metadata, &mut discard)?
        } else {
            if metadata.is_file() {
                self.bytes += metadata.len();
            }
            if self.bytes > self.max_bytes {
                return Err(ScanError::TooLarge(self.max_bytes));
            }
            self.read(&location, &metadata)?
        };
        // A folder's stamp moves with whatever is put in it.
        let is_recent = Stamp::of(&metadata).changed > self.scanner.created;
        Ok(Before {
            node,
            has_changed_on_host: is_recent && !metadata.is_dir(),
        })
    }

    fn read(&mut self, location: &Path, metadata: &Metadata) -> io::Result<Option<Node>> {
        Node::read(location, metadata, &mut |chunk| {
            let id = chunk.id();
            if self.scanner.given.contains(&id) || !self.scan.update.given.insert(id) {
                return Ok(());
            }
            (self.sink)(chunk).inspect_err(|_| self.has_sink_failed = true)
        })
    }

    fn record(&mut self, path: &Path, before: Before, now: Seen) {
        let change = Change {
            before: before.node,
            after: now.node.clone(),
            has_base_changed: before.has_changed_on_host,
        };
        let name = name_in(&self.scanner.workdir, path);
        self.scan.changes.push(name, change);
        self.scan.update.seen.insert(path.to_owned(), now);
    }

    fn warn(&mut self, path: &Path, error: &io::Error) {
        if self.scan.warnings.len() < MAX_WARNINGS {
            let name = quoted(&name_in(&self.scanner.workdir, path));
            let warning = format!("checkpoints lack the changes to {name}: {error}");
            self.scan.warnings.push(warning);
        }
    }
}

impl Before {
    fn as_seen(seen: &Seen) -> Self {
        Self {
            node: seen.node.clone(),
            has_changed_on_host: false,
        }
    }
}

impl Seen {
    const GONE: Self = Self {
        node: None,
        stamp: None,
        covers_base: false,
    };
}
