//! What an operator lets clients name.

use std::path::{Path, PathBuf};

use clap::{ValueEnum, builder::PossibleValue};
use wildmatch::WildMatch;

use super::{Network, image::Source};

/// A list that is not given allows anything, unless sandboxes are required.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "sandboxes")]
#[command(about = None, long_about = None, next_help_heading = "Sandboxes")]
pub struct Options {
    /// Where images and sandboxes' files are kept. Default: ~/.cache/deckhand.
    #[arg(long, env = "DECKHAND_SANDBOX_DIR", value_name = "DIR")]
    pub sandbox_dir: Option<PathBuf>,
    /// Refuse a session that is not in a sandbox, and whatever the lists below do not name.
    #[arg(long, env = "DECKHAND_REQUIRE_SANDBOX", value_parser = clap::builder::BoolishValueParser::new())]
    pub require_sandbox: bool,
    /// The folders that a sandbox may be lent as its workdir, with those in them.
    #[arg(
        long,
        env = "DECKHAND_ALLOW_WORKDIRS",
        value_name = "DIRS",
        value_delimiter = ','
    )]
    pub allow_workdirs: Option<Vec<PathBuf>>,
    /// The folders that a sandbox may be lent by --mount, with those in them.
    #[arg(
        long,
        env = "DECKHAND_ALLOW_MOUNTS",
        value_name = "DIRS",
        value_delimiter = ','
    )]
    pub allow_mounts: Option<Vec<PathBuf>>,
    /// The images that a sandbox may have, with * for any text.
    #[arg(
        long,
        env = "DECKHAND_ALLOW_IMAGES",
        value_name = "GLOBS",
        value_delimiter = ','
    )]
    pub allow_images: Option<Vec<String>>,
    /// The networks that a sandbox may have. Default with --require-sandbox: none,private.
    #[arg(
        long,
        env = "DECKHAND_ALLOW_NETWORKS",
        value_name = "NETWORKS",
        value_delimiter = ','
    )]
    pub allow_networks: Option<Vec<Network>>,
    /// Paths that no sandbox sees, even in a folder that it is lent. A relative one is in each session's workdir.
    #[arg(
        long,
        env = "DECKHAND_HIDE",
        value_name = "PATHS",
        value_delimiter = ','
    )]
    pub hide: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotAllowed(String);

impl Options {
    /// For whatever acts on the host's own files.
    pub fn check_unsandboxed(&self, cure: &str) -> Result<(), NotAllowed> {
        if self.require_sandbox {
            let message = format!("this executor works only in sandboxes; {cure}");
            return Err(NotAllowed(message));
        }
        Ok(())
    }

    pub(super) fn check_network(&self, network: Network) -> Result<(), NotAllowed> {
        let is_allowed = match &self.allow_networks {
            Some(allowed) => allowed.contains(&network),
            None => !self.require_sandbox || network != Network::Host,
        };
        let name = network.to_possible_value();
        allow(
            is_allowed,
            "network",
            name.as_ref().map_or("", PossibleValue::get_name),
            "--allow-networks",
        )
    }

    /// An archive is judged by its real path, so that neither a link nor `..` leads out of an allowed folder.
    pub(super) fn check_image(&self, name: &str) -> anyhow::Result<Source> {
        let source = Source::parse(name);
        let judged = source.to_string();
        let is_allowed = match &self.allow_images {
            Some(globs) => globs
                .iter()
                .any(|glob| WildMatch::new(glob).matches(&judged)),
            None => !self.require_sandbox,
        };
        allow(is_allowed, "image", name, "--allow-images")?;
        Ok(source)
    }

    /// `folder` is a real path.
    pub(super) fn check_workdir(&self, folder: &Path) -> Result<(), NotAllowed> {
        let is_allowed = self.is_within(&self.allow_workdirs, folder);
        allow(
            is_allowed,
            "workdir",
            &folder.to_string_lossy(),
            "--allow-workdirs",
        )
    }

    /// `folder` is a real path.
    pub(super) fn check_mount(&self, folder: &Path) -> Result<(), NotAllowed> {
        let is_allowed = self.is_within(&self.allow_mounts, folder);
        allow(
            is_allowed,
            "mount",
            &folder.to_string_lossy(),
            "--allow-mounts",
        )
    }

    fn is_within(&self, allowed: &Option<Vec<PathBuf>>, folder: &Path) -> bool {
        let Some(allowed) = allowed else {
            return !self.require_sandbox;
        };
        let mut allowed = allowed.iter().filter_map(|top| top.canonicalize().ok());
        allowed.any(|top| folder.starts_with(top))
    }
}

fn allow(is_allowed: bool, kind: &str, name: &str, flag: &str) -> Result<(), NotAllowed> {
    if is_allowed {
        return Ok(());
    }
    Err(NotAllowed(format!(
        "this executor does not allow the {kind} {name:?}; its operator can add it to {flag}"
    )))
}
