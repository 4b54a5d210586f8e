//! With `annotate_output`, a read shows what plain text would hide.

use std::{fs, path::PathBuf};

use deckhand_tests::{LONG, Step, Terminal};

fn saved_file(step: &Step) -> PathBuf {
    let (_, rest) = step.text.split_once(" is in ").unwrap();
    rest.split(' ').next().unwrap().into()
}

#[tokio::test]
async fn each_failure_but_the_last_is_in_the_text_once() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    terminal.run("PS1='$ '\n").await;
    for keys in ["(exit 11)\n", "\n", "true\n", "(exit 12)\n"] {
        terminal.send(keys, LONG).await;
    }
    let step = terminal.run("(exit 13)\n").await;
    let expected =
        "$ (exit 11)\n[exit code 11]\n$\n$ true\n$ (exit 12)\n[exit code 12]\n$ (exit 13)\n$";
    assert_eq!(step.is_at_prompt(13).text, expected);
    terminal.run("true\n").await.lacks("exit code");
    let step = terminal.run("foo(\nseq 9000; (exit 14)\nseq 9000\n").await;
    step.shows(&["[exit code 14 is among the omitted lines]", "[exit code 2]"]);
    assert!(step.text.len() <= 10_000);
}

#[tokio::test]
async fn what_is_omitted_is_saved_whole_until_the_session_closes() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    terminal.run("PS1='$ '\n").await;
    let step = terminal.run("seq 400000\n").await;
    assert!(step.text.len() <= 10_000);
    let numbers: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    let saved = fs::read_to_string(saved_file(&step)).unwrap();
    assert!(saved == format!("$ seq 400000\n{numbers}$"));
    terminal.close().await;
    assert!(!saved_file(&step).exists());
}

#[tokio::test]
async fn only_the_latest_outputs_are_kept() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    let mut files = Vec::new();
    for _ in 0..101 {
        files.push(saved_file(&terminal.run("printf %010000d\n").await));
    }
    assert!(!files[0].exists());
    assert!(files[1..].iter().all(|file| file.exists()));
}

#[tokio::test]
async fn white_space_that_a_diff_is_about_is_shown_and_so_are_stray_bytes() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    terminal.write("old", "a\nb\nc\n");
    terminal.write("new", "a  \nb\t\nc\r\n");
    let step = terminal.run("diff -u old new; diff old new\n").await;
    step.shows(&["-a", "+a  ⏎", "+b\t⏎", "+c␍", "< a", "> a  ⏎", "> c␍"]);
    let step = terminal.run("printf 'it\\x92s caf\\xe9 \\n'\n").await;
    step.shows(&["it\u{fffd}s caf\u{fffd}"]);
}

#[tokio::test]
async fn a_screen_has_its_cursor_and_highlights_and_no_padding() {
    let mut terminal = Terminal::for_a_model(&[]).await;
    let step = terminal
        .run("whiptail --yesno 'Erase it?' 8 40 --defaultno\n")
        .await;
    step.has_on_screen("[highlighted: \"<No>\" in row ");
    terminal
        .run("Left")
        .await
        .has_on_screen("[highlighted: \"<Yes>\" in row ");
    terminal.run("Enter").await.is_at_prompt(0);

    terminal.write("file", "one\ntwo three\n");
    terminal.run("vim --clean file\n").await;
    let step = terminal.run("jw").await;
    step.has_on_screen("one\ntwo three\n[37 empty rows]\n")
        .has_on_screen("[cursor ▏ in row 2: two ▏three]");
}

#[tokio::test]
async fn an_escape_sequence_that_never_ends_hides_nothing_in_any_session() {
    let mut terminal = Terminal::start().await;
    for start in ["]0;", "P", "_", "^", "X", "k", "…", "[…", "[\n", "\n"] {
        terminal.write("log", &format!("one \x1b{start}Passed\n2 FAILED\n"));
        terminal
            .run("cat log\n")
            .await
            .mentions("Passed\n2 FAILED\n");
    }
    let step = terminal
        .run("printf '\\e]0;%d? ' $((9*9)); head -1\n")
        .await;
    step.mentions("81?");
}
