//! Images that Docker or Podman has on this machine.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use tokio::{process::Command, time::timeout};

use crate::spawning;

/// A daemon that hangs must not keep an image from its registry.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Docker,
    Podman,
}

pub struct Found {
    engine: Engine,
    pub id: String,
}

impl Engine {
    pub async fn find(self, name: &str) -> anyhow::Result<Found> {
        let arguments = ["image", "inspect", "--format", "{{.Id}}", "--", name];
        let found = timeout(LOOK_UP_TIMEOUT, self.run(&arguments.map(OsStr::new))).await;
        let id = found.with_context(|| format!("{} does not answer", self.program()))??;
        Ok(Found { engine: self, id })
    }

    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    async fn run(self, arguments: &[&OsStr]) -> anyhow::Result<String> {
        let program = self.program();
        let mut command = Command::new(program);
        command.args(arguments);
        let output = spawning::output(command).await;
        let output = output.with_context(|| format!("cannot run {program}"))?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{program}: {}",
            said.trim().replace('\n', " ")
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

impl Found {
    /// Writes the image as an archive in `folder`.
    pub async fn save(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        let path = folder.join("image.tar");
        let arguments = [
            "save".as_ref(),
            "--output".as_ref(),
            path.as_os_str(),
            self.id.as_ref(),
        ];
        self.engine.run(&arguments).await?;
        Ok(path)
    }
}
