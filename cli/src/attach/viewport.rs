//! A full-screen program, on a terminal that may be of another size than the run's. It is drawn in memory at the run's
//! size, and the part around its cursor is shown.

use std::io::Write;

pub struct Viewport {
    screen: vt100::Parser,
}

impl Viewport {
    pub fn new(columns: u16, rows: u16) -> Self {
        Self {
            screen: vt100::Parser::new(rows, columns, 0),
        }
    }

    pub fn feed(&mut self, output: &str) {
        self.screen.process(output.as_bytes());
    }

    /// What draws it on a terminal of this size.
    pub fn drawing(&self, columns: u16, rows: u16) -> Vec<u8> {
        let screen = self.screen.screen();
        let (cursor_row, cursor_column) = screen.cursor_position();
        let top = (cursor_row + 1).saturating_sub(rows);
        let left = (cursor_column + 1).saturating_sub(columns);
        let width = columns.min(screen.size().1.saturating_sub(left));

        let mut drawing = b"\x1b[?25l".to_vec();
        let shown = screen.rows_formatted(left, width).skip(top.into());
        for (number, row) in (1..=rows).zip(shown) {
            let _ = write!(drawing, "\x1b[{number}H\x1b[m\x1b[K");
            drawing.extend(row);
        }
        let row = cursor_row - top + 1;
        let column = cursor_column - left + 1;
        let _ = write!(drawing, "\x1b[m\x1b[{row};{column}H");
        if !screen.hide_cursor() {
            drawing.extend(b"\x1b[?25h");
        }
        drawing.extend(screen.input_mode_formatted());
        drawing
    }
}
