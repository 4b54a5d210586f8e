//! The jobs for which this program runs itself again, in namespaces that a process with threads cannot enter.

use std::{env, ffi::OsString, io, path::Path, process};

use anyhow::Context;
use tokio::process::Command;

use super::{Equipment, image, inside};

#[derive(Clone, Copy)]
pub(super) enum Helper {
    /// Be process 1 of a sandbox.
    Inside,
    /// Unpack the layer on standard input into a folder.
    Unpack,
    /// Remove a folder that has files of subordinate users.
    Remove,
}

impl Helper {
    pub fn argument(self) -> &'static str {
        match self {
            Self::Inside => "--as-sandbox",
            Self::Unpack => "--as-unpacker",
            Self::Remove => "--as-remover",
        }
    }

    /// Does the job on `folder`, with nothing else of the host in sight but `writable`.
    pub fn command(self, equipment: &Equipment, writable: &Path, folder: &Path) -> Command {
        let mut command = equipment.bubblewrap.command();
        for (path, source) in &equipment.carried.files {
            command.arg("--ro-bind").args([source, path]);
        }
        command.arg("--bind").args([writable, writable]);
        command.args(equipment.carried.executor_command());
        command.arg(self.argument()).arg(folder);
        command
    }

    fn run(self, operand: OsString) -> anyhow::Result<()> {
        match self {
            Self::Inside => inside::run(operand.to_str().context("the operand is not text")?),
            Self::Unpack => image::unpack(io::stdin().lock(), operand.as_ref()),
            Self::Remove => Ok(deckhand_workspace::remove_tree(operand.as_ref())?),
        }
    }
}

/// If this process was started as a helper, does the job and exits. A program that hosts an executor calls this
/// first, before it has a second thread.
pub fn run_if_asked() {
    let mut arguments = env::args_os().skip(1);
    let (Some(first), Some(operand)) = (arguments.next(), arguments.next()) else {
        return;
    };
    let mut helpers = [Helper::Inside, Helper::Unpack, Helper::Remove].into_iter();
    let Some(helper) = helpers.find(|helper| first == helper.argument()) else {
        return;
    };
    let result = helper.run(operand);
    if let Err(error) = &result {
        eprintln!("{error:#}");
    }
    process::exit(result.is_err().into())
}
