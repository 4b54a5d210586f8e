//! Cutting text, which comes in parts of any size, into pieces that fit a message.

use bytes::{Bytes, BytesMut};

use super::Error;

pub const MAX_PIECE_BYTES: usize = 256 << 10;

pub struct Piece {
    pub data: Bytes,
    pub is_last: bool,
}

#[derive(Default)]
pub struct Pieces {
    /// What is left of the parts taken so far.
    unsent: BytesMut,
}

impl Pieces {
    /// The next piece, for which as few parts as possible are taken. `next_part` gives `None` at the text's end.
    pub fn cut(
        &mut self,
        mut next_part: impl FnMut() -> Result<Option<String>, Error>,
    ) -> Result<Piece, Error> {
        // More than a piece is read, so nothing is left over only if the text has ended.
        while self.unsent.len() <= MAX_PIECE_BYTES
            && let Some(part) = next_part()?
        {
            self.unsent.extend_from_slice(part.as_bytes());
        }
        let length = self.unsent.len().min(MAX_PIECE_BYTES);
        let data = self.unsent.split_to(length).freeze();
        Ok(Piece {
            data,
            is_last: self.unsent.is_empty(),
        })
    }
}
