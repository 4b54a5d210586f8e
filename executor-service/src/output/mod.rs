//! From a terminal's bytes to what a reader is shown.
//!
//! The `emulator` plays escape sequences on a `grid` the size of the screen. Rows that leave it, or that
//! are new at a read, become the logical lines of the `transcript`, where `heredoc` echoes are folded and
//! an `excerpt` keeps a bounded head and tail. The `recording` keeps the latest raw bytes for watchers.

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
pub use transcript::UnknownCursor;
