//! tmux's control mode: quoting the commands that go in, and parsing the lines that come out.

use std::fmt::Write;

use tmux_interface::TmuxCommand;

/// Something that tmux said.
#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    /// Bytes that were written to the pane of this number.
    Output(u32, &'a [u8]),
    /// The answer to the oldest unanswered command: its text, or its error.
    Reply(Result<String, String>),
}

/// Takes tmux's output in chunks cut anywhere.
#[derive(Default)]
pub struct Parser {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    /// The guard after `%begin`, and the text so far, of the reply being read.
    reply: Option<(Vec<u8>, Vec<u8>)>,
    unescaped: Vec<u8>,
}

impl Parser {
    pub fn feed(&mut self, mut chunk: &[u8], mut emit: impl FnMut(Message)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.partial.is_empty() {
                self.line(&chunk[..end], &mut emit);
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend(&chunk[..end]);
                self.line(&line, &mut emit);
            }
            chunk = &chunk[end + 1..];
        }
        self.partial.extend(chunk);
    }

    fn line(&mut self, line: &[u8], emit: &mut impl FnMut(Message)) {
        if let Some((guard, mut text)) = self.reply.take() {
            // A captured screen may hold `%end`, so only the line that repeats the guard ends a reply.
            let ends = |word: &[u8]| line.strip_prefix(word) == Some(&guard);
            if !ends(b"%end ") && !ends(b"%error ") {
                text.extend(line);
                text.push(b'\n');
                self.reply = Some((guard, text));
            } else if guard.ends_with(b" 1") {
                // The last field is 1 for the commands that this client wrote.
                let text = String::from_utf8_lossy(&text).into_owned();
                emit(Message::Reply(if ends(b"%end ") {
                    Ok(text)
                } else {
                    Err(text)
                }));
            }
        } else if let Some((pane, text)) = output_line(line) {
            unescape(text, &mut self.unescaped);
            emit(Message::Output(pane, &self.unescaped));
        } else if let Some(guard) = line.strip_prefix(b"%begin ") {
            self.reply = Some((guard.to_vec(), Vec::new()));
        }
    }
}

fn output_line(line: &[u8]) -> Option<(u32, &[u8])> {
    let rest = line.strip_prefix(b"%output %")?;
    let space = memchr::memchr(b' ', rest)?;
    Some((
        str::from_utf8(&rest[..space]).ok()?.parse().ok()?,
        &rest[space + 1..],
    ))
}

/// tmux writes control characters and the backslash as `\ooo`.
fn unescape(mut text: &[u8], bytes: &mut Vec<u8>) {
    bytes.clear();
    loop {
        text = match text {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                rest @ ..,
            ] => {
                bytes.push(((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0'));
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
    use super::*;

    #[derive(Debug, Default, PartialEq)]
    struct Heard {
        output: Vec<u8>,
        replies: Vec<Result<String, String>>,
    }

    /// A random conversation, as tmux would write it and as it should be heard.
    fn conversation(rng: &mut fastrand::Rng) -> (Vec<u8>, Heard) {
        let (mut wire, mut heard) = (Vec::new(), Heard::default());
        for number in 0..rng.usize(1..20) {
            if rng.bool() {
                let bytes: Vec<u8> = (0..rng.usize(..60)).map(|_| rng.u8(..)).collect();
                wire.extend(b"%output %12 ");
                for &byte in &bytes {
                    match byte {
                        0..32 | b'\\' => wire.extend(format!("\\{byte:03o}").bytes()),
                        _ => wire.push(byte),
                    }
                }
                wire.extend(b"\n%sessions-changed\n");
                heard.output.extend(bytes);
            } else {
                let lines = [
                    "%end 1 1 1\n",
                    "%output %0 x\n",
                    "漢字\n",
                    "\n",
                    "%begin 2 2 1\n",
                    "%exit\n",
                ];
                let text: String = (0..rng.usize(..4))
                    .map(|_| rng.choice(lines).unwrap())
                    .collect();
                let (ok, ours) = (rng.bool(), rng.u8(0..2));
                let end = if ok { "end" } else { "error" };
                wire.extend(
                    format!("%begin 99 {number} {ours}\n{text}%{end} 99 {number} {ours}\n").bytes(),
                );
                heard
                    .replies
                    .extend((ours == 1).then_some(if ok { Ok(text) } else { Err(text) }));
            }
        }
        (wire, heard)
    }

    #[test]
    fn chunk_boundaries_change_nothing() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (wire, expected) = conversation(&mut rng);
            let (mut parser, mut heard, mut rest) =
                (Parser::default(), Heard::default(), &wire[..]);
            while !rest.is_empty() {
                let longest = rng.choice([1, 7, 500]).unwrap();
                let (chunk, after) = rest.split_at(rng.usize(1..=longest).min(rest.len()));
                parser.feed(chunk, |message| match message {
                    Message::Output(12, bytes) => heard.output.extend(bytes),
                    Message::Reply(reply) => heard.replies.push(reply),
                    Message::Output(pane, _) => panic!("pane {pane} printed nothing"),
                });
                rest = after;
            }
            assert_eq!(heard, expected, "seed {seed}");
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
