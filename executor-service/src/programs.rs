//! Finds the programs that a session needs: tmux, bash and sh.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};

/// The first with `tmux -N` and `tmux -D`.
const OLDEST_TMUX: (u32, u32) = (3, 2);

/// A self-contained tmux of this name beside the executor is preferred to the machine's own.
const BUNDLED_TMUX: &str = "deckhand-tmux";

pub struct Programs {
    pub tmux: PathBuf,
    /// As `tmux -V` gives it.
    pub tmux_version: String,
    pub bash: PathBuf,
    /// The smallest shell at hand, for the pane's first process (`shell/keeper`).
    pub sh: PathBuf,
}

impl Programs {
    pub fn find(tmux: Option<PathBuf>) -> anyhow::Result<Self> {
        let tmux = tmux.or_else(bundled_tmux).or_else(|| on_path("tmux"));
        let tmux = tmux
            .context("tmux is not on PATH; install it, for example with `apt-get install tmux`")?;
        let tmux = std::path::absolute(tmux)?;
        let tmux_version = check_version(&tmux)?;
        let bash = on_path("bash").context("bash is not on PATH; install it")?;
        let mut sh = PathBuf::from("/bin/sh");
        if !sh.is_file() {
            sh = bash.clone();
        }
        Ok(Self {
            tmux,
            tmux_version,
            bash,
            sh,
        })
    }
}

fn bundled_tmux() -> Option<PathBuf> {
    let path = env::current_exe().ok()?.with_file_name(BUNDLED_TMUX);
    path.is_file().then_some(path)
}

fn on_path(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|path| path.is_absolute() && path.is_file())
}

fn check_version(tmux: &Path) -> anyhow::Result<String> {
    let output = Command::new(tmux)
        .arg("-V")
        .output()
        .with_context(|| format!("cannot run {}", tmux.display()))?;
    ensure!(
        output.status.success(),
        "cannot run tmux: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let version = String::from_utf8_lossy(&output.stdout);
    let mut numbers = version
        .split(|c: char| !c.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok());
    let (major, minor) = OLDEST_TMUX;
    // A build from git has no number.
    let is_recent = numbers
        .next()
        .zip(numbers.next())
        .is_none_or(|found| found >= OLDEST_TMUX);
    ensure!(
        is_recent,
        "{} is too old; install tmux {major}.{minor} or later",
        version.trim()
    );
    Ok(version.trim().to_owned())
}
