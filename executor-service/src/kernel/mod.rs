//! What Linux knows of a session: its tty, its processes, and what each of them is blocked on.

mod evidence;
mod process;
mod syscall;
mod tty;

pub use evidence::{Evidence, examine};
pub use process::{Process, Tree};
pub use tty::{Modes, Tty};
