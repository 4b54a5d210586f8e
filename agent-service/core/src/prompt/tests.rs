use super::*;
use crate::terminal::{Machine, Read, Route, Status};

fn snapshot(text: &str) -> Snapshot {
    Snapshot {
        text: text.to_owned(),
        screen: None,
        status: Status::AtPrompt { exit_code: Some(0) },
        machine: None,
        diversions: Vec::new(),
        read: Read::default(),
    }
}

#[test]
fn a_users_template_is_filled_once_and_keeps_its_other_braces() {
    let filled = fill(
        "{{\"a\": {x}}} é {instruction}|{terminal_state}",
        "do {terminal_state} {{",
        "$",
    );
    assert_eq!(filled, "{\"a\": {x}} é do {terminal_state} {{|$");
}

#[test]
fn first_prompts() {
    for (name, dialect, profile) in [
        ("json", Dialect::Json, Profile::Default),
        ("xml_terminus_2", Dialect::Xml, Profile::Terminus2),
        ("tools", Dialect::Tools, Profile::Default),
    ] {
        let settings = Settings {
            dialect,
            profile,
            ..Settings::default()
        };
        let machine = Machine {
            system: "Linux 6.1.0 x86_64".into(),
            user: "root".into(),
            folder: "/app".into(),
            languages: vec!["python3".into(), "gcc".into()],
            package_managers: Vec::new(),
        };
        let snapshot = Snapshot {
            machine: Some(machine),
            ..snapshot("$ ")
        };
        let task = "Count the {{ files }} <here>.";
        insta::assert_snapshot!(
            name,
            first(&settings, task, &snapshot, dialect == Dialect::Json)
        );
    }
}

#[test]
fn other_words() {
    let commands = [Command {
        keystrokes: "make\n".into(),
        duration: 1.0,
        until: None,
    }];
    let parsed = Parsed {
        warnings: vec!["Odd.".into()],
        commands: commands.to_vec(),
        ..Parsed::default()
    };
    let with = |status| {
        Some(Snapshot {
            status,
            ..snapshot("$ make\nout")
        })
    };
    let running = Status::Running {
        program: "make".into(),
        seconds: 3.2,
        route: Route {
            relay: "sudo".into(),
            has_far_side: false,
        },
        may_be_waiting: true,
    };
    let waiting = Status::Waiting {
        program: "bash".into(),
        unfinished_command: true,
        route: Route::default(),
    };
    let cases = [
        (None, with(Status::AtPrompt { exit_code: Some(0) }), false),
        (None, with(Status::AtPrompt { exit_code: None }), true),
        (
            None,
            Some(Snapshot {
                screen: Some("~\n~".into()),
                status: waiting,
                ..snapshot("")
            }),
            false,
        ),
        (
            Some(Interruption::TimedOut {
                command: Some("make\n".into()),
                seconds: 11.0,
            }),
            None,
            false,
        ),
        (
            Some(Interruption::Overran {
                program: "make".into(),
                seconds: 3,
            }),
            with(running),
            false,
        ),
        (
            Some(Interruption::ShellExited),
            with(Status::ShellExited {
                exit_code: Some(1),
                tmux_died: false,
            }),
            false,
        ),
    ];
    let settings = &Settings::default();
    let observations = cases.iter().map(|(interruption, snapshot, asks_again)| {
        observation(&Step {
            settings,
            warnings: &parsed.warnings,
            diverted: &[],
            has_matched: false,
            looks: &[],
            unsent: interruption.iter().len(),
            interruption: interruption.as_ref(),
            snapshot: snapshot.as_ref(),
            asks_again: *asks_again,
        })
    });
    let others = [
        untyped(
            Dialect::Xml,
            &Parsed::unusable("It has no <response>."),
            &Verdict::Allow,
        ),
        untyped(
            Dialect::Json,
            &parsed,
            &Verdict::Confirm("power: reboot".into()),
        ),
        untyped(
            Dialect::Json,
            &parsed,
            &Verdict::Deny("power: reboot".into()),
        ),
        untyped(
            Dialect::Json,
            &parsed,
            &Verdict::Abort("power: reboot".into()),
        ),
        new_budgets(&settings.budgets, 3),
        notices(
            "out".into(),
            &Left {
                steps: Some(2),
                dollars: Some(0.25),
                ..Left::default()
            },
            true,
        ),
        new_terminal(false, None, &commands, true, &snapshot("$ ")),
        new_terminal(true, None, &[], true, &snapshot("$ ")),
        message("Use clang."),
        summary_request(
            "Build it.",
            "",
            &transcript([(&parsed, "out")].into_iter(), 100),
            50,
        ),
        summary("It builds.", 1),
        partial_summary(3, Some(&parsed)),
    ];
    insta::assert_snapshot!(
        observations
            .chain(others)
            .collect::<Vec<_>>()
            .join("\n=====\n")
    );
}

#[test]
fn a_terminal_from_a_checkpoint() {
    let command = |keys: &str| Command {
        keystrokes: keys.to_owned(),
        ..Command::default()
    };
    let unsaved = command("make\n");
    let dropped = [command("make install\n")];
    let processes = ["nginx".to_owned()];
    let exact = || Rewound {
        are_files_kept: false,
        is_sandboxed: true,
        is_mixture: false,
        new_workdir: None,
        lost_commands: Vec::new(),
        processes: &[],
    };
    let inexact = Rewound {
        is_sandboxed: false,
        is_mixture: true,
        new_workdir: Some("/tmp/new"),
        lost_commands: vec![&unsaved],
        processes: &processes,
        ..exact()
    };
    let kept = Rewound {
        are_files_kept: true,
        ..exact()
    };
    let screen = snapshot("$ ");
    let notices = [
        new_terminal(true, Some(exact()), &[], true, &screen),
        new_terminal(false, Some(inexact), &dropped, true, &screen),
        new_terminal(false, Some(kept), &dropped, true, &screen),
    ];
    insta::assert_snapshot!(notices.join("\n=====\n"));
}
