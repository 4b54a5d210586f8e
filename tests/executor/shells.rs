//! The shell stays bash, and text stays text in the shells that it starts.

use std::fs;

use deckhand_proto::v1::OpenSessionRequest;
use deckhand_tests::{Executor, LONG, Sshd, Terminal};

use crate::is_root;

const MAKEFILE: &str = "all:\n\tcc\t-o x\n\t\t@echo made\n";

#[tokio::test]
async fn start_up_files_cannot_take_the_shell_away() {
    let executor = Executor::start(&[]).await;
    for (taking, keeps_settings) in [
        ("exec fish", true),
        ("fish", true),
        ("(exit 1; touch ~/.hush); test -e ~/.hush && mine=", true),
        ("exec tmux new", true),
        ("zsh -f; exit", true),
        ("tmux -f /dev/null new", true),
        ("read -p 'Update? '", true),
        ("exit 1", true),
        ("builtin exec zsh -f", false),
    ] {
        fs::write(
            executor.path("home/.bashrc"),
            format!("mine=kept\n{taking}\n"),
        )
        .unwrap();
        let mut terminal = executor.open().await;
        let expected = if keeps_settings { "<kept>" } else { "<>" };
        for restart in ["true\n", "exec bash\n", "exit\n"] {
            terminal.run(restart).await;
            let step = terminal.run("echo \"<$mine>\"; (exit 7)\n").await;
            step.shows(&[expected]).is_at_prompt(7);
        }
    }
}

#[tokio::test]
async fn exec_bash_keeps_exit_codes_and_other_uses_of_exec_are_left_alone() {
    let mut terminal = Terminal::start().await;
    for restart in [
        "exec /bin/bash",
        "cd . && exec \"$SHELL\" -l",
        "exec $BASH -i",
    ] {
        terminal.run(&format!("old=1; {restart}\n")).await;
        let step = terminal.run("echo \"<$old>\"; (exit 7)\n").await;
        step.shows(&["<>"]).is_at_prompt(7);
    }
    let redirected =
        "exec 3> file; : last; echo $_ >&3; exec 3>&-; false | true; echo ${PIPESTATUS[*]}\n";
    terminal.run(redirected).await.shows(&["1 0"]);
    assert_eq!(terminal.file("file"), "last\n");
    terminal.run("exec zsh -f\n").await.waits_in("zsh");
}

#[tokio::test]
async fn the_final_environment_wins_over_start_up_files() {
    let executor = Executor::start(&[]).await;
    fs::write(executor.path("home/.bashrc"), "export PAGER=less").unwrap();
    let request = OpenSessionRequest {
        final_env: [("PAGER".into(), "it's $x".into())].into(),
        ..Default::default()
    };
    let mut terminal = executor.try_open(request).await.unwrap();
    terminal.run("printenv PAGER\n").await.shows(&["it's $x"]);
}

#[tokio::test]
async fn tabs_and_exclamation_marks_are_text_in_shells_that_lack_the_sessions_settings() {
    let mut shells = vec!["env -i TERM=dumb bash --norc", "zsh -f"];
    if is_root() {
        shells.extend([
            "su -s /bin/bash nobody",
            "sudo bash --norc",
            "sudo -u nobody bash",
        ]);
    }
    let heredoc = format!("cat > a <<'E'\n{MAKEFILE}E\n");
    let exclaim = "(exit 3)\necho $? > code; echo \"hi!there\n!!\" > b\n";
    for shell in shells {
        for is_typed_ahead in [false, true] {
            let mut terminal = Terminal::for_a_model(&[]).await;
            let duration = if is_typed_ahead { 0.0 } else { LONG };
            for keys in [&format!("{shell}\n"), "sleep 0.3\n", &heredoc] {
                terminal.send(keys, duration).await;
            }
            let step = terminal.run(exclaim).await;
            assert_eq!(terminal.file("code"), "3\n", "{shell}: {step:#?}");
            assert_eq!(terminal.file("a"), MAKEFILE, "{shell}: {step:#?}");
            assert_eq!(terminal.file("b"), "hi!there\n!!\n", "{shell}: {step:#?}");
        }
    }
}

#[tokio::test]
async fn tabs_are_text_over_ssh() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    let sshd = Sshd::start(&terminal.executor).await;
    terminal.run(&sshd.login).await;
    let body = MAKEFILE.repeat(300);
    let step = terminal
        .run(&format!("sleep 2.5\ncat > a <<'E'\n{body}E\n"))
        .await;
    assert_eq!(terminal.file("a"), body);
    step.mentions("lines as typed");
    terminal.run(&format!("cat > b\n{MAKEFILE}\x04")).await;
    assert_eq!(terminal.file("b"), MAKEFILE);
}

#[tokio::test]
async fn a_line_that_another_program_reads_is_reported() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    let mut diverted = async |batch: &[(&str, f64)]| {
        let mut sequences = Vec::new();
        for (keys, duration) in batch {
            let request = terminal.keys(keys, *duration);
            sequences.push(request.sequence);
            terminal.try_send(request).await.unwrap();
        }
        let diversions = terminal.read().await.diversions.into_iter();
        let index = |sequence| sequences.binary_search(&sequence).unwrap();
        let found = diversions
            .map(|diversion| format!("{} {}", index(diversion.sequence), diversion.program));
        found.collect::<Vec<_>>()
    };
    let pager = [("seq 999 | less\n", LONG), ("j\n", LONG), ("q", LONG)];
    assert_eq!(diverted(&pager).await, ["1 less"]);
    let typed_ahead = [("sleep 0.3; cat\n", 0.0), ("ls\n", LONG), ("C-d", LONG)];
    assert_eq!(diverted(&typed_ahead).await, ["1 cat"]);
    assert_eq!(diverted(&[("read x\nls\n", LONG)]).await, ["0 "]);
    let to_shells = [
        ("sleep 0.3\n", 0.0),
        ("true\n\nif true\nthen :\nfi\n", LONG),
        ("bash --norc\n", LONG),
        ("cat\n", LONG),
        ("C-d", LONG),
        ("exit\n", LONG),
    ];
    assert_eq!(diverted(&to_shells).await, [""; 0]);
}
