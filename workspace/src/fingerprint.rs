//! Identifying a folder, so that changes are never laid on another without a word.

use std::{
    fs::Metadata,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use blake3::{Hash, Hasher};
use walkdir::WalkDir;

use crate::{Kind, Node, chunks::discard, node::Stamp};

/// Within both, a folder is known by its contents, and so is a copy of it on another machine. A larger one is known
/// by its files' inodes and times, which takes no reading.
const MAX_READ_PATHS: usize = 10_000;
const MAX_READ_BYTES: u64 = 64 << 20;

/// Nothing at or below a `hidden` path counts.
pub fn fingerprint(folder: &Path, hidden: &[PathBuf]) -> Hash {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .sort_by(|a, b| a.path().as_os_str().cmp(b.path().as_os_str()))
        .into_iter()
        .filter_entry(|entry| !hidden.iter().any(|path| path.as_os_str() == entry.path()));
    let mut by_stamps = Hasher::new();
    let mut small = Some(Vec::new());
    let mut bytes: u64 = 0;
    // What cannot be read here cannot be read in the sandbox either.
    for entry in entries.flatten() {
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        add_name(&mut by_stamps, folder, entry.path(), &metadata);
        // A folder's stamp also moves with what is hidden in it.
        if !metadata.is_dir() {
            add_stamp(&mut by_stamps, &metadata);
            bytes = bytes.saturating_add(metadata.len());
        }
        small = small.filter(|small| small.len() < MAX_READ_PATHS && bytes <= MAX_READ_BYTES);
        if let Some(small) = &mut small {
            small.push((entry.into_path(), metadata));
        }
    }
    let Some(small) = small else {
        return by_stamps.finalize();
    };
    let mut by_contents = Hasher::new();
    for (path, metadata) in small {
        add_name(&mut by_contents, folder, &path, &metadata);
        add_contents(&mut by_contents, &path, &metadata);
    }
    by_contents.finalize()
}

fn add_name(hasher: &mut Hasher, folder: &Path, path: &Path, metadata: &Metadata) {
    let name = &path.as_os_str().as_bytes()[folder.as_os_str().len()..];
    hasher.update(b"\0").update(name).update(b"\0");
    hasher.update(&metadata.mode().to_le_bytes());
}

fn add_stamp(hasher: &mut Hasher, metadata: &Metadata) {
    let stamp = Stamp::of(metadata);
    hasher.update(&stamp.inode.to_le_bytes());
    hasher.update(&stamp.size.to_le_bytes());
    hasher.update(&stamp.changed.0.to_le_bytes());
    hasher.update(&stamp.changed.1.to_le_bytes());
}

fn add_contents(hasher: &mut Hasher, path: &Path, metadata: &Metadata) {
    let node = Node::read(path, metadata, &mut discard).ok().flatten();
    match node.map(|node| node.kind) {
        Some(Kind::File(file)) => {
            for chunk in file.chunks {
                hasher.update(chunk.hash.as_bytes());
            }
        }
        Some(Kind::Link(target)) => {
            hasher.update(target.as_os_str().as_bytes());
        }
        Some(Kind::Folder | Kind::Pipe) | None => {}
    }
}
