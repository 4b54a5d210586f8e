//! The few tmux commands that a session needs. Those that take no pane act on the newest one.

use tmux_interface::{
    CapturePane, DisplayMessage, NewSession, NewWindow, PasteBuffer, ResizeWindow, SendKeys,
    SetBuffer, SetOption, TmuxCommand,
};

pub type Command = TmuxCommand<'static>;

/// The tmux buffer through which text is pasted.
const BUFFER: &str = "keys";

/// Appends arguments after `--`, so that none is taken for an option.
fn with_arguments(mut command: Command, arguments: impl IntoIterator<Item = String>) -> Command {
    command.push_param("--");
    for argument in arguments {
        command.push_param(argument);
    }
    command
}

fn target(pane_id: u32) -> String {
    format!("%{pane_id}")
}

pub fn new_session(columns: usize, rows: usize, program: Vec<String>) -> Command {
    let command = NewSession::new().width(columns).height(rows).build();
    with_arguments(command, program)
}

/// Makes a new pane, on a new tty, in place of the old one.
pub fn replace_window(program: Vec<String>) -> Command {
    let command = NewWindow::new().kill().target_window(":0").build();
    with_arguments(command, program)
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

/// Replies with a format, such as `#{pane_pid}`, filled in.
pub fn print(format: &'static str) -> Command {
    DisplayMessage::new().print().message(format).build()
}

/// Does nothing, cheaply. Its reply comes after all the output that tmux had read by then.
pub fn nothing() -> Command {
    TmuxCommand::with_name("start-server")
}

pub fn capture_screen(pane_id: u32) -> Command {
    CapturePane::new()
        .target_pane(target(pane_id))
        .stdout()
        .build()
}

/// As [`capture_screen`], with the escape sequences for its colours.
pub fn capture_styled_screen(pane_id: u32) -> Command {
    CapturePane::new()
        .target_pane(target(pane_id))
        .escape_sequences()
        .stdout()
        .build()
}

/// Replies with `COLUMN ROW`, or with nothing if the cursor is hidden.
pub fn locate_cursor(pane_id: u32) -> Command {
    DisplayMessage::new()
        .target_pane(target(pane_id))
        .print()
        .message("#{?cursor_flag,#{cursor_x} #{cursor_y},}")
        .build()
}

/// Presses a key by its name in tmux, such as `Up`.
pub fn press(pane_id: u32, key: &str) -> Command {
    let command = SendKeys::new().target_pane(target(pane_id)).build();
    with_arguments(command, [key.to_owned()])
}

/// Writes `text` to the tty byte for byte.
///
/// No one command can do that: `send-keys` would read some text as keys or syntax, and a buffer cannot hold
/// every control character. So control characters are sent as numbers, and the text between them is pasted.
pub fn write(pane_id: u32, text: &str) -> Vec<Command> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !b"\n\t".contains(byte);
    let are_alike = |a: &u8, b: &u8| is_control(a) == is_control(b);
    let mut commands = Vec::new();
    for chunk in text.as_bytes().chunk_by(are_alike) {
        if chunk.iter().any(is_control) {
            commands.push(send_bytes(pane_id, chunk));
        } else {
            commands.push(set_buffer(String::from_utf8_lossy(chunk).into_owned()));
            commands.push(paste_buffer(pane_id));
        }
    }
    commands
}

fn send_bytes(pane_id: u32, bytes: &[u8]) -> Command {
    let command = SendKeys::new().target_pane(target(pane_id)).hex().build();
    with_arguments(command, bytes.iter().map(|byte| format!("{byte:x}")))
}

fn set_buffer(text: String) -> Command {
    let command = SetBuffer::new().buffer_name(BUFFER).build();
    with_arguments(command, [text])
}

/// Pastes the buffer with its newlines as they are, and deletes it.
fn paste_buffer(pane_id: u32) -> Command {
    PasteBuffer::new()
        .target_pane(target(pane_id))
        .delete()
        .no_replacement()
        .buffer_name(BUFFER)
        .build()
}
