//! Files and folders as streams of tar. Everything here blocks, and is meant for a thread of its own.

mod content;
mod destination;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

pub use self::{
    pack::{Report, pack, pack_with_report},
    unpack::{Staged, stage, unpack},
};

/// The size of one message in a stream of files.
pub const CHUNK_BYTES: usize = 256 << 10;
