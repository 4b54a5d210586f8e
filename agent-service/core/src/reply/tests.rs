use serde_json::json;

use super::*;
use crate::answer::{Call, Part};

fn read(dialect: Dialect, text: &str) -> Parsed {
    parse(&Answer::of(text), dialect, Profile::Default)
}

fn keys(parsed: &Parsed) -> Vec<(&str, f64)> {
    parsed
        .commands
        .iter()
        .map(|command| (command.keystrokes.as_str(), command.duration))
        .collect()
}

fn object(commands: &str) -> String {
    format!(r#"{{"analysis": "a", "plan": "p", "commands": [{commands}]}}"#)
}

const LS: &str = r#"{"keystrokes": "ls {}\n", "duration": 2}"#;

#[test]
fn a_clean_object_has_no_warnings() {
    let parsed = read(Dialect::Json, &object(LS));
    assert_eq!(
        (keys(&parsed), &parsed.warnings[..]),
        (vec![("ls {}\n", 2.0)], &[][..])
    );
}

#[test]
fn an_object_is_found_among_other_text() {
    let reply = object(LS);
    for text in [
        format!("```json\n{reply}\n```"),
        format!("It is 5\" wide. {reply} Done}}"),
        format!("<think>Try {{x}} or {{\"a\": 1}} or {{\"</think>{reply}"),
        format!("```\n{}\n```", &reply[..reply.len() - 1]),
        reply.replace("\\n", "\n"),
        reply.replace("2}", "\"2\",},"),
    ] {
        assert_eq!(
            keys(&read(Dialect::Json, &text)),
            [("ls {}\n", 2.0)],
            "{text}"
        );
    }
}

#[test]
fn odd_durations_are_mended_with_a_warning() {
    for (written, taken) in [
        ("-3", 0.0),
        ("1e999", 300.0),
        ("Infinity", 300.0),
        ("NaN", 1.0),
        ("\"soon\"", 1.0),
    ] {
        let parsed = read(
            Dialect::Json,
            &object(&format!(r#"{{"keystrokes": "", "duration": {written}}}"#)),
        );
        assert_eq!(
            (keys(&parsed), parsed.warnings.len()),
            (vec![("", taken)], 1),
            "{written}"
        );
    }
}

#[test]
fn surrogates_are_paired_or_replaced() {
    let parsed = read(
        Dialect::Json,
        &object(r#"{"keystrokes": "\ud83d\ude00 \ud83d \\ud83d", "duration": 1}"#),
    );
    assert_eq!(keys(&parsed), [("😀 \u{fffd} \\ud83d", 1.0)]);
}

#[test]
fn no_prefix_of_a_reply_types_part_of_its_batch() {
    let json = object(&format!("{LS}, {LS}"));
    let command = "<keystrokes duration=\"2\">ls {}\n</keystrokes>";
    let xml = format!("<response><commands>{command}{command}</commands></response>");
    for (dialect, text) in [(Dialect::Json, json), (Dialect::Xml, xml)] {
        for end in 0..=text.len() {
            let parsed = read(dialect, &text[..end]);
            let expected = if parsed.error.is_some() {
                vec![]
            } else {
                vec![("ls {}\n", 2.0); 2]
            };
            assert_eq!(keys(&parsed), expected, "{}", &text[..end]);
        }
    }
}

#[test]
fn a_bad_command_spoils_the_batch_but_not_a_claim() {
    let reply = object(&format!(r#"{LS}, {{"duration": 1}}"#));
    assert!(
        read(Dialect::Json, &reply)
            .error
            .unwrap()
            .contains("Command 2")
    );
    let parsed = read(
        Dialect::Json,
        &reply.replace("]}", r#"], "task_complete": "Yes"}"#),
    );
    assert!(parsed.task_complete && parsed.commands.is_empty() && parsed.error.is_none());
}

#[test]
fn a_bad_escape_is_not_guessed_at() {
    assert!(
        read(Dialect::Json, &object(r#"{"keystrokes": "grep \d\n"}"#))
            .error
            .unwrap()
            .contains("escape")
    );
}

#[test]
fn xml_keystrokes_are_raw_text() {
    let text = "<response><plan> p </plan><commands><keystrokes duration='3'>a &amp; <b>\n</keystrokes></commands>\
                <TASK_COMPLETE> True </TASK_COMPLETE>";
    let parsed = read(Dialect::Xml, text);
    assert_eq!(
        (keys(&parsed), &*parsed.plan, parsed.task_complete),
        (vec![("a &amp; <b>\n", 3.0)], "p", true)
    );
}

#[test]
fn a_reply_that_was_cut_off_is_unusable_even_if_it_parses() {
    let answer = Answer {
        is_cut_off: true,
        ..Answer::of(&object(LS))
    };
    assert!(
        parse(&answer, Dialect::Json, Profile::Default)
            .error
            .unwrap()
            .contains("cut off")
    );
}

#[test]
fn tool_calls_are_commands_and_a_claim() {
    let call = |name: &str, arguments| {
        Part::Call(Call {
            id: "c".into(),
            name: name.into(),
            arguments,
        })
    };
    let read = |parts| {
        parse(
            &Answer {
                parts,
                ..Answer::default()
            },
            Dialect::Tools,
            Profile::Default,
        )
    };
    let ls = call(tools::COMMAND, json!({"keystrokes": "ls\n", "duration": 2}));
    let parsed = read(vec![ls.clone(), call(tools::CLAIM, json!({}))]);
    assert_eq!(
        (keys(&parsed), parsed.task_complete),
        (vec![("ls\n", 2.0)], true)
    );
    for parts in [
        vec![],
        vec![ls.clone(), call("python", json!({}))],
        vec![ls, call(tools::COMMAND, json!("{"))],
    ] {
        assert!(read(parts).error.is_some());
    }
}

#[test]
fn no_text_makes_a_parser_panic() {
    let pieces = [
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "\\ud83d",
        "é",
        ",",
        ":",
        "-",
        "N",
        "`",
        "\n",
        "\"commands\"",
        "</think>",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let text: String = (0..random.usize(..14))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        assert!(
            read(Dialect::Json, &format!("{{\"{text}"))
                .commands
                .is_empty()
        );
    }
}
