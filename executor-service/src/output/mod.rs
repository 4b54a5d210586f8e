//! Turns a terminal's bytes into the text that a reader is shown.
//!
//! 1. The `emulator` plays the bytes, with their escape sequences, on a `grid` the size of the screen.
//! 2. A `row` goes to the `transcript` when it scrolls off the grid, or when it is new at a read.
//! 3. The transcript joins wrapped rows into logical lines, and `heredoc` folds the echo of a heredoc.
//! 4. The lines are kept in an `excerpt`, which holds a bounded head and tail.
//!
//! Apart from all that, the `recording` keeps the latest raw bytes for watchers.

mod emulator;
mod excerpt;
mod grid;
mod heredoc;
mod recording;
mod row;
mod syntax;
mod transcript;

pub use emulator::{Emulator, Mark};
pub use excerpt::Excerpt;
pub use recording::{Frame, Recording};
pub use transcript::{ShellExit, Transcript, UnknownCursor};
