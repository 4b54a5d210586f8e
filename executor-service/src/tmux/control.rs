//! tmux's control mode: quoting the commands that go in, and parsing the lines that come out.
//!
//! Two things that come out matter, and all other lines are skipped:
//!
//! ```text
//! %output %PANE TEXT           what a pane printed, with control characters escaped
//!
//! %begin TIME NUMBER FLAGS     the reply to a command; the three fields are its guard
//! TEXT
//! %end TIME NUMBER FLAGS       or %error, if the command failed
//! ```

use std::fmt::Write;

use tmux_interface::TmuxCommand;

/// What tmux said of a command that failed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("tmux: {}", .0.trim())]
pub struct CommandError(String);

/// What a command printed, or why it failed.
pub type CommandResult = Result<String, CommandError>;

/// Something that tmux sent.
#[derive(Debug, PartialEq, Eq)]
pub enum ControlMessage<'a> {
    /// Bytes that a pane printed.
    Output { pane_id: u32, bytes: &'a [u8] },
    /// The reply to the oldest command that has had none.
    Reply(CommandResult),
}

/// A reply whose `%end` or `%error` has not come yet.
struct OpenReply {
    /// What followed `%begin`.
    guard: Vec<u8>,
    text: Vec<u8>,
}

/// Parses tmux's output, which may come in chunks cut anywhere.
#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not come yet.
    partial_line: Vec<u8>,
    open_reply: Option<OpenReply>,
    /// The bytes of the latest `%output`. It is kept so that each line needs no allocation.
    unescaped: Vec<u8>,
}

impl Parser {
    pub fn feed(&mut self, mut chunk: &[u8], mut emit: impl FnMut(ControlMessage)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.partial_line.is_empty() {
                self.take_line(&chunk[..end], &mut emit);
            } else {
                let mut line = std::mem::take(&mut self.partial_line);
                line.extend(&chunk[..end]);
                self.take_line(&line, &mut emit);
            }
            chunk = &chunk[end + 1..];
        }
        self.partial_line.extend(chunk);
    }

    fn take_line(&mut self, line: &[u8], emit: &mut impl FnMut(ControlMessage)) {
        if let Some(reply) = self.open_reply.take() {
            self.continue_reply(reply, line, emit);
        } else if let Some((pane_id, text)) = parse_output_line(line) {
            unescape(text, &mut self.unescaped);
            emit(ControlMessage::Output {
                pane_id,
                bytes: &self.unescaped,
            });
        } else if let Some(guard) = line.strip_prefix(b"%begin ") {
            self.open_reply = Some(OpenReply {
                guard: guard.to_vec(),
                text: Vec::new(),
            });
        }
    }

    fn continue_reply(
        &mut self,
        mut reply: OpenReply,
        line: &[u8],
        emit: &mut impl FnMut(ControlMessage),
    ) {
        // A captured screen may hold `%end`, so only the line that repeats the guard ends a reply.
        let has_succeeded = line.strip_prefix(b"%end ") == Some(&reply.guard);
        let has_failed = line.strip_prefix(b"%error ") == Some(&reply.guard);
        if !has_succeeded && !has_failed {
            reply.text.extend(line);
            reply.text.push(b'\n');
            self.open_reply = Some(reply);
            return;
        }
        // The flags are 1 for the commands that this client wrote. Nobody waits for other replies.
        if reply.guard.ends_with(b" 1") {
            let text = String::from_utf8_lossy(&reply.text).into_owned();
            let result = if has_succeeded {
                Ok(text)
            } else {
                Err(CommandError(text))
            };
            emit(ControlMessage::Reply(result));
        }
    }
}

/// The pane and the escaped text of an `%output` line.
fn parse_output_line(line: &[u8]) -> Option<(u32, &[u8])> {
    let rest = line.strip_prefix(b"%output %")?;
    let space = memchr::memchr(b' ', rest)?;
    let pane_id = str::from_utf8(&rest[..space]).ok()?.parse().ok()?;
    Some((pane_id, &rest[space + 1..]))
}

/// Fills `bytes` from `text`, in which tmux has written control characters and the backslash as `\ooo`.
fn unescape(mut text: &[u8], bytes: &mut Vec<u8>) {
    bytes.clear();
    loop {
        text = match text {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push(((high - b'0') << 6) | ((middle - b'0') << 3) | (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return,
        };
    }
}

/// Appends a command as one line, in which no argument can be taken for syntax.
pub fn write_command(command: &TmuxCommand, line: &mut String) {
    for word in command.to_vec() {
        line.push('"');
        for byte in word.bytes() {
            if byte.is_ascii_alphanumeric() || b" -".contains(&byte) {
                line.push(byte.into());
            } else {
                let _ = write!(line, "\\{byte:03o}");
            }
        }
        line.push_str("\" ");
    }
    line.push('\n');
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const PANE_ID: u32 = 12;

    /// Lines that a reply's text may hold, and that must not be taken for the protocol.
    const AWKWARD_LINES: [&str; 6] = [
        "%end 1 1 1\n",
        "%output %0 x\n",
        "漢字\n",
        "\n",
        "%begin 2 2 1\n",
        "%exit\n",
    ];

    #[derive(Debug, Default, PartialEq)]
    struct Received {
        output: Vec<u8>,
        replies: Vec<CommandResult>,
    }

    /// A conversation as tmux would write it, and as it should be received.
    #[derive(Default)]
    struct Conversation {
        wire: Vec<u8>,
        expected: Received,
    }

    impl Conversation {
        fn random(rng: &mut Rng) -> Self {
            let mut conversation = Self::default();
            for number in 0..rng.usize(1..20) {
                if rng.bool() {
                    conversation.add_output(rng);
                } else {
                    conversation.add_reply(rng, number);
                }
            }
            conversation
        }

        fn add_output(&mut self, rng: &mut Rng) {
            let bytes: Vec<u8> = (0..rng.usize(..60)).map(|_| rng.u8(..)).collect();
            self.wire.extend(format!("%output %{PANE_ID} ").bytes());
            for &byte in &bytes {
                match byte {
                    0..32 | b'\\' => self.wire.extend(format!("\\{byte:03o}").bytes()),
                    _ => self.wire.push(byte),
                }
            }
            self.wire.extend(b"\n%sessions-changed\n");
            self.expected.output.extend(bytes);
        }

        fn add_reply(&mut self, rng: &mut Rng, number: usize) {
            let text: String = (0..rng.usize(..4))
                .map(|_| rng.choice(AWKWARD_LINES).unwrap())
                .collect();
            let succeeds = rng.bool();
            let flags = rng.u8(0..2);
            let end = if succeeds { "end" } else { "error" };
            let guard = format!("99 {number} {flags}");
            let block = format!("%begin {guard}\n{text}%{end} {guard}\n");
            self.wire.extend(block.bytes());
            match (flags, succeeds) {
                (1, true) => self.expected.replies.push(Ok(text)),
                (1, false) => self.expected.replies.push(Err(CommandError(text))),
                _ => {}
            }
        }
    }

    #[test]
    fn chunk_boundaries_change_nothing() {
        for seed in 0..2000 {
            let mut rng = Rng::with_seed(seed);
            let conversation = Conversation::random(&mut rng);
            let mut parser = Parser::default();
            let mut received = Received::default();
            let mut rest = &conversation.wire[..];
            while !rest.is_empty() {
                let longest = rng.choice([1, 7, 500]).unwrap();
                let (chunk, after) = rest.split_at(rng.usize(1..=longest).min(rest.len()));
                parser.feed(chunk, |message| match message {
                    ControlMessage::Output { pane_id, bytes } => {
                        assert_eq!(pane_id, PANE_ID);
                        received.output.extend(bytes);
                    }
                    ControlMessage::Reply(reply) => received.replies.push(reply),
                });
                rest = after;
            }
            assert_eq!(received, conversation.expected, "seed {seed}");
        }
    }

    #[test]
    fn arguments_hold_no_syntax() {
        let mut command = TmuxCommand::with_name("set-buffer");
        command.push_param("a;\"$b\n");
        let mut line = String::new();
        write_command(&command, &mut line);
        assert_eq!(line, "\"set-buffer\" \"a\\073\\042\\044b\\012\" \n");
    }
}
