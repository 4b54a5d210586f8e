//! Where `run` gets its task: an argument, a file or standard input.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use clap::Args;
use deckhand_proto::flags;

use crate::text;

/// A task may have 1 MiB as UTF-8, which takes twice that as UTF-16.
const MAX_FILE_BYTES: u64 = (2 << 20) + 2;

const HINT_COLUMNS: usize = 60;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct TaskArgs {
    /// What is to be done, in quotes. With - or none, it is read from standard input.
    task: Option<String>,
    /// The rest of a task that was not quoted.
    #[arg(hide = true)]
    more_words: Vec<String>,
    /// Read the task from this file.
    #[arg(long, short = 'f', value_name = "FILE", conflicts_with = "task")]
    task_file: Option<PathBuf>,
}

impl TaskArgs {
    /// Blocks until standard input ends, if that has the task.
    pub fn read(self) -> anyhow::Result<String> {
        if !self.more_words.is_empty() {
            let words: Vec<_> = self.task.into_iter().chain(self.more_words).collect();
            let task = text::one_line(&words.join(" "), HINT_COLUMNS);
            bail!(
                "the task is one argument, so put it in quotes: deckhand run {}",
                text::shell_word(&task)
            );
        }
        let path = match (self.task, self.task_file) {
            (Some(task), _) if task != "-" => {
                if Path::new(&task).is_file() {
                    text::warn_once(
                        "the task is only a file's name; to read the task from that file, pass -f",
                    );
                }
                return Ok(task);
            }
            (None, None) if io::stdin().is_terminal() => {
                bail!(
                    "there is no task; give it in quotes, with --task-file FILE, or on standard input"
                )
            }
            (_, path) => path.filter(|path| path != Path::new("-")),
        };
        match path {
            Some(path) => {
                let task = File::open(&path).map_err(Into::into).and_then(read_text);
                task.with_context(|| format!("cannot read the task from {}", path.display()))
            }
            None => read_text(io::stdin()).context("cannot read the task from standard input"),
        }
    }
}

fn read_text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is over the limit of 1 MiB"
    );
    let task = flags::text(&bytes).map_err(anyhow::Error::msg)?;
    ensure!(!task.trim().is_empty(), "it is empty");
    Ok(task.trim_end().to_owned())
}
