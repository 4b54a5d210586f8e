//! The visible rows and the cursor. While a row is here it can still be overwritten, which is what
//! collapses a progress bar; when it leaves, it goes to the transcript.

use std::collections::VecDeque;

use unicode_width::UnicodeWidthChar;

use super::{
    row::{Age, Row},
    transcript::Transcript,
};

const TAB_STOP: usize = 8;

pub struct Grid {
    rows: VecDeque<Row>,
    width: usize,
    pub row: usize,
    /// Equal to the width after the last column is written: the wrap comes with the next character.
    pub column: usize,
    /// The first and last rows that scroll.
    region: (usize, usize),
    pub transcript: Transcript,
}

impl Grid {
    pub fn new(width: usize, height: usize, transcript: Transcript) -> Self {
        let rows = std::iter::repeat_with(Row::default).take(height).collect();
        Self {
            rows,
            width,
            row: 0,
            column: 0,
            region: (0, height - 1),
            transcript,
        }
    }

    pub fn current(&mut self) -> &mut Row {
        &mut self.rows[self.row]
    }

    pub fn print(&mut self, character: char) {
        let Some(width) = character.width() else {
            return;
        };
        if width == 0 {
            return self.rows[self.row].accent(self.column.saturating_sub(1), character);
        }
        if self.column + width > self.width {
            self.current().wraps = true;
            self.move_down();
            self.column = 0;
        }
        self.rows[self.row].put(self.column, character, width);
        self.column += width;
    }

    /// A tab at the end of the text stays a tab, so that a Makefile reads as it is.
    pub fn tab(&mut self) {
        let stop = ((self.column / TAB_STOP + 1) * TAB_STOP).min(self.width - 1);
        if stop > self.column {
            if self.column >= self.rows[self.row].len() {
                self.rows[self.row].put(self.column, '\t', stop - self.column);
            }
            self.column = stop;
        }
    }

    pub fn line_feed(&mut self) {
        // Readline forces a full row to wrap with a space, and comes back up to end the line there.
        if self.current().wraps && self.rows.get(self.row + 1).is_some_and(Row::is_spaces) {
            self.current().wraps = false;
        }
        self.move_down();
    }

    fn move_down(&mut self) {
        if self.current().age == Age::Blank {
            self.current().age = Age::New;
        }
        if self.row == self.region.1 {
            self.scroll_up(1);
        } else {
            self.row = (self.row + 1).min(self.rows.len() - 1);
        }
    }

    pub fn reverse_line_feed(&mut self) {
        if self.row == self.region.0 {
            self.insert_rows(1)
        } else {
            self.row = self.row.saturating_sub(1)
        }
    }

    pub fn move_to(&mut self, row: usize, column: usize) {
        self.row = row.min(self.rows.len() - 1);
        self.column = column.min(self.width - 1);
    }

    pub fn set_region(&mut self, top: usize, bottom: usize) {
        let bottom = bottom.min(self.rows.len() - 1);
        if top < bottom {
            self.region = (top, bottom);
            self.move_to(0, 0);
        }
    }

    pub fn scroll_up(&mut self, count: usize) {
        for _ in 0..count.min(self.rows.len()) {
            self.renew_line(self.region.0);
            self.transcript.take_row(&mut self.rows[self.region.0]);
            self.recycle(self.region.0, self.region.1);
        }
    }

    /// A line is read whole: if a later row of the line that begins at `first` is new, all its rows are.
    fn renew_line(&mut self, first: usize) {
        if self.rows[first].age == Age::Seen && self.rows[first].wraps {
            let wrapping = self
                .rows
                .range(first..self.rows.len() - 1)
                .take_while(|row| row.wraps)
                .count();
            if self
                .rows
                .range(first..=first + wrapping)
                .any(|row| row.age == Age::New)
            {
                self.rows
                    .range_mut(first..=first + wrapping)
                    .for_each(|row| row.age = Age::New);
            }
        }
    }

    pub fn insert_rows(&mut self, count: usize) {
        for _ in 0..count.min(self.rows_below_in_region()) {
            self.recycle(self.region.1, self.row);
        }
    }

    pub fn delete_rows(&mut self, count: usize) {
        for _ in 0..count.min(self.rows_below_in_region()) {
            self.recycle(self.row, self.region.1);
        }
    }

    fn rows_below_in_region(&self) -> usize {
        (self.region.1 + 1).saturating_sub(self.row)
    }

    fn recycle(&mut self, from: usize, to: usize) {
        if let Some(mut row) = self.rows.remove(from) {
            row.clear();
            self.rows.insert(to, row);
        }
    }

    pub fn insert_spaces(&mut self, count: usize) {
        self.rows[self.row].insert_spaces(self.column, count, self.width);
    }

    pub fn erase_below(&mut self) {
        if (self.row, self.column) == (0, 0) {
            return self.clear();
        }
        self.rows[self.row].erase_from(self.column);
        self.rows.range_mut(self.row + 1..).for_each(Row::clear);
    }

    /// Clearing the screen hides nothing from the reader.
    pub fn clear(&mut self) {
        for index in 0..self.rows.len() {
            self.renew_line(index);
            self.transcript.take_row(&mut self.rows[index]);
            self.rows[index].clear();
        }
    }

    /// Gives a command empty rows to print on, wherever the last one left the cursor and the margins.
    pub fn make_room(&mut self) {
        self.region = (0, self.rows.len() - 1);
        if self.column == 0 {
            self.rows
                .range_mut(self.row..)
                .filter(|row| row.age == Age::Seen)
                .for_each(Row::clear);
        }
    }

    pub fn reset(&mut self) {
        self.clear();
        self.set_region(0, usize::MAX);
    }

    pub fn mark_seen(&mut self) {
        self.rows
            .iter_mut()
            .filter(|row| row.age == Age::New)
            .for_each(|row| row.age = Age::Seen);
    }

    /// Hands the transcript every new row, and closes a segment of it for a read.
    pub fn seal(&mut self) {
        (0..self.rows.len()).for_each(|index| self.renew_line(index));
        let last_new = self.rows.iter().rposition(|row| row.age == Age::New);
        for (index, row) in self
            .rows
            .iter_mut()
            .enumerate()
            .take(last_new.map_or(0, |last| last + 1))
        {
            if Some(index) == last_new && index == self.row {
                self.transcript.take_open_row(row);
            } else {
                self.transcript.take_row(row);
            }
        }
        self.transcript.seal();
    }
}
