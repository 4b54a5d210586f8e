//! Scripts that run beside the terminal, such as a task's set-up and its check.

use std::{
    collections::HashMap,
    io::{self, Read, Seek, SeekFrom},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use super::{Error, home::Home};
use crate::{kernel::Tree, spawning};

const KEPT_OUTPUT_BYTES: u64 = 10_000;

/// Runs the script, reports its exit code, and stays as the parent of what it left running until its
/// input closes, which it does when the session or the executor ends.
const MINDER: &str = r#""$0" -c "$1" </dev/null >&2; echo $?; read -r _; kill -HUP 0"#;

#[derive(Clone)]
pub struct Finished {
    pub exit_code: Option<i32>,
    pub output: String,
}

type Running = Shared<BoxFuture<'static, Result<Finished, Error>>>;

#[derive(Default)]
pub struct Scripts {
    by_request: Mutex<HashMap<String, Running>>,
    /// Of the scripts that run or have left something running.
    minders: Arc<Mutex<HashMap<Pid, Child>>>,
}

impl Scripts {
    pub async fn run(
        &self,
        home: &Arc<Home>,
        request_id: String,
        script: &str,
        timeout: Duration,
    ) -> Result<Finished, Error> {
        let running = {
            let mut by_request = self.by_request.lock();
            match by_request
                .get(&request_id)
                .filter(|_| !request_id.is_empty())
            {
                Some(running) => running.clone(),
                None => {
                    let running = self.start(home, script, timeout)?;
                    by_request.insert(request_id, running.clone());
                    running
                }
            }
        };
        running.await
    }

    fn start(&self, home: &Home, script: &str, timeout: Duration) -> io::Result<Running> {
        // A file, not a pipe: a server that the script starts may go on writing to it.
        let mut log = tempfile::tempfile()?;
        let mut command = home.command(&home.programs.bash);
        command
            .args(["-c", MINDER])
            .arg(&home.programs.bash)
            .arg(script)
            .kill_on_drop(false);
        spawning::host_commands(&mut command, None);
        let mut minder = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .spawn()?;
        let (pid, report) = (
            spawning::pid_of(&minder)?,
            minder.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?,
        );
        let minders = self.minders.clone();
        minders.lock().insert(pid, minder);
        let running = tokio::spawn(async move {
            let mut line = String::new();
            if tokio::time::timeout(timeout, BufReader::new(report).read_line(&mut line))
                .await
                .is_err()
            {
                Tree::below(pid)
                    .processes
                    .iter()
                    .for_each(|process| process.signal(Signal::KILL));
            }
            if Tree::below(pid).processes.is_empty() {
                minders.lock().remove(&pid);
            }
            let mut output = Vec::new();
            log.seek(SeekFrom::Start(
                log.metadata()?.len().saturating_sub(KEPT_OUTPUT_BYTES),
            ))?;
            log.take(KEPT_OUTPUT_BYTES).read_to_end(&mut output)?;
            Ok(Finished {
                exit_code: line.trim().parse().ok(),
                output: String::from_utf8_lossy(&output).into(),
            })
        });
        Ok(running
            .map(|joined| joined.map_err(io::Error::other)?)
            .boxed()
            .shared())
    }

    /// The processes below which the scripts' own live.
    pub fn roots(&self) -> Vec<Pid> {
        self.minders.lock().keys().copied().collect()
    }

    pub fn hang_up(&self) {
        for (group, _minder) in self.minders.lock().drain() {
            let _ = kill_process_group(group, Signal::HUP);
        }
    }
}
