//! What a session's machine is, in a few facts. No program is run to learn them.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs::OpenOptions,
    io::{self, Read},
    os::unix::{ffi::OsStringExt, fs::OpenOptionsExt},
    path::PathBuf,
    sync::Arc,
};

use tokio::task::spawn_blocking;

use super::{account, home::Home};

const LANGUAGES: [&str; 15] = [
    "python3", "python", "node", "gcc", "g++", "clang", "rustc", "go", "java", "ruby", "php",
    "perl", "dotnet", "Rscript", "julia",
];

const PACKAGE_MANAGERS: [&str; 20] = [
    "apt-get", "dnf", "yum", "apk", "pacman", "zypper", "brew", "nix", "pip", "uv", "poetry",
    "conda", "npm", "pnpm", "yarn", "cargo", "mvn", "gradle", "gem", "composer",
];

const MAX_PATH_BYTES: u64 = 16 << 10;

pub struct Machine {
    pub system: String,
    pub user: String,
    pub folder: PathBuf,
    pub languages: Vec<String>,
    pub package_managers: Vec<String>,
}

impl Machine {
    pub async fn describe(home: Arc<Home>, folder: PathBuf) -> io::Result<Self> {
        spawn_blocking(move || home.as_user(|| Ok(Self::look_around(&home, folder)))).await?
    }

    fn look_around(home: &Home, folder: PathBuf) -> Self {
        let path = shells_path(home).ok().or(home.variable("PATH").cloned());
        // A path often has a folder twice, as `/bin` and `/usr/bin`.
        let folders: BTreeSet<PathBuf> = env::split_paths(&path.unwrap_or_default())
            .filter(|folder| folder.is_absolute())
            .filter_map(|folder| folder.canonicalize().ok())
            .collect();
        let present = |names: &[&str]| {
            let is_present =
                |name: &&&str| folders.iter().any(|folder| folder.join(name).is_file());
            names
                .iter()
                .filter(is_present)
                .map(|name| (*name).to_owned())
                .collect()
        };
        let uname = rustix::system::uname();
        let system = [uname.sysname(), uname.release(), uname.machine()];
        Self {
            system: system.map(|part| part.to_string_lossy()).join(" "),
            user: account::own_name(),
            folder,
            languages: present(&LANGUAGES),
            package_managers: present(&PACKAGE_MANAGERS),
        }
    }
}

/// `shell/bashrc` leaves it in a file, once the user's start-up files have had their say.
fn shells_path(home: &Home) -> io::Result<OsString> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(home.path("path"))?;
    let mut path = Vec::new();
    file.take(MAX_PATH_BYTES).read_to_end(&mut path)?;
    Ok(OsString::from_vec(path))
}
