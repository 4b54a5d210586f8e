//! A screen as text, with what the text alone does not show: the cursor, and what is highlighted.

use std::{collections::BTreeMap, fmt::Write};

use unicode_width::UnicodeWidthChar;
use vte::{Params, Perform};

const CURSOR: char = '▏';

/// This many rows in a row with nothing but padding become one line.
const MIN_FOLDED_ROWS: usize = 3;

const MAX_HIGHLIGHTS: usize = 8;
const MAX_HIGHLIGHT_CHARACTERS: usize = 60;

/// How many characters are quoted on each side of the cursor.
const CURSOR_CONTEXT: usize = 20;

/// What sets a character off from those around it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Backdrop {
    /// The parameters that chose its colour.
    colour: Vec<u16>,
    is_reversed: bool,
    /// This is what the session's terminal type uses to make text stand out.
    is_italic: bool,
}

/// Text with one backdrop.
struct Span {
    backdrop: Backdrop,
    text: String,
}

#[derive(Default)]
pub struct Capture {
    rows: Vec<Vec<Span>>,
    open_row: Vec<Span>,
    backdrop: Backdrop,
}

/// Counted from zero.
pub struct Cursor {
    pub row: usize,
    pub column: usize,
}

impl Capture {
    /// Reads what `capture-pane -e` printed.
    pub fn parse(captured: &str) -> Self {
        let mut capture = Self::default();
        vte::Parser::new().advance(&mut capture, captured.as_bytes());
        capture
    }

    fn row_text(&self, row: usize) -> String {
        let spans = self.rows.get(row).into_iter().flatten();
        let text: String = spans.map(|span| span.text.as_str()).collect();
        text.trim_end().to_owned()
    }

    /// `cursor` is `None` if the program has hidden it.
    pub fn describe(&self, cursor: Option<Cursor>) -> String {
        let mut text = self.without_padding();
        let highlights = self.highlights();
        if !highlights.is_empty() {
            let _ = write!(text, "\n[highlighted: {}]", highlights.join(", "));
        }
        if let Some(cursor) = cursor {
            let row = cursor.row + 1;
            let around = self.around(&cursor);
            let _ = write!(text, "\n[cursor {CURSOR} in row {row}: {around}]");
        }
        text
    }

    fn without_padding(&self) -> String {
        let mut rows: Vec<String> = (0..self.rows.len()).map(|row| self.row_text(row)).collect();
        while rows.pop_if(|row| row.is_empty()).is_some() {}
        let mut shown = Vec::new();
        for alike in rows.chunk_by(|a, b| a == b) {
            let is_padding = alike[0].chars().all(is_padding);
            if is_padding && alike.len() >= MIN_FOLDED_ROWS {
                shown.push(format!("[{} empty rows]", alike.len()));
            } else {
                shown.extend_from_slice(alike);
            }
        }
        shown.join("\n")
    }

    /// The texts whose backdrop is neither the terminal's own nor a dialog's.
    fn highlights(&self) -> Vec<String> {
        let mut letters = BTreeMap::<&Backdrop, usize>::new();
        for span in self.rows.iter().flatten() {
            let count = span.text.matches(char::is_alphanumeric).count();
            *letters.entry(&span.backdrop).or_default() += count;
        }
        let plain = Backdrop::default();
        // A dialog draws all its text on one colour.
        let most = letters.iter().max_by_key(|(_, count)| **count);
        let dialog = most.map(|(backdrop, _)| *backdrop);
        let dialog = dialog.filter(|backdrop| !backdrop.colour.is_empty());
        let mut found = Vec::new();
        for (number, spans) in (1..).zip(&self.rows) {
            for span in spans {
                let stands_out = span.backdrop != plain && Some(&span.backdrop) != dialog;
                if stands_out && span.text.contains(char::is_alphanumeric) {
                    let words = span.text.split_whitespace().collect::<Vec<_>>().join(" ");
                    found.push(format!(
                        "\"{words:.MAX_HIGHLIGHT_CHARACTERS$}\" in row {number}"
                    ));
                }
            }
        }
        found.truncate(MAX_HIGHLIGHTS);
        found
    }

    fn around(&self, cursor: &Cursor) -> String {
        let mut characters: Vec<char> = self.row_text(cursor.row).chars().collect();
        let mut column = 0;
        let mut index = 0;
        while column < cursor.column {
            if index == characters.len() {
                characters.push(' ');
            }
            column += match characters[index] {
                '\t' => 8 - column % 8,
                character => character.width().unwrap_or(0),
            };
            index += 1;
        }
        characters.insert(index, CURSOR);
        let start = index.saturating_sub(CURSOR_CONTEXT);
        let end = characters.len().min(index + 1 + CURSOR_CONTEXT);
        let around = String::from_iter(&characters[start..end]);
        around.trim().to_owned()
    }
}

/// Editors fill the rows past a file's end with `~`, and a window's empty rows have only its sides.
fn is_padding(character: char) -> bool {
    matches!(character, ' ' | '~' | '│')
}

impl Perform for Capture {
    fn print(&mut self, character: char) {
        match self.open_row.last_mut() {
            Some(span) if span.backdrop == self.backdrop => span.text.push(character),
            _ => self.open_row.push(Span {
                backdrop: self.backdrop.clone(),
                text: character.into(),
            }),
        }
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\n' => self.rows.push(std::mem::take(&mut self.open_row)),
            b'\t' => self.print('\t'),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        if action != 'm' {
            return;
        }
        let mut numbers = params.iter().filter_map(|param| param.first().copied());
        while let Some(number) = numbers.next() {
            match number {
                0 => self.backdrop = Backdrop::default(),
                3 | 23 => self.backdrop.is_italic = number == 3,
                7 | 27 => self.backdrop.is_reversed = number == 7,
                40..=47 | 100..=107 => self.backdrop.colour = vec![number],
                49 => self.backdrop.colour.clear(),
                // The colour of the text, the backdrop or the underline: `5;INDEX` or `2;RED;GREEN;BLUE`.
                38 | 48 | 58 => {
                    let count = if numbers.next() == Some(2) { 3 } else { 1 };
                    let colour = numbers.by_ref().take(count).collect();
                    if number == 48 {
                        self.backdrop.colour = colour;
                    }
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_folded_and_the_cursor_and_highlights_are_named() {
        let captured =
            "漢 one more\n\x1b[38;5;7;48;5;1m two \x1b[0m 2\n~\n~\n~\n\x1b[7mbar\x1b[27m\n\n\n";
        let cursor = Cursor { row: 0, column: 3 };
        assert_eq!(
            Capture::parse(captured).describe(Some(cursor)),
            "漢 one more\n two  2\n[3 empty rows]\nbar\n\
             [highlighted: \"two\" in row 2, \"bar\" in row 6]\n[cursor ▏ in row 1: 漢 ▏one more]"
        );
    }

    #[test]
    fn a_dialogs_own_colour_is_no_highlight() {
        let captured = "\x1b[47m Erase it all?\n <Yes> \x1b[41m<No>\x1b[47m\n";
        let described = Capture::parse(captured).describe(None);
        assert!(
            described.ends_with("\n[highlighted: \"<No>\" in row 2]"),
            "{described}"
        );
    }
}
