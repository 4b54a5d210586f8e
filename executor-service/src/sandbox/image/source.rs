//! Where an image's name says that it is.

use std::{
    fmt, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::{
    engine::{self, Engine},
    registry,
};
use crate::sandbox::store::Store;

/// The prefixes are skopeo's.
#[derive(Debug, PartialEq)]
pub enum Source {
    /// Docker or Podman if one has it, and otherwise its registry.
    Anywhere(String),
    Registry(String),
    Engine(Engine, String),
    Archive(PathBuf),
}

/// One image, and where it can be had.
pub(super) enum Origin {
    Registry(Box<registry::Pinned>),
    Engine(engine::Found),
    Archive { path: PathBuf, stamp: String },
}

impl Source {
    pub fn parse(name: &str) -> Self {
        let archive =
            |path: &str| Self::Archive(fs::canonicalize(path).unwrap_or_else(|_| path.into()));
        if let Some(path) = deckhand_proto::image::archive_path(name) {
            return archive(path);
        }
        match name.split_once(':') {
            Some(("docker", rest)) if rest.starts_with("//") => {
                Self::Registry(rest[2..].to_owned())
            }
            Some(("docker-daemon", rest)) => Self::Engine(Engine::Docker, rest.to_owned()),
            Some(("containers-storage", rest)) => Self::Engine(Engine::Podman, rest.to_owned()),
            _ => Self::Anywhere(name.to_owned()),
        }
    }

    pub(super) async fn resolve(&self, store: &Store) -> anyhow::Result<Origin> {
        let name = match self {
            Self::Archive(path) => return archive(path),
            Self::Engine(engine, name) => return Ok(Origin::Engine(engine.find(name).await?)),
            Self::Registry(name) => name,
            Self::Anywhere(name) => {
                for engine in [Engine::Docker, Engine::Podman] {
                    if let Ok(found) = engine.find(name).await {
                        return Ok(Origin::Engine(found));
                    }
                }
                // Podman's name for what was built here.
                if name.starts_with("localhost/") {
                    bail!("neither Docker nor Podman has it; build it, or name its archive");
                }
                name
            }
        };
        Ok(Origin::Registry(Box::new(
            registry::pin(name, store).await?,
        )))
    }
}

fn archive(path: &Path) -> anyhow::Result<Origin> {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file);
    let file =
        file.context("there is no such file on the executor's machine; `docker save` writes one")?;
    let stamp = (
        file.dev(),
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec(),
    );
    Ok(Origin::Archive {
        path: path.to_owned(),
        stamp: format!("{stamp:?}"),
    })
}

impl Origin {
    pub fn key(&self) -> String {
        match self {
            Self::Registry(pinned) => pinned.reference.whole(),
            Self::Engine(found) => found.id.clone(),
            Self::Archive { stamp, .. } => stamp.clone(),
        }
    }
}

/// What an operator's list is matched against.
impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Anywhere(name) | Self::Registry(name) | Self::Engine(_, name) => {
                formatter.write_str(name)
            }
            Self::Archive(path) => path.display().fmt(formatter),
        }
    }
}
