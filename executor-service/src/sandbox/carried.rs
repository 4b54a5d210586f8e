//! The programs that a sandbox is given: this one and tmux, each with all that it loads, so that they run over any
//! image.

use std::{
    collections::BTreeMap,
    env, fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;

use crate::programs::BUNDLED_TMUX;

/// In a sandbox. It is laid out as `deploy/bundle-tools` does.
const TOOLS: &str = "/.deckhand/tools";
const EXECUTOR: &str = "/.deckhand/executor";

const TERMINFO_FOLDERS: [&str; 4] = ["/etc", "/lib", "/usr/lib", "/usr/share"];
const TERMINFO_ENTRY: &str = "terminfo/s/screen-256color";
const LOCALE: &str = "locale/C.utf8/LC_CTYPE";

pub struct Carried {
    executor: Program,
    /// The host's path of each path in a sandbox.
    pub files: BTreeMap<PathBuf, PathBuf>,
}

struct Program {
    path: PathBuf,
    /// By the name that it is loaded under. The loader itself is `ld.so`. A static program has none.
    libraries: Vec<(String, PathBuf)>,
}

impl Carried {
    pub fn find(tmux: &Path) -> anyhow::Result<Self> {
        let executor = Program::find(env::current_exe()?)?;
        let mut files = BTreeMap::new();
        executor.carry(Path::new(EXECUTOR), "deckhand", &mut files);
        let tools = Path::new(TOOLS);
        if tmux.ends_with(BUNDLED_TMUX) {
            for name in ["lib", "locale", "terminfo"] {
                files.insert(tools.join(name), tmux.with_file_name(name));
            }
        } else {
            Program::find(tmux.to_owned())?.carry(&tools.join("lib"), "tmux", &mut files);
            for (name, folders) in [
                (TERMINFO_ENTRY, &TERMINFO_FOLDERS[..]),
                (LOCALE, &["/usr/lib"]),
            ] {
                let mut paths = folders.iter().map(|folder| Path::new(folder).join(name));
                files.extend(
                    paths
                        .find(|path| path.is_file())
                        .map(|path| (tools.join(name), path)),
                );
            }
        }
        Ok(Self { executor, files })
    }

    /// Runs this program in a sandbox.
    pub fn executor_command(&self) -> Vec<String> {
        let program = format!("{EXECUTOR}/deckhand");
        if self.executor.libraries.is_empty() {
            return vec![program];
        }
        let loader = format!("{EXECUTOR}/ld.so");
        let words = [&loader, "--library-path", EXECUTOR, &program];
        words.map(str::to_owned).into()
    }
}

impl Program {
    fn find(path: PathBuf) -> anyhow::Result<Self> {
        let listed = Command::new("ldd").arg(&path).output();
        let listed =
            listed.context("cannot run ldd, which finds the libraries that a sandbox needs")?;
        let mut libraries = Vec::new();
        for line in String::from_utf8_lossy(&listed.stdout).lines() {
            let Some((line, _address)) = line.trim().rsplit_once(" (") else {
                continue;
            };
            match line.split_once(" => ") {
                Some((name, path)) if !name.starts_with('/') => {
                    libraries.push((name.to_owned(), path.into()))
                }
                Some((_, path)) => libraries.push(("ld.so".to_owned(), path.into())),
                None if line.starts_with('/') => libraries.push(("ld.so".to_owned(), line.into())),
                None => {}
            }
        }
        Ok(Self { path, libraries })
    }

    fn carry(&self, folder: &Path, name: &str, files: &mut BTreeMap<PathBuf, PathBuf>) {
        files.insert(folder.join(name), self.path.clone());
        for (name, path) in &self.libraries {
            files.insert(folder.join(name), path.clone());
        }
    }
}

/// In a sandbox, returns the program that runs the carried tmux. `sh` is the shell that the sandbox has.
pub fn install_tmux(sh: &Path) -> io::Result<PathBuf> {
    let tools = Path::new(TOOLS);
    if !tools.join("lib/ld.so").exists() {
        return Ok(tools.join("lib/tmux"));
    }
    let script = include_str!("../../shell/deckhand-tmux");
    let script = script.replacen("/bin/sh", &sh.to_string_lossy(), 1);
    let path = tools.join(BUNDLED_TMUX);
    fs::write(&path, script)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    let configuration = tools.join("environment.conf");
    fs::write(&configuration, include_str!("../../shell/environment.conf"))?;
    fs::set_permissions(configuration, fs::Permissions::from_mode(0o644))?;
    Ok(path)
}
