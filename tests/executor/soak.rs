//! Random batches, each of which must end early, no sooner than its work, with every line once. They go to the
//! session's shell, and to one over ssh, under sudo and in a nested tmux.
//!
//! `DECKHAND_TEST_SOAK_BATCHES=10000` makes it long and keeps every core busy meanwhile.
//! `DECKHAND_TEST_SOAK_SEED` chooses other batches.

use std::{cmp::Reverse, env, hint, process::Command, sync::Once, thread};

use deckhand_proto::v1::{Activity, ReadOutputRequest, SendKeysResponse};
use deckhand_tests::{Executor, LONG, Sshd, Terminal};
use fastrand::Rng;

use crate::is_root;

const DEFAULT_BATCHES: u64 = 200;

/// What lies between the session and the shell that gets the batches.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Direct,
    Ssh,
    Sudo,
    Tmux,
}

/// Batches run in this many sessions at once.
const SESSIONS: u64 = 4;

fn setting(name: &str) -> Option<u64> {
    let value = env::var(format!("DECKHAND_TEST_SOAK_{name}")).ok()?;
    Some(value.parse().unwrap())
}

/// Lines to type, and what they will print. Each printed line holds `@N@`, which no typed line does.
struct Batch {
    rng: Rng,
    lines: Vec<String>,
    /// How many numbers the lines print: from 1 to this, in order.
    printed: u32,
    /// Of the last command.
    exit_code: i32,
}

impl Batch {
    fn new(seed: u64) -> Self {
        let mut batch = Self {
            rng: Rng::with_seed(seed),
            lines: Vec::new(),
            printed: 0,
            exit_code: 0,
        };
        for _ in 0..batch.rng.usize(1..=6) {
            let command = batch.command();
            batch.lines.push(command + "\n");
        }
        batch
    }

    /// A command that prints the next `count` numbers.
    fn print(&mut self, count: u32) -> String {
        self.printed += count;
        match count {
            1 => format!("printf '@%d@\\n' {}", self.printed),
            _ => format!("seq -f @%g@ {} {}", self.printed - count + 1, self.printed),
        }
    }

    fn command(&mut self) -> String {
        let pause = format!("0.0{:02}", self.rng.u8(1..30));
        let size = self.rng.u32(2..400);
        self.exit_code = 0;
        match self.rng.u8(..14) {
            0 => "true".to_owned(),
            1 => {
                self.exit_code = self.rng.i32(1..100);
                format!("(exit {})", self.exit_code)
            }
            2 => self.print(1),
            3 => self.print(size),
            4 => format!("sleep {pause}; {}", self.print(1)),
            5 => format!("{}; sleep {pause}; {}", self.print(size), self.print(1)),
            6 => format!(
                "for ((i = 0; i < {size} * 5; i++)); do :; done; {}",
                self.print(1)
            ),
            7 => format!("{} | (sleep {pause}; cat) | cat", self.print(size)),
            8 => format!("echo \"$(sleep {pause}; {})\"", self.print(1)),
            9 => format!(
                "sh <<'E'\n{}sleep {pause}\n{}\nE",
                "# padding\n".repeat(size as usize),
                self.print(1)
            ),
            10 => format!("if true\nthen\n\t{}\nfi", self.print(1)),
            11 => format!(": {}; {}", "x".repeat(size as usize * 15), self.print(1)),
            12 => format!(
                "printf '\\e]133;D;0\\a$ '; sleep {pause}; {}",
                self.print(1)
            ),
            // A program that reads the line after its own, and no further.
            _ => {
                let answer = self.print(1);
                format!(
                    "eval \"$(head -c {}; sleep {pause})\"\n{answer}",
                    answer.len() + 1
                )
            }
        }
    }

    /// Types it in a few calls, some of which do not wait, and reads at random between them.
    async fn play(&mut self, terminal: &mut Terminal) -> Played {
        let mut shown = String::new();
        let mut keys = String::new();
        let mut last_sent = None;
        for (index, line) in self.lines.iter().enumerate() {
            keys += line;
            let is_last = index + 1 == self.lines.len();
            if !is_last && self.rng.bool() {
                continue;
            }
            let waits = is_last || self.rng.bool();
            let duration = if waits { LONG } else { 0.0 };
            last_sent = Some(terminal.send(&keys, duration).await);
            keys.clear();
            if is_last || (waits && self.rng.bool()) {
                let request = ReadOutputRequest {
                    max_bytes: 1 << 20,
                    ..terminal.reading()
                };
                shown += &terminal.try_read(request).await.unwrap().text;
            }
        }
        Played {
            last_sent: last_sent.unwrap(),
            shown,
        }
    }

    /// Whether each number was shown once, and the last wait ended early in the right state.
    fn is_matched_by(&self, played: &Played, route: Route) -> bool {
        let output = without_echo(&played.shown, &self.lines.concat());
        let numbers = output.lines().filter_map(printed_number);
        let state = played.last_sent.state.as_ref().unwrap();
        let expected = match route {
            Route::Direct => (Activity::AtPrompt, Some(self.exit_code)),
            _ => (Activity::WaitingForInput, None),
        };
        numbers.eq(1..=self.printed)
            && played.last_sent.waited_seconds < LONG
            && (state.activity(), state.exit_code) == expected
    }
}

/// What came of typing a batch.
struct Played {
    last_sent: SendKeysResponse,
    /// The text of all its reads.
    shown: String,
}

/// The tty echoes keys that are typed ahead at once, even in the middle of a line that a program is printing.
fn without_echo(shown: &str, typed: &str) -> String {
    // A padded line is typed in pieces, each with an echo of its own.
    let unpadded = |text: &str| text.replace(": x", "").replace('x', "");
    let typed = unpadded(typed);
    let mut lines: Vec<_> = typed.split_inclusive('\n').collect();
    lines.sort_by_key(|line| Reverse(line.len()));
    lines.dedup();
    let mut output = unpadded(shown);
    for line in lines {
        output = output.replace(line, "");
    }
    output
}

/// The `N` of a line that ends in `@N@`.
fn printed_number(line: &str) -> Option<u32> {
    let (_, number) = line.strip_suffix('@')?.rsplit_once('@')?;
    number.parse().ok()
}

/// Keeps every core busy from now on. The soaks that run at once share this one load.
fn start_load() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            thread::spawn(|| {
                loop {
                    hint::spin_loop()
                }
            });
        }
    });
}

/// A nested tmux draws only a screen, so its lines come from its own history, which is then emptied. They count
/// only if the last of them had reached that screen when the wait ended.
async fn history_of_nested_tmux(terminal: &mut Terminal, socket: &str) -> String {
    let screen = terminal.read().await.screen.unwrap();
    let tmux = |arguments: &[&str]| {
        let output = Command::new("tmux")
            .args(["-S", socket])
            .args(arguments)
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let history = tmux(&["capture-pane", "-p", "-J", "-S", "-"]);
    let visible = tmux(&["capture-pane", "-p"]);
    assert!(
        screen.starts_with(visible.trim_end()),
        "{screen}\n---\n{visible}"
    );
    terminal.run("clear\n").await;
    tmux(&["clear-history"]);
    history
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

async fn soak(route: Route, flags: &[&str]) {
    let default_batches = match route {
        Route::Direct => DEFAULT_BATCHES,
        _ => DEFAULT_BATCHES / 4,
    };
    let batches = setting("BATCHES").unwrap_or(default_batches);
    let first_seed = setting("SEED").unwrap_or(0);
    if batches > DEFAULT_BATCHES {
        start_load();
    }
    let executor = &Executor::start(flags).await;
    let sshd = &match route {
        Route::Ssh => Some(Sshd::start(executor).await),
        _ => None,
    };
    let configuration = "set -g history-limit 20000\nset -g default-command 'exec bash --norc'";
    std::fs::write(executor.path("home/.tmux.conf"), configuration).unwrap();
    let sessions = (0..SESSIONS).map(|session| async move {
        let mut terminal = executor.open().await;
        terminal.trusts_signs = route != Route::Direct;
        let socket = executor
            .path(&format!("inner-{session}"))
            .display()
            .to_string();
        let enter = match (route, sshd) {
            (_, Some(sshd)) => sshd.login.clone(),
            (Route::Sudo, _) => "sudo bash --norc\n".to_owned(),
            (Route::Tmux, _) => format!("tmux -S {socket} new\n"),
            _ => "true\n".to_owned(),
        };
        terminal.run(&enter).await;
        for seed in (first_seed + session..first_seed + batches).step_by(SESSIONS as usize) {
            let mut batch = Batch::new(seed);
            let mut played = batch.play(&mut terminal).await;
            if route == Route::Tmux {
                played.shown = history_of_nested_tmux(&mut terminal, &socket).await;
            }
            assert!(
                batch.is_matched_by(&played, route),
                "the batch of seed {seed} went wrong: typed {:?}\n{:?}\n{}",
                batch.lines,
                played.last_sent,
                played.shown
            );
        }
    });
    futures::future::join_all(sessions).await;
}

#[test]
fn an_echo_inside_a_printed_line_hides_no_number() {
    let shown = "@10@\n@1sh <<'E'\n# padding\nE\n1@\n@1: xxx2@\n";
    let output = without_echo(shown, "sh <<'E'\n# padding\nE\n: xxxxxx; true\n");
    assert_eq!(output, "@10@\n@11@\n@12@\n");
}

#[tokio::test]
async fn with_syscall_evidence() {
    soak(Route::Direct, &[]).await;
}

#[tokio::test]
async fn without_syscall_evidence() {
    soak(Route::Direct, &["--no-syscall-evidence"]).await;
}

#[tokio::test]
async fn over_ssh() {
    soak(Route::Ssh, &[]).await;
}

#[tokio::test]
async fn under_sudo() {
    if is_root() {
        soak(Route::Sudo, &[]).await;
    }
}

#[tokio::test]
async fn in_a_nested_tmux() {
    soak(Route::Tmux, &[]).await;
}
