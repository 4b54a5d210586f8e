//! Scripts that run beside the terminal, such as a task's set-up and its check.
//!
//! 1. A new request id starts a task. A known one joins that task, or gets its result. The task does not
//!    depend on the call or the connection that started it.
//! 2. The task starts a wrapper shell, which runs the script and reports its exit code.
//! 3. At the timeout, or when told to stop, the task kills the wrapper and everything below it.
//! 4. If a finished script has left something running, such as a server, the wrapper stays as its parent
//!    until the session closes.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use command_fds::{CommandFdExt, FdMapping};
use parking_lot::Mutex;
use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Signal, kill_process, kill_process_group},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::watch,
    task::spawn_blocking,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{Error, closing, home::Home};
use crate::{kernel::Tree, spawning};

const KEPT_OUTPUT_BYTES: u64 = 10_000;
const KEPT_RESULT_BYTES: u64 = 1000;

/// How many finished scripts a session remembers for a repeated request.
const KEPT_RESULTS: usize = 256;

/// `$0` is bash, `$1` the script, and descriptor 3 its output. The wrapper's input closes when the session or the executor ends.
/// That kills a script that still runs, and hangs up on what a finished one has left.
const WRAPPER: &str = r#"
{ read -r _; kill -KILL 0; } <&0 >/dev/null &
"$0" -c "$1" </dev/null >&3 3>&-
code=$?
{ kill -KILL $!; wait $!; } 2>/dev/null
echo $code
read -r _
kill -HUP 0
"#;

pub struct Script {
    /// Empty if the caller will not repeat the request.
    pub request_id: String,
    pub text: String,
    pub timeout: Duration,
    /// If set, its output and its errors are kept apart, each to this many bytes.
    pub max_stream_bytes: Option<u64>,
    pub environment: BTreeMap<String, String>,
    /// The variable that names a file for it to write its result to.
    pub result_variable: Option<String>,
}

#[derive(Clone, Default)]
pub struct Finished {
    /// `None` if the script was killed.
    pub exit_code: Option<i32>,
    /// With its errors, unless they are kept apart.
    pub stdout: Bytes,
    pub stderr: Bytes,
    pub result: Bytes,
}

/// Files, not pipes: a server that the script starts may go on writing to them.
struct Logs {
    stdout: File,
    /// `None` if errors go with the output.
    stderr: Option<File>,
}

/// A handle to a script's task.
#[derive(Clone)]
struct Job {
    request_id: String,
    stop: CancellationToken,
    result: watch::Receiver<Option<Result<Finished, Error>>>,
}

impl Job {
    fn is_running(&self) -> bool {
        self.result.borrow().is_none()
    }

    async fn finished(mut self) -> Result<Finished, Error> {
        match self.result.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(result)) => result.clone(),
            _ => Err(Error::Closed),
        }
    }
}

#[derive(Default)]
pub struct Scripts {
    /// Oldest first.
    jobs: Mutex<Vec<Job>>,
    /// The parent of every job's `stop`.
    closed: CancellationToken,
    /// The wrappers of finished scripts that have left something running.
    wrappers: Mutex<HashMap<Pid, Child>>,
}

impl Scripts {
    pub async fn run(self: &Arc<Self>, home: Arc<Home>, script: Script) -> Result<Finished, Error> {
        let job = self.find_or_start(home, script);
        job.finished().await
    }

    /// Kills the scripts that still run, waits for their end, and returns how many there were.
    pub async fn stop(&self) -> usize {
        let mut running = self.jobs.lock().clone();
        running.retain(Job::is_running);
        let count = running.len();
        for job in &running {
            job.stop.cancel();
        }
        for job in running {
            let _ = job.finished().await;
        }
        count
    }

    /// As [`Self::stop`], and no script starts afterwards.
    pub async fn close(&self) {
        self.closed.cancel();
        self.stop().await;
    }

    /// The processes below which the scripts have left their own.
    pub fn wrappers(&self) -> Vec<Pid> {
        self.wrappers.lock().keys().copied().collect()
    }

    pub fn hang_up(&self) {
        for (group, _wrapper) in self.wrappers.lock().drain() {
            let _ = kill_process_group(group, Signal::HUP);
        }
    }

    fn find_or_start(self: &Arc<Self>, home: Arc<Home>, script: Script) -> Job {
        let mut jobs = self.jobs.lock();
        if !script.request_id.is_empty()
            && let Some(job) = jobs.iter().find(|job| job.request_id == script.request_id)
        {
            return job.clone();
        }
        forget_old_results(&mut jobs);
        let (report, result) = watch::channel(None);
        let job = Job {
            request_id: script.request_id.clone(),
            stop: self.closed.child_token(),
            result,
        };
        jobs.push(job.clone());

        let scripts = self.clone();
        let stop = job.stop.clone();
        tokio::spawn(async move {
            let finished = scripts.execute(&home, &script, &stop).await;
            report.send_replace(Some(finished.map_err(Error::from)));
        });
        job
    }

    async fn execute(
        &self,
        home: &Arc<Home>,
        script: &Script,
        stop: &CancellationToken,
    ) -> io::Result<Finished> {
        let Some(prepared) = stop.run_until_cancelled(prepare(home, script)).await else {
            return Ok(Finished::default());
        };
        let (folder, logs) = prepared?;
        let mut environment = script.environment.clone();
        let mut result_file = None;
        if let Some(variable) = &script.result_variable {
            let path = home.create_file("result").await?;
            environment.insert(variable.clone(), path.to_string_lossy().into_owned());
            result_file = Some(path);
        }
        let mut wrapper = start_wrapper(home, &folder, &script.text, &environment, &logs).await?;
        let pid = spawning::pid_of(&wrapper)?;
        let stdout = wrapper.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;

        let mut lines = BufReader::new(stdout).lines();
        let reported = timeout(script.timeout, lines.next_line());
        let exit_code = match stop.run_until_cancelled(reported).await {
            Some(Ok(Ok(Some(line)))) => line.parse().ok(),
            // It was stopped or timed out, or its wrapper was killed.
            _ => None,
        };
        if exit_code.is_none() {
            kill_with_descendants(pid, wrapper).await;
        } else if !Tree::below(pid).processes.is_empty() {
            self.wrappers.lock().insert(pid, wrapper);
        }
        let limit = script.max_stream_bytes.unwrap_or(KEPT_OUTPUT_BYTES);
        let home = home.clone();
        spawn_blocking(move || {
            // The script may have removed the file, or put something else in its place.
            let result = result_file.and_then(|path| home.as_user(|| read_head(&path)).ok());
            let stderr = logs.stderr.map(|log| read_tail(&log, limit));
            Ok(Finished {
                exit_code,
                stdout: read_tail(&logs.stdout, limit)?,
                stderr: stderr.transpose()?.unwrap_or_default(),
                result: result.unwrap_or_default(),
            })
        })
        .await?
    }
}

/// Keeps every running job, and the latest finished ones that can be asked for again.
fn forget_old_results(jobs: &mut Vec<Job>) {
    jobs.retain(|job| job.is_running() || !job.request_id.is_empty());
    while jobs.iter().filter(|job| !job.is_running()).count() > KEPT_RESULTS
        && let Some(oldest) = jobs.iter().position(|job| !job.is_running())
    {
        jobs.remove(oldest);
    }
}

/// Finds the script's folder, and makes its logs.
async fn prepare(home: &Arc<Home>, script: &Script) -> io::Result<(PathBuf, Logs)> {
    let folder = home.starting_folder().await?;
    let are_apart = script.max_stream_bytes.is_some();
    let logs = spawn_blocking(move || {
        io::Result::Ok(Logs {
            stdout: tempfile::tempfile()?,
            stderr: are_apart.then(tempfile::tempfile).transpose()?,
        })
    });
    Ok((folder, logs.await??))
}

async fn start_wrapper(
    home: &Home,
    folder: &Path,
    script: &str,
    environment: &BTreeMap<String, String>,
    logs: &Logs,
) -> io::Result<Child> {
    let bash = &home.programs.bash;
    let mut command = home.command(bash, folder);
    command.args(["-c", WRAPPER]).arg(bash).arg(script);
    command.envs(environment);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(logs.stderr.as_ref().unwrap_or(&logs.stdout).try_clone()?);
    let output = FdMapping {
        parent_fd: logs.stdout.try_clone()?.into(),
        child_fd: 3,
    };
    command
        .fd_mappings(vec![output])
        .map_err(io::Error::other)?;
    command.kill_on_drop(false);
    spawning::host_commands(&mut command, None);
    spawning::spawn(command).await
}

async fn kill_with_descendants(pid: Pid, mut wrapper: Child) {
    // Stopped, the wrapper starts nothing more. It dies last, because it adopts those that left its group.
    let _ = kill_process(pid, Signal::STOP);
    closing::kill_all_below(&[pid]).await;
    let _ = kill_process_group(pid, Signal::KILL);
    let _ = wrapper.wait().await;
}

/// Reads by offset, since the file's position is shared with whatever still writes to it.
fn read_tail(log: &File, limit: u64) -> io::Result<Bytes> {
    let size = log.metadata()?.len();
    let start = size.saturating_sub(limit);
    let mut tail = vec![0; (size - start) as usize];
    let length = log.read_at(&mut tail, start)?;
    tail.truncate(length);
    Ok(tail.into())
}

fn read_head(path: &Path) -> io::Result<Bytes> {
    // A pipe would block.
    let flags = OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mut head = Vec::new();
    file.take(KEPT_RESULT_BYTES).read_to_end(&mut head)?;
    Ok(head.into())
}
