//! One row of the screen, which knows whether a reader has seen it.

/// Fills the columns of a wide character or a tab after its first.
const FILLER: char = '\0';

/// More combining characters than this on one row are dropped.
const MAX_ACCENTS: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Age {
    /// Nothing has been printed here.
    #[default]
    Blank,
    /// It has changed since the transcript last took it.
    New,
    /// The transcript has it as it is.
    Seen,
}

#[derive(Default)]
pub struct Row {
    /// One for each column, up to the last that was written.
    cells: Vec<char>,
    /// Combining characters, each with the column that it follows.
    accents: Vec<(usize, char)>,
    /// Its line goes on in the next row.
    pub wraps: bool,
    pub age: Age,
    /// It has been printed on since keys were last typed, and since the last read.
    pub is_fresh: bool,
    /// Its line ended in a carriage return of its own, besides that of the tty.
    pub has_return: bool,
    /// It holds the prompt that followed a command which failed with this code.
    pub failure: Option<i32>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_spaces(&self) -> bool {
        self.cells.iter().all(|cell| *cell == ' ')
    }

    /// Writes a character that is `width` columns wide.
    pub fn put(&mut self, column: usize, character: char, width: usize) {
        if column == self.cells.len() && width == 1 {
            self.cells.push(character);
        } else if self.cells.get(column) == Some(&character) {
            // Redrawing the same text does not make a row new.
            return;
        } else {
            self.blank(column, column + width);
            self.cells.resize(self.cells.len().max(column + width), ' ');
            self.cells[column..column + width].fill(FILLER);
            self.cells[column] = character;
        }
        self.is_fresh = true;
        self.age = Age::New;
    }

    pub fn add_accent(&mut self, column: usize, character: char) {
        if self.accents.len() < MAX_ACCENTS && !self.accents.contains(&(column, character)) {
            self.accents.push((column, character));
            self.age = Age::New;
        }
    }

    /// Turns the columns `from..to` into spaces, along with the rest of any wide character that they cut.
    pub fn blank(&mut self, mut from: usize, mut to: usize) {
        if from >= self.cells.len() {
            return;
        }
        to = to.min(self.cells.len());
        while from > 0 && self.cells[from] == FILLER {
            from -= 1;
        }
        while self.cells.get(to) == Some(&FILLER) {
            to += 1;
        }
        self.cells[from..to].fill(' ');
        self.accents
            .retain(|(column, _)| !(from..to).contains(column));
        self.age = Age::New;
    }

    pub fn erase_from(&mut self, column: usize) {
        self.blank(column, usize::MAX);
        self.cells.truncate(column);
        self.wraps = false;
        if column == 0 {
            self.age = Age::Blank;
        }
    }

    /// Moves the text from `column` on to the right. What passes `row_width` is lost.
    pub fn insert_spaces(&mut self, column: usize, count: usize, row_width: usize) {
        if column < self.cells.len() {
            let spaces = std::iter::repeat_n(' ', count.min(row_width));
            self.cells.splice(column..column, spaces);
            self.cells.truncate(row_width);
            for (accent_column, _) in &mut self.accents {
                if *accent_column >= column {
                    *accent_column += count;
                }
            }
            self.age = Age::New;
        }
    }

    pub fn delete(&mut self, column: usize, count: usize) {
        if column < self.cells.len() {
            let end = self.cells.len().min(column + count);
            self.cells.drain(column..end);
            self.accents
                .retain(|(accent_column, _)| !(column..end).contains(accent_column));
            for (accent_column, _) in &mut self.accents {
                if *accent_column >= end {
                    *accent_column -= end - column;
                }
            }
            self.age = Age::New;
        }
    }

    pub fn clear(&mut self) {
        self.cells.clear();
        self.accents.clear();
        self.is_fresh = false;
        self.has_return = false;
        self.failure = None;
        self.wraps = false;
        self.age = Age::Blank;
    }

    pub fn write_to(&self, text: &mut String) {
        for (column, &character) in self.cells.iter().enumerate() {
            if character != FILLER {
                text.push(character);
            }
            for &(accent_column, accent) in &self.accents {
                if accent_column == column {
                    text.push(accent);
                }
            }
        }
    }
}
