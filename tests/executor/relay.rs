//! `deckhand-executor stdio`: gRPC over a command's pipes, to terminals that outlive the command.

use std::os::unix::net::UnixStream;

use deckhand_proto::{address::Address, reason::Reason, v1::OpenSessionRequest};
use deckhand_tests::{Executor, Terminal, connect, executor_binary, process, until};
use rustix::process::Signal;

#[tokio::test]
async fn a_terminal_survives_its_pipe_and_a_clearing_of_the_temporary_folder() {
    // Only its folders are used: the relay starts an executor of its own.
    let scratch = Executor::start(&[]).await;
    let tmux = std::env::var("DECKHAND_TMUX")
        .map_or(String::new(), |tmux| format!("DECKHAND_TMUX='{tmux}'"));
    let address = Address::Exec(format!(
        "cd '{}'; echo $$ > relay; exec env -i {tmux} PATH=/usr/bin:/bin HOME=../home TMPDIR='{}' '{}' stdio",
        scratch.path("work").display(),
        scratch.path("tmp").display(),
        executor_binary().display(),
    ));
    let request = OpenSessionRequest {
        grace_seconds: Some(60.0),
        ..Default::default()
    };
    let mut terminal = Terminal::open(scratch.clone(), connect(&address), request)
        .await
        .unwrap();
    terminal
        .run("kept=81; rm -rf \"${TMPDIR:?}\"/*; test -e \"$INPUTRC\"\n")
        .await
        .is_at_prompt(0);

    process::signal(terminal.pid_in("relay").await, Signal::KILL);
    until("the channel has run the command again", async || {
        terminal
            .try_read(terminal.reading())
            .await
            .is_err_and(|status| Reason::NOT_ATTACHED.is(&status))
    })
    .await;
    terminal
        .reattach(&mut terminal.client.clone(), 0)
        .await
        .unwrap();
    terminal.run("echo $kept\n").await.shows(&["81"]);
    terminal.close().await;

    let files = scratch
        .temporary_files()
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap());
    let socket = files
        .flatten()
        .find_map(|file| UnixStream::connect(file.path()).ok())
        .unwrap();
    socket.set_nonblocking(true).unwrap();
    let detached = tokio::net::UnixStream::from_std(socket)
        .unwrap()
        .peer_cred()
        .unwrap()
        .pid()
        .unwrap();
    process::signal(detached, Signal::TERM);
}
