//! Plays a terminal's bytes on the grid, and notes what they say about the shell.
//!
//! `vte` splits the bytes into characters and escape sequences, and [`Screen`] acts on them:
//!
//! - Sequences that change the text or move the cursor are played. Colours and the like are dropped.
//! - While a full-screen program has the alternate screen, no text is played. tmux holds that screen, and a
//!   read asks tmux for it.
//! - The shell's [`Mark`]s are remembered.
//! - Queries to the terminal are noted, since tmux replies to them as if the reply were typed.

use std::{ops::RangeInclusive, time::Instant};

use vte::{Params, Perform};

use super::{grid::Grid, transcript::Transcript};

const BACKSPACE: u8 = 0x08;
const VERTICAL_TAB: u8 = 0x0b;
const FORM_FEED: u8 = 0x0c;

/// The private modes that switch to the alternate screen.
const ALTERNATE_SCREEN_MODES: [usize; 3] = [47, 1047, 1049];

/// The window operations, `CSI N t`, that ask for a report such as the window's size.
const WINDOW_REPORTS: RangeInclusive<usize> = 11..=21;

/// What the shell says of itself, in an OSC 133 sequence with the session's secret. `shell/bashrc` and
/// `shell/keeper` print them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The shell with this pid has drawn its prompt.
    Prompt {
        shell: i32,
        exit_code: i32,
    },
    /// It has drawn the prompt for the rest of a command.
    Continuation {
        shell: i32,
    },
    CommandBegan(Instant),
    /// The shell has exited, with this code.
    Exited(Option<i32>),
}

impl Mark {
    /// `fields` are those after the secret.
    fn parse(kind: &[u8], fields: &[&[u8]]) -> Option<Self> {
        let number = |index: usize| str::from_utf8(fields.get(index)?).ok()?.parse().ok();
        match kind {
            b"D" => Some(Self::Prompt {
                shell: number(0)?,
                exit_code: number(1)?,
            }),
            b"M" => Some(Self::Continuation { shell: number(0)? }),
            b"C" => Some(Self::CommandBegan(Instant::now())),
            b"X" => Some(Self::Exited(number(0))),
            _ => None,
        }
    }
}

pub struct Emulator {
    parser: vte::Parser,
    screen: Screen,
}

struct Screen {
    grid: Grid,
    /// A mark counts only if it holds this.
    secret: String,
    /// The row and the column that a program saved.
    saved_cursor: (usize, usize),
    /// A program has the alternate screen.
    is_alternate: bool,
    /// A program has put the keypad in application mode.
    has_keypad: bool,
    /// Since the last prompt, a program has moved the cursor to a row and column of its choice.
    has_placed_cursor: bool,
    /// Inside `ESC k title ESC \`, which only screen and tmux know.
    is_in_title: bool,
    last_mark: Option<Mark>,
    /// How many prompts have been drawn.
    prompts: u64,
    /// See [`Emulator::take_queried`].
    was_queried: bool,
}

impl Emulator {
    pub fn new(columns: usize, rows: usize, secret: &str) -> Self {
        let screen = Screen {
            grid: Grid::new(columns, rows, Transcript::new(secret.to_owned())),
            secret: secret.to_owned(),
            saved_cursor: (0, 0),
            is_alternate: false,
            has_keypad: false,
            has_placed_cursor: false,
            is_in_title: false,
            last_mark: None,
            prompts: 0,
            was_queried: false,
        };
        Self {
            parser: vte::Parser::new(),
            screen,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.parser.advance(&mut self.screen, bytes);
    }

    /// The last mark that the shell printed.
    pub fn mark(&self) -> Option<Mark> {
        self.screen.last_mark
    }

    /// How many prompts have been drawn.
    pub fn prompts(&self) -> u64 {
        self.screen.prompts
    }

    /// A program that takes the keypad and places the cursor, as `top` does, is full-screen even without the
    /// alternate screen.
    pub fn is_full_screen(&self) -> bool {
        self.screen.is_alternate || (self.screen.has_keypad && self.screen.has_placed_cursor)
    }

    /// Whether, since the last call, a program asked the terminal something that tmux replies to as input.
    pub fn take_queried(&mut self) -> bool {
        std::mem::take(&mut self.screen.was_queried)
    }

    /// The text of the cursor's row.
    pub fn cursor_row(&mut self) -> String {
        let mut text = String::new();
        self.screen.grid.cursor_row().write_to(&mut text);
        text
    }

    pub fn transcript(&mut self) -> &mut Transcript {
        &mut self.screen.grid.transcript
    }

    /// Ends a segment of the transcript with all that is new on the screen.
    pub fn seal(&mut self) {
        if self.is_full_screen() && !self.screen.is_alternate {
            // The reader is given these rows as the screen, and does not need them as text too.
            self.screen.grid.mark_seen();
        }
        self.screen.grid.seal();
    }

    /// Starts over on an empty screen, for a new shell. Unread text is kept.
    pub fn reset(&mut self) {
        self.parser = vte::Parser::new();
        self.screen.reset();
        self.screen.last_mark = None;
    }
}

impl Screen {
    fn reset(&mut self) {
        self.grid.reset();
        self.is_alternate = false;
        self.has_keypad = false;
        self.is_in_title = false;
        self.was_queried = false;
    }

    fn note_mark(&mut self, mark: Mark) {
        self.last_mark = Some(mark);
        self.grid.transcript.heredocs.is_continuing = matches!(mark, Mark::Continuation { .. });
        match mark {
            Mark::CommandBegan(_) => self.grid.prepare_for_command(),
            Mark::Prompt { .. } => {
                self.prompts += 1;
                // A full-screen program that was killed never gave the screen back.
                self.is_alternate = false;
                self.has_keypad = false;
                self.has_placed_cursor = false;
            }
            Mark::Continuation { .. } | Mark::Exited(_) => {}
        }
    }

    fn save_cursor(&mut self) {
        self.saved_cursor = (self.grid.row, self.grid.column);
    }

    fn restore_cursor(&mut self) {
        let (row, column) = self.saved_cursor;
        self.grid.move_to(row, column);
    }

    /// Plays `CSI first ; second action`. A number that was left out is 0, and positions count from 1.
    fn play_csi(&mut self, action: char, first: usize, second: usize) {
        let grid = &mut self.grid;
        let row = grid.row;
        let column = grid.column;
        let count = first.max(1);
        match (action, first) {
            // Moving the cursor.
            ('A', _) => grid.move_to(row.saturating_sub(count), column),
            ('B' | 'e', _) => grid.move_to(row + count, column),
            ('C' | 'a', _) => grid.move_to(row, column + count),
            ('D', _) => grid.move_to(row, column.saturating_sub(count)),
            ('E', _) => grid.move_to(row + count, 0),
            ('F', _) => grid.move_to(row.saturating_sub(count), 0),
            ('G' | '`', _) => grid.move_to(row, count - 1),
            ('d', _) => grid.move_to(count - 1, column),
            ('H' | 'f', _) => {
                grid.move_to(count - 1, second.max(1) - 1);
                self.has_placed_cursor = true;
            }
            ('s', _) => self.save_cursor(),
            ('u', _) => self.restore_cursor(),
            // Erasing.
            ('J', 0) => grid.erase_below(),
            ('J', 2) => grid.clear(),
            ('K', 0) => grid.cursor_row().erase_from(column),
            ('K', 1) => grid.cursor_row().blank(0, column + 1),
            ('K', 2) => grid.cursor_row().clear(),
            ('X', _) => grid.cursor_row().blank(column, column + count),
            // Inserting, deleting and scrolling.
            ('P', _) => grid.cursor_row().delete(column, count),
            ('@', _) => grid.insert_spaces(count),
            ('L', _) => grid.insert_rows(count),
            ('M', _) => grid.delete_rows(count),
            ('S', _) => grid.scroll_up(count),
            // With no bottom row given, the subtraction wraps, and the region reaches the last row.
            ('r', _) => grid.set_scroll_region(count - 1, second.wrapping_sub(1)),
            _ => {}
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        if !self.is_alternate && !self.is_in_title {
            self.grid.print(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        self.is_in_title = false;
        if self.is_alternate {
            return;
        }
        match byte {
            b'\r' => self.grid.column = 0,
            b'\n' | VERTICAL_TAB | FORM_FEED => self.grid.line_feed(),
            b'\t' => self.grid.tab(),
            BACKSPACE => self.grid.column = self.grid.column.saturating_sub(1),
            _ => {}
        }
    }

    fn hook(&mut self, _: &Params, intermediates: &[u8], _: bool, action: char) {
        // `DCS $ q` and `DCS + q` ask for a setting and a capability. A bare `DCS q` begins an image.
        if action == 'q' && !intermediates.is_empty() {
            self.was_queried = true;
        }
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], _: bool) {
        match params {
            [b"133", kind, secret, fields @ ..] if *secret == self.secret.as_bytes() => {
                if let Some(mark) = Mark::parse(kind, fields) {
                    self.note_mark(mark);
                }
            }
            // A query for a colour or for the clipboard.
            [.., b"?"] => self.was_queried = true,
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let mut numbers = params
            .iter()
            .map(|param| usize::from(param.first().copied().unwrap_or(0)));
        match (intermediates, action) {
            // Queries for the terminal's attributes, its status, its version and a mode.
            (_, 'c' | 'n') | (b">", 'q') | ([.., b'$'], 'p') => self.was_queried = true,
            (b"", 't') => {
                let operation = numbers.next().unwrap_or(0);
                self.was_queried |= WINDOW_REPORTS.contains(&operation);
            }
            (b"?", 'h' | 'l') if numbers.any(|mode| ALTERNATE_SCREEN_MODES.contains(&mode)) => {
                self.is_alternate = action == 'h';
            }
            (b"", _) if !self.is_alternate => {
                let first = numbers.next().unwrap_or(0);
                let second = numbers.next().unwrap_or(0);
                self.play_csi(action, first, second);
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        self.is_in_title = byte == b'k';
        if !intermediates.is_empty() {
            return;
        }
        match byte {
            b'c' => self.reset(),
            b'=' => self.has_keypad = true,
            b'>' => self.has_keypad = false,
            _ if self.is_alternate => {}
            b'7' => self.save_cursor(),
            b'8' => self.restore_cursor(),
            b'D' => self.grid.line_feed(),
            b'M' => self.grid.reverse_line_feed(),
            b'E' => {
                self.grid.line_feed();
                self.grid.column = 0;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Reader {
        emulator: Emulator,
        cursor: u64,
    }

    impl Reader {
        fn new() -> Self {
            Self {
                emulator: Emulator::new(20, 5, "s3cret"),
                cursor: 0,
            }
        }

        fn read_from(&mut self, cursor: u64) -> String {
            self.emulator.transcript().check(cursor).unwrap();
            self.emulator.seal();
            let unread = self.emulator.transcript().read(cursor);
            self.cursor = unread.next_cursor;
            let (text, _omitted_bytes) = unread.text.cut(10_000);
            text
        }

        /// Prints as a tty would, one byte at a time, and reads what is new.
        fn show(&mut self, printed: &str) -> String {
            for byte in printed.replace('\n', "\r\n").bytes() {
                self.emulator.feed(&[byte]);
            }
            self.read_from(self.cursor)
        }
    }

    #[test]
    fn text_comes_out_as_it_went_in() {
        let text = format!(
            "a\n\n\tb\tc\n{}\n{}\ne\u{301}\n1\n2\n3\n$",
            "x".repeat(130),
            "a漢".repeat(20)
        );
        assert_eq!(Reader::new().show(&text), text);
    }

    #[test]
    fn only_new_rows_are_read() {
        let mut reader = Reader::new();
        assert_eq!(reader.show("one\n$ "), "one\n$");
        assert_eq!(reader.show(""), "");
        assert_eq!(reader.show("ls\ntwo"), "$ ls\ntwo");
        assert_eq!(reader.show("\n3\n4\n5\n6\n"), "3\n4\n5\n6\n");
    }

    #[test]
    fn redrawn_rows_are_read_once_as_they_end() {
        assert_eq!(Reader::new().show("10%\r50%\r\x1b[Kdone\n"), "done\n");
        assert_eq!(
            Reader::new().show("a 1\nb 1\n\x1b[2Aa 2\nb 2\n"),
            "a 2\nb 2\n"
        );
        assert_eq!(Reader::new().show("漢字\r\x1b[Cx\n"), " x字\n");
    }

    #[test]
    fn clearing_hides_nothing_and_the_alternate_screen_adds_nothing() {
        assert_eq!(
            Reader::new().show("a\n\x1b[H\x1b[Jb\n\x1b[?1049hmenu\n\x1b[?1049lc\n"),
            "a\nb\nc\n"
        );
    }

    #[test]
    fn an_old_cursor_reads_everything_since_once() {
        let mut reader = Reader::new();
        reader.show("$ ");
        reader.show("ls\nf");
        for _ in 0..20 {
            let cursor = reader.cursor - 1;
            assert!(reader.read_from(cursor.min(1)).starts_with("$ ls\nf"));
        }
        reader.emulator.feed(b"ile\r\n");
        assert_eq!(reader.read_from(1), "$ ls\nfile\n");
        assert!(reader.emulator.transcript().check(0).is_err());
    }

    #[test]
    fn a_mark_needs_the_secret_which_is_never_shown() {
        let mut reader = Reader::new();
        assert_eq!(reader.show("\x1b]133;D;guess;7;0\x07<s3cret>\n"), "<>\n");
        assert_eq!(reader.emulator.mark(), None);
        reader.show("\x1b]133;D;s3cret;7;42\x07");
        let prompt = Mark::Prompt {
            shell: 7,
            exit_code: 42,
        };
        assert_eq!(reader.emulator.mark(), Some(prompt));
    }

    #[test]
    fn any_bytes_leave_it_able_to_read_a_prompt() {
        let pieces = [
            "\x1b[", "\x1b", "\x1b]", ";", "0", "2", "99999", "漢", "\u{301}", "\t", "\n", "\r",
            "\x08",
        ];
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut reader = Reader::new();
            for _ in 0..500 {
                let final_byte = rng.u8(b'@'..=b'u');
                if rng.u8(..4) == 0 {
                    reader.emulator.feed(&[final_byte]);
                } else {
                    reader.emulator.feed(rng.choice(pieces).unwrap().as_bytes());
                }
            }
            let shown = reader.show("\x1b]133;D;s3cret;7;0\x07\n\x1b[2Kok");
            assert!(shown.contains("ok"), "seed {seed}");
        }
    }
}
