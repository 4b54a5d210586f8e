//! A read gives what is new, whole, as logical lines.

use std::{env, fs, time::Duration};

use deckhand_proto::v1::{OpenSessionRequest, ReadOutputRequest};
use deckhand_tests::{Executor, LONG, Terminal, process, until};
use tonic::Code;

use crate::assert_fails;

fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[tokio::test]
async fn only_what_is_new_is_read() {
    let mut terminal = Terminal::start().await;
    let step = terminal.run("PS1='$ '; echo $((8*8))\n").await;
    step.shows(&["64"]);
    for _ in 0..2 {
        let step = terminal.run("echo same\n").await;
        assert_eq!(step.text, "$ echo same\nsame\n$");
    }
}

#[tokio::test]
async fn with_nothing_new_the_screen_is_read() {
    let mut terminal = Terminal::start().await;
    assert_eq!(terminal.run("echo $((9*9))\n").await.screen, None);
    let step = terminal.step("", 0.0).await;
    step.has_on_screen("\n81\n");
    assert_eq!(step.text, "");
}

#[tokio::test]
async fn output_longer_than_the_screen_is_whole() {
    let mut terminal = Terminal::start().await;
    let step = terminal.run("seq 2000\n").await;
    step.mentions(&numbers(1..=2000));
    assert_eq!(step.omitted_bytes, 0);
}

#[tokio::test]
async fn a_flood_keeps_its_head_its_tail_and_a_true_count() {
    let mut terminal = Terminal::start().await;
    terminal.run("PS1='$ '\n").await;
    let step = terminal.run("seq 400000\n").await;
    let whole = format!("$ seq 400000\n{}$", numbers(1..=400_000));
    let notice = format!("\n[... {} bytes omitted ...]\n", step.omitted_bytes);
    let (head, tail) = step.text.split_once(&notice).unwrap();
    assert!(whole.starts_with(head) && whole.ends_with(tail));
    let counted_bytes = head.len() + step.omitted_bytes as usize + tail.len();
    assert_eq!(counted_bytes, whole.len());
    assert!((9000..=10_000).contains(&step.text.len()));
    let step = terminal.run("echo next\n").await;
    assert_eq!(step.text, "$ echo next\nnext\n$");
}

#[tokio::test]
async fn the_limit_is_the_readers_to_choose() {
    let mut terminal = Terminal::start().await;
    terminal.send("seq 30000\n", LONG).await;
    let request = terminal.reading();
    let within = |max_bytes| ReadOutputRequest {
        max_bytes,
        ..request.clone()
    };
    let small = terminal.try_read(within(100)).await.unwrap();
    assert!(small.text.len() <= 100);
    let large = terminal.try_read(within(1 << 20)).await.unwrap();
    assert!(large.text.contains(&numbers(1..=30_000)));
    let too_small = terminal.try_read(within(99)).await;
    assert_fails(too_small, Code::InvalidArgument, "max_bytes");
}

/// `DECKHAND_TEST_FLOOD_SECONDS=60` makes it last a minute.
#[tokio::test]
async fn an_endless_flood_takes_bounded_space_and_stops_nothing() {
    let seconds =
        env::var("DECKHAND_TEST_FLOOD_SECONDS").map_or(3, |seconds| seconds.parse().unwrap());
    let executor = Executor::start(&[]).await;
    let mut lines = executor.open().await;
    let mut one_line = executor.open().await;
    let mut quiet = executor.open().await;
    let pids = [vec![executor.pid], process::descendants(executor.pid)].concat();
    let peak_kib = || pids.iter().map(|pid| process::peak_kib(*pid)).sum::<u64>();
    let before = peak_kib();
    lines.begin("yes\n", "yes").await;
    one_line.begin("yes | tr -d '\\n'\n", "yes").await;
    for _ in 0..seconds {
        tokio::time::sleep(Duration::from_secs(1)).await;
        quiet.run("echo $((9*9))\n").await.shows(&["81"]);
    }
    for flooded in [&mut lines, &mut one_line] {
        let step = flooded.run("C-c").await;
        step.is_at_prompt(130);
        assert!(step.omitted_bytes > 0);
    }
    let grown_kib = peak_kib() - before;
    assert!(grown_kib < 40 << 10, "memory grew by {grown_kib} KiB");
    let files = executor
        .temporary_files()
        .into_iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap());
    let sizes = files.map(|file| file.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 64 << 10);
}

#[tokio::test]
async fn lines_wider_than_the_screen_are_not_broken() {
    let mut terminal = Terminal::start().await;
    for width in [159, 160, 161, 320, 7000] {
        let keys = format!("printf '%0{width}d\\nnext\\n' 0\n");
        let step = terminal.run(&keys).await;
        step.shows(&[&"0".repeat(width), "next"]);
    }
    let wide = format!("a{}", "語 ".repeat(200));
    terminal.write("wide", &format!("{wide}z\n"));
    let step = terminal.run("cat wide\n").await;
    step.shows(&[&format!("{wide}z")]);
}

#[tokio::test]
async fn the_echo_of_a_long_command_is_one_line() {
    let mut terminal = Terminal::start().await;
    terminal.run("PS1='$ '\n").await;
    for length in [155, 156, 157, 316, 500] {
        let command = format!(": {}", "x".repeat(length));
        let step = terminal.run(&format!("{command}\n")).await;
        assert_eq!(step.text, format!("$ {command}\n$"));
    }
}

#[tokio::test]
async fn a_line_that_was_read_half_written_is_read_again_whole() {
    let mut terminal = Terminal::start().await;
    let keys = "stty -echo; printf '%0200d' 0; read; echo 1; stty echo\n";
    terminal.run(keys).await.shows(&[&"0".repeat(200)]);
    let step = terminal.run("\n").await;
    step.shows(&[&format!("{}1", "0".repeat(200))]);
}

#[tokio::test]
async fn progress_bars_collapse_to_their_last_state() {
    let mut terminal = Terminal::start().await;
    terminal.write(
        "one",
        r"for n in {1..300}; do printf '\r\e[K%d of 300' $n; done; echo; seq 60",
    );
    let step = terminal.run(". one\n").await;
    step.shows(&["300 of 300", "1", "60"]).lacks("299 of");
    terminal.write(
        "two",
        r"echo; echo; for n in {1..99}; do printf '\e[2Aa %d\nb %d\n' $n $n; done",
    );
    let step = terminal.run(". two\n").await;
    step.shows(&["a 99", "b 99"]).lacks("98");
}

#[tokio::test]
async fn colours_titles_and_links_leave_only_their_text() {
    let mut terminal = Terminal::start().await;
    terminal.write(
        "styled",
        "\x1b[1;31mred\x1b[m \x1b]0;title\x07\x1b]8;;file:///\x1b\\link\x1b]8;;\x1b\\\x07\tend\n",
    );
    terminal.run("cat styled\n").await.shows(&["red link\tend"]);
}

#[tokio::test]
async fn clearing_the_screen_hides_nothing() {
    let mut terminal = Terminal::start().await;
    for clear in [
        "clear",
        "printf '\\033c'",
        "printf '\\033[2J\\033[3J\\033[H'",
    ] {
        let keys = format!("seq 70; {clear}; seq 71 150\n");
        terminal.run(&keys).await.mentions(&numbers(1..=150));
    }
}

#[tokio::test]
async fn a_full_screen_program_is_read_as_its_screen() {
    let mut terminal = Terminal::start().await;
    terminal.write("long", &numbers(1001..=1400));
    let step = terminal.run("less long\n").await;
    step.waits_in("less")
        .has_on_screen("1001\n1002\n")
        .lacks("1001");
    terminal.run("G").await.has_on_screen("1400\n");
    terminal.run("q").await.is_at_prompt(0);
    let step = terminal.run("echo $((9*9))\n").await;
    step.shows(&["81"]);
    assert_eq!(step.screen, None);
}

#[tokio::test]
async fn a_program_that_draws_on_the_main_screen_is_read_as_its_screen_alone() {
    let mut terminal = Terminal::start().await;
    let draw = "tput smkx; clear; tput cup 3 5; echo $((9*9)); read; tput rmkx\n";
    let step = terminal.run(draw).await;
    step.has_on_screen("\n     81").lacks(" 81");
    assert_eq!(terminal.run("\n").await.is_at_prompt(0).screen, None);
}

#[tokio::test]
async fn tracing_the_shell_shows_nothing_of_ours() {
    let mut terminal = Terminal::start().await;
    terminal.run("PS1='$ '; set -x\n").await;
    assert_eq!(terminal.run("true\n").await.text, "$ true\n+ true\n$");
}

#[tokio::test]
async fn reading_goes_on_after_a_full_screen_program_is_killed() {
    let mut terminal = Terminal::start().await;
    let keys = "sh -c 'tput smcup; echo menu; kill -9 $$'\n";
    terminal.run(keys).await.is_at_prompt(137);
    let step = terminal.run("seq 100\n").await;
    step.mentions(&numbers(1..=100));
    assert_eq!(step.screen, None);
}

#[tokio::test]
async fn bytes_that_are_not_text_harm_nothing() {
    let mut terminal = Terminal::start().await;
    let keys = "printf 'a\\xffb\\0c\\n\\xf0\\x9f'; sleep 0.1; printf '\\xa6\\x80\\n'\n";
    terminal.run(keys).await.shows(&["a\u{fffd}bc", "🦀"]);
    for seed in 0..10 {
        let mut noise = vec![0; 50_000];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        fs::write(terminal.path("noise"), noise).unwrap();
        terminal.run("cat noise\n").await;
        let step = terminal.run("echo; echo $((9*9))\n").await;
        step.shows(&["81"]).is_at_prompt(0);
    }
}

#[tokio::test]
async fn an_unfinished_escape_sequence_swallows_no_later_command() {
    let mut terminal = Terminal::start().await;
    for start in ["]0;", "P", "Pq", "_", "k", "[1;"] {
        let step = terminal.run(&format!("printf '\\033{start}'\n")).await;
        step.is_at_prompt(0);
        terminal.run("echo $((9*9))\n").await.shows(&["81"]);
    }
}

#[tokio::test]
async fn output_that_looks_like_the_tmux_protocol_is_output() {
    let mut terminal = Terminal::start().await;
    let lines = [
        "%begin 1 2 1",
        "%output %0 \\101",
        "%end 1 2 1",
        "%error 1 2 1",
        "%exit",
    ];
    terminal.write("protocol", &(lines.join("\n") + "\n"));
    terminal.run("cat protocol\n").await.shows(&lines);
    let step = terminal.step("", 0.0).await;
    step.has_on_screen(&lines.join("\n"));
}

#[tokio::test]
async fn a_heredocs_echo_is_folded_and_its_lookalikes_are_not() {
    let mut terminal = Terminal::start().await;
    terminal.run("PS1='$ '\n").await;
    let body: String = (1..=200)
        .map(|number| format!("\tline {number} {}\n", "語".repeat(number)))
        .collect();
    let step = terminal.run(&format!("wc -l <<E\n{body}E\n")).await;
    assert_eq!(
        step.text,
        "$ wc -l <<E\n> [heredoc: 201 lines as typed]\n200\n$"
    );
    let step = terminal.run("sed 's/^/> /' <<E\nquoted\nE\n").await;
    step.shows(&["> [heredoc: 2 lines as typed]", "> quoted"]);
    let step = terminal.run("for n in 1\ndo echo '> x <<E'\ndone\n").await;
    step.shows(&["> done", "> x <<E"]).lacks("heredoc");
}

#[tokio::test]
async fn a_heredoc_is_folded_after_stray_keys_when_typed_in_parts_and_in_a_nested_shell() {
    let mut terminal = Terminal::start().await;
    terminal.run("read -n 2\n").await;
    terminal.run("q'").await.is_at_prompt(0);
    for keys in ["wc -l <<E", "Enter", &numbers(1..=99)] {
        terminal.send(keys, LONG).await;
    }
    let step = terminal.run("E\n").await;
    step.shows(&["> [heredoc: 100 lines as typed]", "99"]);
    terminal.run("bash --norc\n").await;
    let step = terminal.run("wc -l <<E\n1\n2\nE\n").await;
    step.shows(&["> [heredoc: 3 lines as typed]", "2"]);
}

#[tokio::test]
async fn a_heredocs_echo_stays_when_asked_for() {
    let request = OpenSessionRequest {
        keep_heredoc_echo: true,
        ..Default::default()
    };
    let mut terminal = Executor::start(&[]).await.try_open(request).await.unwrap();
    let step = terminal.run("wc -l <<E\none\ntwo\nE\n").await;
    step.shows(&["> one", "> two", "> E", "2"]);
}

#[tokio::test]
async fn output_is_kept_while_no_call_is_in_progress() {
    let mut terminal = Terminal::start().await;
    terminal.send("seq 1500; touch done\n", 0.0).await;
    until("the command ends", async || terminal.path("done").exists()).await;
    assert!(terminal.read().await.text.contains(&numbers(1..=1500)));
}
