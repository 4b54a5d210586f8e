//! Scripts run beside the terminal, and leave no trace in it.

use deckhand_proto::v1::{RunScriptRequest, RunScriptResponse};
use deckhand_tests::{Executor, Terminal, process, until};

async fn run_as(terminal: &mut Terminal, request: RunScriptRequest) -> RunScriptResponse {
    let request = RunScriptRequest {
        session_id: terminal.id(),
        ..request
    };
    terminal
        .client
        .run_script(request)
        .await
        .unwrap()
        .into_inner()
}

fn script(text: &str) -> RunScriptRequest {
    RunScriptRequest {
        script: text.to_owned(),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_script_starts_as_the_session_did_whatever_the_shell_has_done() {
    let mut terminal = Terminal::start().await;
    terminal.run("cd /; export CHANGED=1; cat\n").await;
    let ran = run_as(
        &mut terminal,
        script("echo ${CHANGED-same} ${PWD##*/}; cat; echo oops >&2; exit 4"),
    )
    .await;
    assert_eq!(
        (ran.exit_code, &*ran.output),
        (Some(4), "same work\noops\n")
    );
    assert_eq!(terminal.read().await.text, "");
}

#[tokio::test]
async fn only_the_end_of_long_output_is_kept() {
    let output = run_as(&mut Terminal::start().await, script("seq 100000"))
        .await
        .output;
    assert!(output.len() == 10_000 && output.ends_with("\n100000\n"));
}

#[tokio::test]
async fn a_repeated_request_runs_nothing() {
    let mut terminal = Terminal::start().await;
    let request = RunScriptRequest {
        request_id: "once".into(),
        ..script("echo x >> log; echo $RANDOM")
    };
    assert_eq!(
        run_as(&mut terminal, request.clone()).await,
        run_as(&mut terminal, request).await
    );
    assert_eq!(terminal.file("log"), "x\n");
}

#[tokio::test]
async fn a_script_past_its_timeout_is_killed_with_its_children() {
    let mut terminal = Terminal::start().await;
    let request = RunScriptRequest {
        timeout_seconds: 2.0,
        ..script("sleep 100 & echo $!; wait")
    };
    let ran = run_as(&mut terminal, request).await;
    assert_eq!(ran.exit_code, None);
    let child = ran.output.lines().next().unwrap().parse().unwrap();
    until("its child ends", async || !process::is_alive(child)).await;
}

#[tokio::test]
async fn closing_ends_a_script_that_still_runs() {
    let mut terminal = Terminal::start().await;
    let request = RunScriptRequest {
        session_id: terminal.id(),
        ..script("echo $$ > pid; sleep 100")
    };
    let mut client = terminal.client.clone();
    let running =
        tokio::spawn(async move { client.run_script(request).await.unwrap().into_inner() });
    let script = terminal.pid_in("pid").await;
    terminal.close().await;
    assert_eq!(running.await.unwrap().exit_code, None);
    until("the script ends", async || !process::is_alive(script)).await;
}

#[tokio::test]
async fn what_a_script_leaves_running_lasts_as_long_as_the_session() {
    for (flags, start) in [
        (&[][..], "sleep 100 &"),
        (&["--reap"], "setsid sleep 100 &"),
    ] {
        let mut terminal = Executor::start(flags).await.open().await;
        let server = run_as(&mut terminal, script(&format!("{start} echo $!")))
            .await
            .output
            .trim()
            .parse()
            .unwrap();
        terminal.run("true\n").await.is_at_prompt(0);
        assert!(process::is_alive(server));
        terminal.close().await;
        until("the server ends", async || !process::is_alive(server)).await;
    }
}
