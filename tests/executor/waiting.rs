//! A wait ends early on proof, says why, and otherwise lasts its whole duration.

use std::time::Duration;

use deckhand_proto::v1::{Activity, InterruptRequest, SendKeysRequest};
use deckhand_tests::{Executor, LONG, Terminal, process, until};

use crate::{NOBODY, is_root};

async fn without_syscall_evidence() -> Terminal {
    let executor = Executor::start(&["--no-syscall-evidence"]).await;
    executor.open().await
}

async fn with_and_without_evidence() -> [Terminal; 2] {
    [Terminal::start().await, without_syscall_evidence().await]
}

#[tokio::test]
async fn ends_at_the_prompt_with_the_exit_code() {
    for mut terminal in with_and_without_evidence().await {
        let step = terminal.run("sleep 0.2; echo $((9*9))\n").await;
        step.shows(&["81"]).is_at_prompt(0);
        terminal.run("sh -c 'exit 7'\n").await.is_at_prompt(7);
        terminal.run("no-such-program\n").await.is_at_prompt(127);
        terminal.run("true\n").await.is_at_prompt(0);
    }
}

#[tokio::test]
async fn covers_every_line_typed() {
    for mut terminal in with_and_without_evidence().await {
        let lines = "cd .\n\n# note\nsleep 0.3\necho $((9*9))\nsleep 0.1; false\n";
        terminal.run(lines).await.shows(&["81"]).is_at_prompt(1);
    }
}

#[tokio::test]
async fn covers_work_that_the_shell_does_itself() {
    for mut terminal in with_and_without_evidence().await {
        let keys = "for ((i = 0; i < 50000; i++)); do :; done; echo $i\n";
        terminal.run(keys).await.shows(&["50000"]);
        let step = terminal.run("read -t 0.3 x; echo $((9*9))\n").await;
        step.shows(&["81"]);
        let step = terminal.run("read -n 1 -t 0.3 x; echo $((9*9))\n").await;
        step.shows(&["81"]);
        let step = terminal.run("echo $(sleep 0.3; echo $((9*9)))\n").await;
        step.shows(&["81"]);
    }
}

#[tokio::test]
async fn text_with_no_newline_brings_no_exit_code() {
    for mut terminal in with_and_without_evidence().await {
        terminal.run("false\n").await.is_at_prompt(1);
        let state = terminal.run("echo half").await.state;
        assert_eq!(state.activity(), Activity::AtPrompt);
        assert_eq!(state.exit_code, None);
        terminal.run("Enter").await.shows(&["half"]).is_at_prompt(0);
    }
}

#[tokio::test]
async fn an_open_quote_is_an_unfinished_command() {
    for mut terminal in with_and_without_evidence().await {
        let step = terminal.run("echo 'one\n").await;
        step.waits_in("bash");
        assert!(step.state.unfinished_command);
        let step = terminal.run("two'\n").await;
        step.shows(&["one", "two"]).is_at_prompt(0);
    }
}

#[tokio::test]
async fn ends_when_a_repl_wants_input() {
    let mut terminal = Terminal::start().await;
    let step = terminal.run("python3\n").await;
    step.waits_in("python3").mentions(">>>");
    let step = terminal.run("__import__('time').sleep(0.3) or 9*9\n").await;
    step.shows(&["81"]).waits_in("python3");
    let step = terminal.run("sum(range(10**7))\n").await;
    step.shows(&["49999995000000"]);
    terminal.run("C-d").await.is_at_prompt(0);
}

#[tokio::test]
async fn ends_when_a_repl_with_an_event_loop_wants_input() {
    let mut terminal = Terminal::start().await;
    // Its memory reducer would keep a timer going for many seconds.
    let started = terminal.run("node --no-memory-reducer\n").await;
    assert_eq!(started.state.activity(), Activity::WaitingForInput);
    let keys = "void setTimeout(() => console.log(9*9), 300)\n";
    terminal.run(keys).await.mentions("81");
    terminal.run(".exit\n").await.is_at_prompt(0);
}

#[tokio::test]
async fn ends_when_a_debugger_wants_input() {
    let mut terminal = Terminal::start().await;
    terminal.write(
        "slow.py",
        "import time\ntime.sleep(0.3)\nanswer = 9 * 9\nprint('end')\n",
    );
    let step = terminal.run("python3 -m pdb slow.py\n").await;
    step.waits_in("python3");
    let step = terminal.run("until 4\np answer\n").await;
    step.shows(&["81"]).waits_in("python3");
    terminal.run("quit\n").await.is_at_prompt(0);

    let step = terminal.run("gdb -q -nx --args sleep 0.3\n").await;
    step.waits_in("gdb");
    let step = terminal.run("run\n").await;
    step.mentions("exited normally").waits_in("gdb");
    let step = terminal.run("starti\n").await;
    step.mentions("Program stopped").waits_in("gdb");
    let step = terminal.run("continue\n").await;
    step.mentions("exited normally").waits_in("gdb");
}

#[tokio::test]
async fn ends_when_an_editor_wants_input() {
    let mut terminal = Terminal::start().await;
    let step = terminal.run("nano one\n").await;
    step.waits_in("nano").has_on_screen("GNU nano");
    for keys in ["from nano", "C-x", "y"] {
        terminal.run(keys).await.waits_in("nano");
    }
    terminal.run("Enter").await.is_at_prompt(0);
    assert_eq!(terminal.file("one"), "from nano\n");

    let keys = "vim --clean --cmd 'set updatetime=100' two\n";
    terminal.run(keys).await.waits_in("vim");
    let step = terminal.run("ifrom vim").await;
    step.has_on_screen("-- INSERT --");
    terminal.run("Escape").await.waits_in("vim");
    terminal.run(":wq\n").await.is_at_prompt(0);
    assert_eq!(terminal.file("two"), "from vim\n");
}

#[tokio::test]
async fn ends_at_a_question() {
    let mut terminal = Terminal::start().await;
    let keys = "echo new > a; echo old > b; cp -i a b\n";
    let step = terminal.run(keys).await;
    step.mentions("overwrite").waits_in("cp");
    terminal.run("y\n").await.is_at_prompt(0);
    assert_eq!(terminal.file("b"), "new\n");
    let step = terminal.run("read -p 'Name? ' name\n").await;
    step.waits_in("bash");
    assert!(!step.state.unfinished_command);
    terminal.run("x\ncat | tr a-z A-Z\n").await.waits_in("cat");
    let step = terminal.run("loud\n\x04").await;
    step.shows(&["LOUD"]).is_at_prompt(0);
}

#[tokio::test]
async fn ends_at_a_password_prompt_and_the_password_is_not_shown() {
    let mut terminal = Terminal::start().await;
    let ask = "python3 -c 'import getpass; print(len(getpass.getpass()))' < /dev/null\n";
    let step = terminal.run(ask).await;
    step.shows(&["Password:"]).waits_in("python3");
    let step = terminal.run("swordfish\n").await;
    step.shows(&["9"]).lacks("swordfish").is_at_prompt(0);
}

#[tokio::test]
async fn ends_in_nested_shells() {
    let mut terminal = Terminal::start().await;
    for (command, shell) in [("bash --norc\n", "bash"), ("env -i /bin/dash\n", "dash")] {
        terminal.run(command).await.waits_in(shell);
        let step = terminal.run("sleep 0.2; echo $((9*9))\n").await;
        step.shows(&["81"]).waits_in(shell);
    }
    terminal.run("exit\n").await.waits_in("bash");
    terminal.run("exit 3\n").await.is_at_prompt(3);
}

#[tokio::test]
async fn survives_changes_to_the_prompt() {
    for mut terminal in with_and_without_evidence().await {
        let keys = "python3 -m venv --without-pip env && . env/bin/activate\n";
        terminal.run(keys).await.mentions("(env)");
        terminal.run("sleep 0.1; (exit 4)\n").await.is_at_prompt(4);
        let keys = "deactivate; PS1='% '; set -u; (exit 5)\n";
        terminal.run(keys).await.is_at_prompt(5);
        let step = terminal.run("PROMPT_COMMAND='PS1=$PWD'; (exit 6)\n").await;
        step.is_at_prompt(6);
        let step = terminal.run("unset PROMPT_COMMAND; (exit 7)\n").await;
        step.is_at_prompt(7);
    }
}

#[tokio::test]
async fn ends_when_the_marks_are_gone_altogether() {
    let mut terminal = Terminal::start().await;
    terminal.run("unset PROMPT_COMMAND PS0; PS1='% '\n").await;
    let step = terminal.run("sleep 0.2; echo $((9*9)); false\n").await;
    assert_eq!(step.shows(&["81"]).state.exit_code, None);
    terminal.run("exec bash --norc\n").await;
    let step = terminal.run("sleep 0.2; echo $((9*9)); false\n").await;
    assert_eq!(step.shows(&["81"]).state.exit_code, None);
}

#[tokio::test]
async fn is_not_fooled_by_a_printed_prompt() {
    for mut terminal in with_and_without_evidence().await {
        let forged = r"printf '\e]133;D;0\a\e]133;A\a$ \e]133;B\a\n'; sleep 0.3; echo $((9*9))";
        terminal.run(&format!("{forged}\n")).await.shows(&["81"]);
        let keys = "echo \"${PS1@P}\"; sleep 0.3; echo $((9*9))\n";
        terminal.run(keys).await.shows(&["81"]);
    }
}

#[tokio::test]
async fn is_whole_after_a_new_job_or_daemon() {
    for mut terminal in with_and_without_evidence().await {
        for command in [
            "sleep 60 &\n",
            "(sleep 60 &)\n",
            "setsid -f sleep 60\n",
            "nohup sleep 60 & true\n",
        ] {
            terminal.step(command, 0.4).await.was_whole();
            terminal.run("true\n").await.is_at_prompt(0);
        }
    }
}

#[tokio::test]
async fn ends_while_an_old_job_prints() {
    for mut terminal in with_and_without_evidence().await {
        let job = "while sleep 0.02; do echo tick; done &\n";
        terminal.step(job, 0.3).await;
        for _ in 0..5 {
            let step = terminal.run("sleep 0.1; echo $((9*9))\n").await;
            step.shows(&["81"]).is_at_prompt(0);
        }
    }
}

#[tokio::test]
async fn ends_while_an_old_job_floods() {
    let mut terminal = Terminal::start().await;
    terminal.step("yes &\n", 0.3).await;
    let step = terminal.run("sleep 0.1; touch done; (exit 3)\n").await;
    step.is_at_prompt(3);
    assert!(terminal.path("done").exists());
}

#[tokio::test]
async fn goes_on_while_a_reader_awaits_something_else_too() {
    let programs = [
        "import select; select.select([0], [], [], 0.4); print(9*9)",
        "import select; p = select.poll(); p.register(0); p.poll(400); print(9*9)",
        "import select; p = select.epoll(); p.register(0); p.poll(0.4); print(9*9)",
        "import os, threading; threading.Timer(0.4, lambda: (print(9*9), os._exit(0))).start(); input()",
        "import os, select; select.select([0, os.popen('sleep 0.4')], [], []); print(9*9)",
        "import select, socket, subprocess\na, b = socket.socketpair()\n\
         subprocess.Popen('sleep 0.4; echo', shell=True, stdout=b)\nselect.select([0, a], [], []); print(9*9)",
    ];
    let mut terminal = Terminal::start().await;
    for program in programs {
        terminal.write("reader.py", program);
        let step = terminal.run("python3 reader.py\n").await;
        step.shows(&["81"]).is_at_prompt(0);
    }
    let step = terminal.run("timeout --foreground 0.4 cat\n").await;
    step.is_at_prompt(124);
}

#[tokio::test]
async fn is_whole_for_a_client_of_a_socket() {
    let mut terminal = Terminal::start().await;
    terminal.write(
        "client.py",
        "import select, socket\nselect.select([0, *socket.socketpair()], [], [])",
    );
    terminal.begin("python3 client.py\n", "python3").await;
    let step = terminal.step("", 1.0).await;
    step.was_whole();
    assert_eq!(step.state.activity(), Activity::Running);
}

#[tokio::test]
async fn is_whole_in_a_repl_without_syscall_evidence() {
    let mut terminal = without_syscall_evidence().await;
    terminal.step("cat\n", 0.5).await.was_whole();
    terminal.run("C-d").await.is_at_prompt(0);
}

#[tokio::test]
async fn says_what_is_still_running_and_for_how_long() {
    for mut terminal in with_and_without_evidence().await {
        terminal.begin("sleep 60\n", "sleep").await;
        terminal.step("", 0.3).await.was_whole();
        let state = terminal.step("", 0.3).await.was_whole().state.clone();
        assert_eq!(state.activity(), Activity::Running);
        assert_eq!(state.program, "sleep");
        assert!((0.6..LONG).contains(&state.running_seconds), "{state:?}");
    }
}

#[tokio::test]
async fn empty_keystrokes_wait_for_the_running_command() {
    for mut terminal in with_and_without_evidence().await {
        let command = "until [ -e go ]; do sleep 0.05; done; sleep 0.2; echo $((9*9))\n";
        terminal.step(command, 0.1).await.was_whole();
        terminal.write("go", "");
        terminal.run("").await.shows(&["81"]).is_at_prompt(0);
    }
}

#[tokio::test]
async fn empty_keystrokes_at_an_idle_prompt_wait_in_full() {
    let mut terminal = Terminal::start().await;
    terminal.step("", 0.3).await.was_whole();
    terminal.run("true\n").await;
    let step = terminal.step("", 0.3).await;
    step.was_whole();
    assert_eq!(step.state.exit_code, None);
}

#[tokio::test]
async fn is_whole_when_asked_to_be() {
    let mut terminal = Terminal::start().await;
    let request = SendKeysRequest {
        wait_in_full: true,
        ..terminal.keys("true\n", 0.4)
    };
    assert!(terminal.try_send(request).await.unwrap().waited_seconds >= 0.4);
}

#[tokio::test]
async fn ends_when_a_command_has_run_too_long() {
    let mut terminal = Terminal::start().await;
    let limited = |request| SendKeysRequest {
        max_command_seconds: Some(1.0),
        ..request
    };
    let request = limited(terminal.keys("sleep 600\n", LONG));
    let sent = terminal.try_send(request).await.unwrap();
    assert!(sent.waited_seconds < LONG);
    assert!(sent.state.unwrap().running_seconds >= 1.0);
    let request = limited(terminal.keys("C-c", LONG));
    let sent = terminal.try_send(request).await.unwrap();
    assert_eq!(sent.state.unwrap().exit_code, Some(130));
}

#[tokio::test]
async fn an_interrupt_ends_the_wait_and_the_command() {
    let mut terminal = Terminal::start().await;
    let mut client = terminal.client.clone();
    let request = terminal.keys("sh -c 'echo $$ > pid; exec sleep 600'\n", LONG);
    let waiting =
        tokio::spawn(async move { client.send_keys(request).await.unwrap().into_inner() });
    let command = terminal.pid_in("pid").await;
    let interrupt = InterruptRequest {
        session_id: terminal.id(),
        stop_scripts: false,
    };
    terminal.client.interrupt(interrupt).await.unwrap();
    assert!(waiting.await.unwrap().waited_seconds < LONG);
    until("the command ends", async || !process::is_alive(command)).await;
    terminal.run("echo $?\n").await.shows(&["130"]);
}

#[tokio::test]
async fn ends_for_an_executor_that_is_not_root() {
    let executor = if is_root() {
        Executor::start_as(NOBODY).await
    } else {
        Executor::start(&[]).await
    };
    let mut terminal = executor.open().await;
    terminal.run("sleep 0.2; ((UID))\n").await.is_at_prompt(0);
    terminal.run("head -1\n").await.waits_in("head");
}

#[tokio::test]
async fn an_idle_session_wakes_no_process() {
    let mut terminal = Terminal::start().await;
    terminal.run("seq 1000\n").await;
    let mut pids = process::descendants(terminal.executor.pid);
    pids.push(terminal.executor.pid);
    let wakeups = || pids.iter().map(|pid| process::wakeups(*pid)).sum::<u64>();
    until("two seconds pass with no wake-up", async || {
        let before = wakeups();
        tokio::time::sleep(Duration::from_secs(2)).await;
        wakeups() == before
    })
    .await;
}
