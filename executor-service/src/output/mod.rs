//! Turns a terminal's bytes into the text that a reader is shown.
//!
//! 1. `escapes` keeps a sequence that never ends from swallowing the text after it.
//! 2. The `emulator` plays the bytes on a `grid` the size of the screen.
//! 3. A `row` goes to the `transcript` when it scrolls off the grid, or when it is new at a read.
//! 4. The transcript joins wrapped rows into logical lines. `heredoc` folds the echo of a heredoc, `diff` marks
//!    white space that matters, and `pattern` looks for what a wait is waiting for.
//! 5. The lines are kept in an `excerpt`, which holds a bounded head and tail, and may `spill` the rest.
//!
//! Apart from all that, the `recording` keeps the latest raw bytes for watchers, and `screen` describes what
//! tmux holds for a full-screen program.

mod diff;
mod emulator;
mod escapes;
mod excerpt;
mod grid;
mod heredoc;
mod pattern;
mod recording;
mod row;
pub mod screen;
mod spill;
mod syntax;
mod transcript;

pub use emulator::{Emulator, Mark, Paste};
pub use excerpt::Excerpt;
pub use recording::{Frame, Recording};
pub use syntax::Nesting;
pub use transcript::{Diversion, ShellExit, Transcript, UnknownCursor};
