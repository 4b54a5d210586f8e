//! A session belongs to one connection at a time, and outlives it for its grace period.

use deckhand_proto::{reason::Reason, v1::*};
use deckhand_tests::{Executor, LONG, Terminal, process, until};

use crate::assert_refused;

#[tokio::test]
async fn a_second_connection_is_refused_a_session() {
    let mut terminal = Terminal::start().await;
    let mut other = terminal.executor.connect();
    let keys = terminal.keys("touch ran\n", LONG);
    let id = || terminal.id();
    let script = "touch ran".to_owned();
    let upload = futures::stream::iter([UploadRequest {
        session_id: id(),
        ..Default::default()
    }]);
    for result in [
        other.send_keys(keys).await.map(drop),
        other.read_output(terminal.reading()).await.map(drop),
        other
            .interrupt(InterruptRequest {
                session_id: id(),
                stop_scripts: false,
            })
            .await
            .map(drop),
        other
            .run_script(RunScriptRequest {
                session_id: id(),
                script,
                ..Default::default()
            })
            .await
            .map(drop),
        other.upload(upload).await.map(drop),
        other
            .download(DownloadRequest {
                session_id: id(),
                path: ".".into(),
            })
            .await
            .map(drop),
        other
            .close_session(CloseSessionRequest { session_id: id() })
            .await
            .map(drop),
    ] {
        assert_refused(result, Reason::NOT_ATTACHED);
    }
    terminal.run("test -e ran\n").await.is_at_prompt(1);
}

#[tokio::test]
async fn reattaching_needs_the_secret() {
    let mut terminal = Terminal::start().await;
    for secret in [String::new(), "0".repeat(terminal.session.secret.len())] {
        let request = ReattachRequest {
            session_id: terminal.id(),
            secret,
            epoch: 9,
        };
        assert_refused(
            terminal.executor.connect().reattach(request).await,
            Reason::WRONG_SECRET,
        );
    }
    terminal.run("true\n").await.is_at_prompt(0);
}

#[tokio::test]
async fn a_new_connection_finds_the_shell_and_its_output_as_they_were() {
    let mut terminal = Terminal::start().await;
    terminal.send("kept=81; echo $((8*8))\n", LONG).await;
    terminal.client = terminal.executor.connect();
    assert_refused(
        terminal.try_read(terminal.reading()).await,
        Reason::NOT_ATTACHED,
    );
    assert_eq!(
        terminal
            .reattach(&mut terminal.client.clone(), 0)
            .await
            .unwrap(),
        1
    );
    terminal.run("echo $kept\n").await.shows(&["64", "81"]);
}

#[tokio::test]
async fn a_higher_epoch_fences_the_driver_before_it() {
    let request = OpenSessionRequest {
        request_id: "run".into(),
        epoch: 1,
        ..Default::default()
    };
    let mut terminal = Executor::start(&[])
        .await
        .try_open(request.clone())
        .await
        .unwrap();
    let mut old = terminal.client.clone();
    let mut new = terminal.executor.connect();
    terminal.reattach(&mut new, 2).await.unwrap();
    assert_refused(
        old.send_keys(terminal.keys("touch ran\n", LONG)).await,
        Reason::FENCED,
    );
    assert_refused(
        old.close_session(CloseSessionRequest {
            session_id: terminal.id(),
        })
        .await,
        Reason::FENCED,
    );
    assert_refused(old.open_session(request).await, Reason::FENCED);
    assert_refused(
        terminal.reattach(&mut terminal.executor.connect(), 1).await,
        Reason::FENCED,
    );
    terminal.client = new;
    terminal.run("test -e ran\n").await.is_at_prompt(1);
}

#[tokio::test]
async fn a_session_with_no_connection_closes_after_its_grace() {
    let executor = Executor::start(&["--grace", "0.2s"]).await;
    let mut connected = executor.open().await;
    let mut dropped = executor.open().await;
    dropped.run("echo $$ > pid\n").await;
    let shell = dropped.pid_in("pid").await;
    drop(dropped);
    until("it closes", async || {
        executor.capacity().await.open_sessions == 1
    })
    .await;
    assert!(!process::is_alive(shell));
    connected.run("true\n").await.is_at_prompt(0);
}

#[tokio::test]
async fn a_session_with_a_longer_grace_keeps_its_servers_running() {
    let executor = Executor::start(&["--grace", "0s"]).await;
    let request = OpenSessionRequest {
        grace_seconds: Some(3600.0),
        ..Default::default()
    };
    let mut kept = executor.try_open(request).await.unwrap();
    let other = executor.open().await;
    kept.send("sleep 600 & echo $! > pid\n", 0.1).await;
    kept.client = executor.connect();
    drop(other);
    until("the other closes", async || {
        executor.capacity().await.open_sessions == 1
    })
    .await;
    assert!(process::is_alive(kept.pid_in("pid").await));
    kept.reattach(&mut kept.client.clone(), 0).await.unwrap();
    kept.run("jobs\n").await.mentions("Running");
}

#[tokio::test]
async fn reattaching_stops_the_grace_from_running_out() {
    let mut terminal = Executor::start(&["--grace", "2s"]).await.open().await;
    terminal.client = terminal.executor.connect();
    terminal
        .reattach(&mut terminal.client.clone(), 0)
        .await
        .unwrap();
    terminal.run("sleep 2.5\n").await.is_at_prompt(0);
}
