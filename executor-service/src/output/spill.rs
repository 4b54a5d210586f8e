//! The middle of a long output, in temporary files that have no name.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

const MAX_BYTES: u64 = 16 << 20;
const COPY_BYTES: u64 = 64 << 10;

/// Holds the start of all that it is given: up to [`MAX_BYTES`], or until a write fails.
#[derive(Default)]
pub struct Spill {
    /// Each with its length. One that another spill has too is never written to again.
    files: Vec<(Arc<File>, u64)>,
    has_stopped: bool,
}

impl Spill {
    pub fn len(&self) -> u64 {
        self.files.iter().map(|(_, length)| length).sum()
    }

    pub fn push(&mut self, text: &str) {
        if self.has_stopped || text.is_empty() {
            return;
        }
        let room = (MAX_BYTES - self.len()) as usize;
        let fits = &text[..text.floor_char_boundary(room)];
        self.has_stopped = self.write(fits).is_err() || fits.len() < text.len();
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let last = self.files.last();
        if last.is_none_or(|(file, _)| Arc::strong_count(file) > 1) {
            self.files.push((Arc::new(tempfile::tempfile()?), 0));
        }
        if let Some((file, length)) = self.files.last_mut() {
            file.write_all_at(text.as_bytes(), *length)?;
            *length += text.len() as u64;
        }
        Ok(())
    }

    pub fn append(&mut self, other: &Self) {
        for (file, length) in &other.files {
            if self.has_stopped {
                return;
            }
            let room = MAX_BYTES - self.len();
            self.files.push((file.clone(), room.min(*length)));
            self.has_stopped = *length > room;
        }
        self.has_stopped |= other.has_stopped;
    }

    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        for (file, length) in &self.files {
            for offset in (0..*length).step_by(COPY_BYTES as usize) {
                let mut piece = vec![0; COPY_BYTES.min(length - offset) as usize];
                file.read_exact_at(&mut piece, offset)?;
                out.write_all(&piece)?;
            }
        }
        Ok(())
    }
}
