//! The few tmux commands that a session needs. One that takes no pane addresses the newest.

use tmux_interface::{
    CapturePane, DisplayMessage, NewSession, NewWindow, PasteBuffer, ResizeWindow, SendKeys,
    SetBuffer, SetOption, TmuxCommand,
};

pub type Command = TmuxCommand<'static>;

fn with_arguments(mut command: Command, arguments: impl IntoIterator<Item = String>) -> Command {
    command.push_param("--");
    for argument in arguments {
        command.push_param(argument);
    }
    command
}

fn target(pane: u32) -> String {
    format!("%{pane}")
}

pub fn new_session(columns: usize, rows: usize, program: Vec<String>) -> Command {
    with_arguments(
        NewSession::new().width(columns).height(rows).build(),
        program,
    )
}

/// A new pane, on a new tty, in place of the old one.
pub fn replace_window(program: Vec<String>) -> Command {
    with_arguments(NewWindow::new().kill().target_window(":0").build(), program)
}

/// Keeps the size when a person attaches. The global option for that crashes tmux 3.3a at the next window.
pub fn fix_size(columns: usize, rows: usize) -> Command {
    ResizeWindow::new().width(columns).height(rows).build()
}

/// Ends the server when the control client goes, as it does when the executor is killed.
pub fn exit_when_detached() -> Command {
    SetOption::new()
        .server()
        .option("exit-unattached")
        .value("on")
        .build()
}

pub fn print(format: &'static str) -> Command {
    DisplayMessage::new().print().message(format).build()
}

/// Does nothing, cheaply: its reply comes after all the output that tmux had read by then.
pub fn nothing() -> Command {
    TmuxCommand::with_name("start-server")
}

pub fn capture_screen(pane: u32) -> Command {
    CapturePane::new()
        .target_pane(target(pane))
        .stdout()
        .build()
}

pub fn press(pane: u32, key: &str) -> Command {
    with_arguments(
        SendKeys::new().target_pane(target(pane)).build(),
        [key.to_owned()],
    )
}

/// Writes `text` to the tty byte for byte. `send-keys` would read some text as keys or syntax, and a
/// buffer cannot hold every control character, so each takes what it is exact for.
pub fn write(pane: u32, text: &str) -> Vec<Command> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !b"\n\t".contains(byte);
    let runs = text
        .as_bytes()
        .chunk_by(|a, b| is_control(a) == is_control(b));
    runs.flat_map(|run| {
        if run.iter().any(is_control) {
            vec![with_arguments(
                SendKeys::new().target_pane(target(pane)).hex().build(),
                run.iter().map(|byte| format!("{byte:x}")),
            )]
        } else {
            let text = String::from_utf8_lossy(run).into_owned();
            vec![
                with_arguments(SetBuffer::new().buffer_name("keys").build(), [text]),
                PasteBuffer::new()
                    .target_pane(target(pane))
                    .delete()
                    .no_replacement()
                    .buffer_name("keys")
                    .build(),
            ]
        }
    })
    .collect()
}
