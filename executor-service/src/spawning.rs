//! Starting a session's processes.

use std::{
    io,
    sync::{LazyLock, mpsc},
    thread,
};

use rustix::process::{Pid, Signal};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    sync::oneshot,
};

type Job = (Command, Handle, oneshot::Sender<io::Result<Child>>);

/// A spawn holds up its thread for longer the more sessions there are, so tmux is started from one that serves
/// none. It is not one of a pool: the signal for a parent's death comes when the spawning thread ends.
static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    thread::spawn(move || {
        for (mut command, runtime, answer) in queue {
            let _within = runtime.enter();
            let _ = answer.send(command.spawn());
        }
    });
    jobs
});

pub async fn spawn(command: Command) -> io::Result<Child> {
    let (answer, spawned) = oneshot::channel();
    let _ = SPAWNER.send((command, Handle::current(), answer));
    spawned.await.map_err(io::Error::other)?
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
            // An executor that was started with `nohup` or `&` would pass on its deafness to them.
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                libc::signal(signal, libc::SIG_DFL);
            }
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            Ok(rustix::process::set_parent_process_death_signal(
                when_executor_dies,
            )?)
        });
    }
}
