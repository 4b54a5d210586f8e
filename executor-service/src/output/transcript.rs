//! Logical lines, in segments that cursors name. A read closes a segment; a later cursor forgets it.

use std::collections::VecDeque;

use super::{
    excerpt::Excerpt,
    heredoc::EchoFilter,
    row::{Age, Row},
};

/// A line longer than this is passed on in pieces, so that one with no end takes bounded memory.
const MAX_LINE_BYTES: usize = 2 << 20;

/// Past this many reads that no later cursor has confirmed, the oldest two become one.
const MAX_SEGMENTS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("the cursor {given} is not between {oldest} and {newest}; pass the last next_cursor")]
pub struct UnknownCursor {
    given: u64,
    oldest: u64,
    newest: u64,
}

#[derive(Default)]
struct Segment {
    /// The cursor that follows it.
    end: u64,
    lines: Excerpt,
    /// The line that the terminal's cursor was on, which the next segment may bring again, longer.
    open_line: String,
    shell_exit: Option<Option<i32>>,
}

impl Segment {
    fn append(&mut self, next: &Self) {
        if !next.lines.is_empty() || !next.open_line.is_empty() {
            let comes_again = match next.lines.is_empty() {
                true => next.open_line.starts_with(&self.open_line),
                false => next.lines.starts_with(&self.open_line),
            };
            if !comes_again {
                self.lines.push(&self.open_line);
                self.lines.push("\n");
            }
            self.lines.append(&next.lines);
            self.open_line.clone_from(&next.open_line);
        }
        self.end = next.end;
        self.shell_exit = next.shell_exit.or(self.shell_exit);
    }
}

/// What a read finds.
pub struct Unread {
    pub text: Excerpt,
    pub next_cursor: u64,
    /// A shell exited in this stretch, with this code if it is known.
    pub shell_exit: Option<Option<i32>>,
}

pub struct Transcript {
    line: String,
    current: Segment,
    sealed: VecDeque<Segment>,
    oldest_cursor: u64,
    /// Of the prompt's marks; it is taken out of whatever prints it, such as `set`.
    secret: String,
    pub heredocs: EchoFilter,
}

impl Transcript {
    pub fn new(secret: String) -> Self {
        let (line, current, sealed, heredocs) = Default::default();
        Self {
            line,
            current,
            sealed,
            oldest_cursor: 0,
            secret,
            heredocs,
        }
    }

    pub fn take_row(&mut self, row: &mut Row) {
        if row.age != Age::New {
            return self.end_partial_line();
        }
        row.age = Age::Seen;
        row.write_to(&mut self.line);
        if !row.wraps {
            self.end_line();
        } else if self.line.len() > MAX_LINE_BYTES {
            self.current.lines.push(&std::mem::take(&mut self.line));
        }
    }

    pub fn take_open_row(&mut self, row: &mut Row) {
        row.age = Age::Seen;
        row.write_to(&mut self.line);
        self.current.open_line = self.hide_secret(self.line.trim_end());
        self.line.clear();
    }

    fn end_partial_line(&mut self) {
        if !self.line.is_empty() {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        if self.line.len() >= self.secret.len() && self.line.contains(&self.secret) {
            self.line = self.hide_secret(&self.line);
        }
        self.line.truncate(self.line.trim_end_matches(' ').len());
        self.line.push('\n');
        self.heredocs.pass(&self.line, &mut self.current.lines);
        self.line.clear();
    }

    pub fn hide_secret(&self, text: &str) -> String {
        text.replace(&self.secret, "")
    }

    pub fn note_shell_exit(&mut self, code: Option<i32>) {
        self.current.shell_exit = Some(code);
    }

    fn newest_cursor(&self) -> u64 {
        self.sealed
            .back()
            .map_or(self.oldest_cursor, |segment| segment.end)
    }

    pub fn seal(&mut self) {
        self.end_partial_line();
        self.line.shrink_to(1024);
        self.heredocs.flush(&mut self.current.lines);
        self.current.end = self.newest_cursor() + 1;
        self.sealed.push_back(std::mem::take(&mut self.current));
        if self.sealed.len() > MAX_SEGMENTS
            && let Some(second) = self.sealed.remove(1)
        {
            self.sealed[0].append(&second);
        }
    }

    pub fn check(&self, cursor: u64) -> Result<(), UnknownCursor> {
        let (oldest, newest) = (self.oldest_cursor, self.newest_cursor());
        (oldest..=newest)
            .contains(&cursor)
            .then_some(())
            .ok_or(UnknownCursor {
                given: cursor,
                oldest,
                newest,
            })
    }

    /// All that was sealed after `cursor`, which has been checked.
    pub fn read(&mut self, cursor: u64) -> Unread {
        self.sealed.retain(|segment| segment.end > cursor);
        self.oldest_cursor = cursor;
        let mut all = Segment::default();
        self.sealed.iter().for_each(|segment| all.append(segment));
        all.lines.push(&all.open_line);
        Unread {
            text: all.lines,
            next_cursor: self.newest_cursor(),
            shell_exit: all.shell_exit,
        }
    }
}
