//! One row of the screen, which knows whether a reader has seen it.

/// Stands in the further columns of a wide character or a tab.
const FILLER: char = '\0';

/// More combining characters than this on one row are dropped.
const MAX_ACCENTS: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Age {
    /// Nothing has been printed here.
    #[default]
    Blank,
    New,
    Seen,
}

#[derive(Default)]
pub struct Row {
    cells: Vec<char>,
    /// Combining characters, each with the column that it follows.
    accents: Vec<(usize, char)>,
    /// Its line goes on in the next row.
    pub wraps: bool,
    pub age: Age,
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn is_spaces(&self) -> bool {
        self.cells.iter().all(|cell| *cell == ' ')
    }

    pub fn put(&mut self, column: usize, character: char, width: usize) {
        if column == self.cells.len() && width == 1 {
            self.cells.push(character);
        } else if self.cells.get(column) == Some(&character) {
            return;
        } else {
            self.blank(column, column + width);
            self.cells.resize(self.cells.len().max(column + width), ' ');
            self.cells[column..column + width].fill(FILLER);
            self.cells[column] = character;
        }
        self.age = Age::New;
    }

    pub fn accent(&mut self, column: usize, character: char) {
        if self.accents.len() < MAX_ACCENTS && !self.accents.contains(&(column, character)) {
            self.accents.push((column, character));
            self.age = Age::New;
        }
    }

    /// Turns columns into spaces, along with the rest of any wide character that they cut.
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

    pub fn insert_spaces(&mut self, column: usize, count: usize, width: usize) {
        if column < self.cells.len() {
            self.cells
                .splice(column..column, std::iter::repeat_n(' ', count.min(width)));
            self.cells.truncate(width);
            self.age = Age::New;
        }
    }

    pub fn delete(&mut self, column: usize, count: usize) {
        if column < self.cells.len() {
            self.cells
                .drain(column..self.cells.len().min(column + count));
            self.age = Age::New;
        }
    }

    pub fn clear(&mut self) {
        self.cells.clear();
        self.accents.clear();
        self.wraps = false;
        self.age = Age::Blank;
    }

    pub fn write_to(&self, text: &mut String) {
        for (column, &character) in self.cells.iter().enumerate() {
            if character != FILLER {
                text.push(character);
            }
            text.extend(
                self.accents
                    .iter()
                    .filter(|(at, _)| *at == column)
                    .map(|(_, accent)| accent),
            );
        }
    }
}
