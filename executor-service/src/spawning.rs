//! Starting a session's processes.

use std::{
    io,
    process::{Output, Stdio},
    sync::{LazyLock, mpsc},
    thread,
};

use rustix::process::{Pid, Signal};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    sync::oneshot,
};

struct Job {
    command: Command,
    runtime: Handle,
    result: oneshot::Sender<io::Result<Child>>,
}

/// The one thread that starts every process of every session. There are three reasons for it:
///
/// - A spawn holds up its thread, for longer the more sessions there are.
/// - The signal for a parent's death comes when the spawning thread ends, as those of a pool do.
/// - The main thread can reap orphans without touching another thread's children; see `orphans`.
static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    thread::spawn(move || {
        for mut job in queue {
            let _context = job.runtime.enter();
            let child = job.command.spawn();
            // Its copies of the child's pipes must be closed before anyone waits for their end.
            drop(job.command);
            let _ = job.result.send(child);
        }
    });
    jobs
});

pub async fn spawn(command: Command) -> io::Result<Child> {
    let (result, spawned) = oneshot::channel();
    let job = Job {
        command,
        runtime: Handle::current(),
        result,
    };
    let _ = SPAWNER.send(job);
    spawned.await.map_err(io::Error::other)?
}

/// Runs a program to its end, with no input.
pub async fn output(mut command: Command) -> io::Result<Output> {
    command.stdin(Stdio::null()).kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    spawn(command).await?.wait_with_output().await
}

pub fn pid_of(child: &Child) -> io::Result<Pid> {
    child
        .id()
        .and_then(|id| Pid::from_raw(id.cast_signed()))
        .ok_or(io::ErrorKind::NotFound.into())
}

/// Readies a process to have the user's commands below it. As a subreaper, it keeps their daemons its descendants.
pub fn host_commands(command: &mut Command, when_executor_dies: Option<Signal>) {
    #[allow(unsafe_code, reason = "these can only be set from inside the child")]
    // SAFETY: the closure makes only system calls and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            // An executor that was started with `nohup` or `&` ignores these, and commands would inherit that.
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            rustix::process::set_parent_process_death_signal(when_executor_dies)?;
            Ok(())
        });
    }
}
