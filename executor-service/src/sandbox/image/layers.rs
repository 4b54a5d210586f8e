//! The store's layers, each in a folder that is named by its digest. One is there whole and verified, or not at all.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, ensure};
use flate2::bufread::MultiGzDecoder;
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use crate::sandbox::{
    Equipment, bubblewrap,
    helper::Helper,
    store::{Scratch, Store},
};

const BUFFER_BYTES: usize = 64 << 10;

pub struct Layer {
    pub files: PathBuf,
    /// Keeps a sweep away.
    _lock: File,
}

impl Layer {
    pub fn find(store: &Store, digest: &str) -> anyhow::Result<Option<Self>> {
        let folder = folder_of(store, digest)?;
        let Ok(lock) = File::open(&folder) else {
            return Ok(None);
        };
        let files = folder.join("files");
        if lock.try_lock_shared().is_err() || !files.is_dir() {
            return Ok(None);
        }
        lock.set_modified(SystemTime::now())?;
        Ok(Some(Self { files, _lock: lock }))
    }
}

fn folder_of(store: &Store, digest: &str) -> anyhow::Result<PathBuf> {
    let is_hex = |hex: &&str| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    let hex = digest.strip_prefix("sha256:").filter(is_hex);
    Ok(store
        .layers
        .join(hex.with_context(|| format!("{digest:.80?} is not a layer's digest"))?))
}

/// Unpacks `tar` by a helper that can write nowhere else, and keeps it if it has this `digest`.
pub async fn add(
    equipment: &Arc<Equipment>,
    digest: &str,
    tar: impl Read + Send + 'static,
) -> anyhow::Result<()> {
    let store = &equipment.store;
    let destination = folder_of(store, digest)?;
    let scratch = Scratch::new(equipment)?;
    let layer = scratch.path().join("layer");
    let files = layer.join("files");
    fs::create_dir_all(&files).with_context(|| store.cannot_write())?;

    let mut command = Helper::Unpack.command(equipment, &files, &files);
    command.stdin(Stdio::piped());
    let mut helper = bubblewrap::start(command, &equipment.image_ids)
        .await?
        .go_on()?;
    let input = helper.stdin().context("the helper has no input")?;
    let input = File::from(input.into_owned_fd()?);
    let (fed, unpacked) = tokio::join!(spawn_blocking(move || feed(tar, input)), helper.finish());
    // A damaged layer may well not unpack, and the damage is the cause.
    let damaged = "it is damaged; pull or save the image again";
    ensure!(fed?.context(damaged)? == digest, damaged);
    unpacked?;

    spawn_blocking(move || {
        rustix::fs::syncfs(File::open(&layer)?)?;
        match fs::rename(layer, destination) {
            // Another executor was first.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            renamed => renamed,
        }
    })
    .await?
    .with_context(|| store.cannot_write())
}

/// Returns the digest of all of the uncompressed archive, even if the helper stops reading.
fn feed(tar: impl Read, helper: File) -> io::Result<String> {
    let mut tar = BufReader::with_capacity(BUFFER_BYTES, tar);
    let mut tar = Compression::of(&mut tar)?.decode(tar)?;
    let mut helper = Some(helper);
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = tar.read(&mut buffer)?;
        if length == 0 {
            return Ok(format!("sha256:{:x}", hasher.finalize()));
        }
        hasher.update(&buffer[..length]);
        helper.take_if(|input| input.write_all(&buffer[..length]).is_err());
    }
}

/// An archive from `docker save` does not say how its layers are compressed, so their first bytes do.
#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(bytes: &mut impl BufRead) -> io::Result<Self> {
        Ok(match bytes.fill_buf()? {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            _ => Self::None,
        })
    }

    pub fn decode<'a>(self, bytes: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(bytes),
            Self::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
        })
    }
}
