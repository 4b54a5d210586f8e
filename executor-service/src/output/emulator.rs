//! Plays a terminal's bytes on the grid, and notes what they say of the shell.
//!
//! Only what changes the text is played. While a full-screen program has the alternate screen nothing is,
//! since tmux has that screen and is asked for it.

use std::time::Instant;

use vte::{Params, Perform};

use super::{grid::Grid, transcript::Transcript};

/// The last thing that the shell said of itself, in an OSC 133 sequence with the session's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Prompt {
        shell: i32,
        exit_code: i32,
    },
    /// The prompt for the rest of a command.
    More {
        shell: i32,
    },
    CommandBegan(Instant),
    Exited(Option<i32>),
}

pub struct Emulator {
    parser: vte::Parser,
    screen: Screen,
}

struct Screen {
    grid: Grid,
    secret: String,
    saved_cursor: (usize, usize),
    alternate: bool,
    /// A program that takes the keypad and places the cursor, as `top` does, is full-screen too.
    keypad: bool,
    placed_cursor: bool,
    /// Inside `ESC k title ESC \`, which only screen and tmux know.
    in_title: bool,
    mark: Option<Mark>,
    prompts: u64,
    queried: bool,
}

impl Emulator {
    pub fn new(columns: usize, rows: usize, secret: &str) -> Self {
        let screen = Screen {
            grid: Grid::new(columns, rows, Transcript::new(secret.to_owned())),
            secret: secret.to_owned(),
            saved_cursor: (0, 0),
            alternate: false,
            keypad: false,
            placed_cursor: false,
            in_title: false,
            mark: None,
            prompts: 0,
            queried: false,
        };
        Self {
            parser: vte::Parser::new(),
            screen,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.parser.advance(&mut self.screen, bytes);
    }

    pub fn mark(&self) -> Option<Mark> {
        self.screen.mark
    }

    /// How many prompts have been drawn.
    pub fn prompts(&self) -> u64 {
        self.screen.prompts
    }

    pub fn is_full_screen(&self) -> bool {
        self.screen.alternate || (self.screen.keypad && self.screen.placed_cursor)
    }

    /// Whether, since the last call, a program asked the terminal something that tmux answers as input.
    pub fn take_queried(&mut self) -> bool {
        std::mem::take(&mut self.screen.queried)
    }

    /// The text of the cursor's row.
    pub fn cursor_row(&mut self) -> String {
        let mut text = String::new();
        self.screen.grid.current().write_to(&mut text);
        text
    }

    pub fn transcript(&mut self) -> &mut Transcript {
        &mut self.screen.grid.transcript
    }

    /// Ends a segment of the transcript with all that is new on the screen.
    pub fn seal(&mut self) {
        if self.is_full_screen() && !self.screen.alternate {
            // The reader is given these rows as the screen.
            self.screen.grid.mark_seen();
        }
        self.screen.grid.seal();
    }

    /// Starts over on an empty screen, for a new shell. Unread text is kept.
    pub fn reset(&mut self) {
        self.parser = vte::Parser::new();
        self.screen.reset();
        self.screen.mark = None;
    }
}

impl Screen {
    fn reset(&mut self) {
        self.grid.reset();
        (self.alternate, self.keypad, self.in_title, self.queried) = (false, false, false, false);
    }

    fn note_mark(&mut self, kind: &[u8], fields: &[&[u8]]) -> Option<()> {
        let number = |index: usize| str::from_utf8(fields.get(index)?).ok()?.parse().ok();
        self.mark = Some(match kind {
            b"D" => Mark::Prompt {
                shell: number(0)?,
                exit_code: number(1)?,
            },
            b"M" => Mark::More { shell: number(0)? },
            b"C" => Mark::CommandBegan(Instant::now()),
            b"X" => Mark::Exited(number(0)),
            _ => return None,
        });
        self.grid.transcript.heredocs.is_continuing = kind == b"M";
        if kind == b"C" {
            self.grid.make_room();
        } else if kind == b"D" {
            self.prompts += 1;
            // A full-screen program that was killed never gave the screen back.
            (self.alternate, self.keypad, self.placed_cursor) = (false, false, false);
        }
        Some(())
    }

    fn edit(&mut self, action: char, first: usize, second: usize) {
        let grid = &mut self.grid;
        let (row, column, count) = (grid.row, grid.column, first.max(1));
        match (action, first) {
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
                self.placed_cursor = true;
            }
            ('J', 0) => grid.erase_below(),
            ('J', 2) => grid.clear(),
            ('K', 0) => grid.current().erase_from(column),
            ('K', 1) => grid.current().blank(0, column + 1),
            ('K', 2) => grid.current().clear(),
            ('X', _) => grid.current().blank(column, column + count),
            ('P', _) => grid.current().delete(column, count),
            ('@', _) => grid.insert_spaces(count),
            ('L', _) => grid.insert_rows(count),
            ('M', _) => grid.delete_rows(count),
            ('S', _) => grid.scroll_up(count),
            ('r', _) => grid.set_region(count - 1, second.wrapping_sub(1)),
            ('s', _) => self.saved_cursor = (row, column),
            ('u', _) => grid.move_to(self.saved_cursor.0, self.saved_cursor.1),
            _ => {}
        }
    }
}

impl Perform for Screen {
    fn print(&mut self, character: char) {
        if !self.alternate && !self.in_title {
            self.grid.print(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        self.in_title = false;
        match byte {
            _ if self.alternate => {}
            b'\r' => self.grid.column = 0,
            b'\n' | 0x0b | 0x0c => self.grid.line_feed(),
            b'\t' => self.grid.tab(),
            0x08 => self.grid.column = self.grid.column.saturating_sub(1),
            _ => {}
        }
    }

    fn hook(&mut self, _: &Params, intermediates: &[u8], _: bool, action: char) {
        self.queried |= action == 'q' && !intermediates.is_empty();
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], _: bool) {
        match params {
            [b"133", kind, secret, fields @ ..] if *secret == self.secret.as_bytes() => {
                self.note_mark(kind, fields);
            }
            [.., b"?"] => self.queried = true,
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let mut numbers = params
            .iter()
            .map(|param| usize::from(param.first().copied().unwrap_or(0)));
        match (intermediates, action) {
            (_, 'c' | 'n') | (b">", 'q') | ([.., b'$'], 'p') => self.queried = true,
            (b"", 't') => {
                self.queried |= numbers
                    .next()
                    .is_some_and(|report| (11..=21).contains(&report))
            }
            (b"?", 'h' | 'l') if numbers.any(|mode| [47, 1047, 1049].contains(&mode)) => {
                self.alternate = action == 'h';
            }
            (b"", _) if !self.alternate => {
                self.edit(
                    action,
                    numbers.next().unwrap_or(0),
                    numbers.next().unwrap_or(0),
                );
            }
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        self.in_title = byte == b'k';
        match byte {
            _ if !intermediates.is_empty() => {}
            b'c' => self.reset(),
            b'=' | b'>' => self.keypad = byte == b'=',
            _ if self.alternate => {}
            b'7' => self.edit('s', 0, 0),
            b'8' => self.edit('u', 0, 0),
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

    struct Reader(Emulator, u64);

    impl Reader {
        fn new() -> Self {
            Self(Emulator::new(20, 5, "s3cret"), 0)
        }

        fn read_from(&mut self, cursor: u64) -> String {
            self.0.transcript().check(cursor).unwrap();
            self.0.seal();
            let unread = self.0.transcript().read(cursor);
            self.1 = unread.next_cursor;
            unread.text.cut(10_000).0
        }

        fn show(&mut self, printed: &str) -> String {
            printed
                .replace('\n', "\r\n")
                .bytes()
                .for_each(|byte| self.0.feed(&[byte]));
            self.read_from(self.1)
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
            let cursor = reader.1 - 1;
            assert!(reader.read_from(cursor.min(1)).starts_with("$ ls\nf"));
        }
        reader.0.feed(b"ile\r\n");
        assert_eq!(reader.read_from(1), "$ ls\nfile\n");
        assert!(reader.0.transcript().check(0).is_err());
    }

    #[test]
    fn a_mark_needs_the_secret_which_is_never_shown() {
        let mut reader = Reader::new();
        assert_eq!(reader.show("\x1b]133;D;guess;7;0\x07<s3cret>\n"), "<>\n");
        assert_eq!(reader.0.mark(), None);
        reader.show("\x1b]133;D;s3cret;7;42\x07");
        assert_eq!(
            reader.0.mark(),
            Some(Mark::Prompt {
                shell: 7,
                exit_code: 42
            })
        );
    }

    #[test]
    fn any_bytes_leave_it_able_to_read_a_prompt() {
        let pieces = [
            "\x1b[", "\x1b", "\x1b]", ";", "0", "2", "99999", "漢", "\u{301}", "\t", "\n", "\r",
            "\x08",
        ];
        for seed in 0..300 {
            let (mut rng, mut reader) = (fastrand::Rng::with_seed(seed), Reader::new());
            for _ in 0..500 {
                let byte = [rng.u8(b'@'..=b'u')];
                reader.0.feed(if rng.u8(..4) == 0 {
                    &byte
                } else {
                    rng.choice(pieces).unwrap().as_bytes()
                });
            }
            assert!(
                reader
                    .show("\x1b]133;D;s3cret;7;0\x07\n\x1b[2Kok")
                    .contains("ok"),
                "seed {seed}"
            );
        }
    }
}
