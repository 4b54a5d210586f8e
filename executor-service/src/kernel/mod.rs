//! What Linux knows of a session: its tty, its processes, and what each of them is blocked on.
//!
//! `tty`, `process` and `syscall` read the facts. From those, `evidence` decides whether the foreground is
//! waiting for input.

mod evidence;
mod probe;
mod process;
mod syscall;
mod tty;

pub use evidence::{Evidence, examine};
pub use probe::check_evidence;
pub use process::{Process, Tree};
pub use tty::{Modes, Tty};
