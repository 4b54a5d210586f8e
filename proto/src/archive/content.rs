//! A file's bytes as its tar header promises them, whatever happens to the file meanwhile.
//!
//! The `tar` crate copies a file to its end, so one that grows or shrinks spoils all that follows it.

use std::{
    collections::VecDeque,
    fs::{File, Metadata},
    io::{self, Read},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// Reads as exactly the length in the header. It never fails: what cannot be read is zeros.
pub(super) struct Content<'a> {
    file: &'a File,
    /// The part of a sparse file's map that does not fit in its header. It comes before the data.
    extra_headers: VecDeque<u8>,
    /// The ranges of the file that are still to be read.
    extents: VecDeque<Range<u64>>,
    pub is_padded: bool,
    pub read_error: Option<io::Error>,
}

impl<'a> Content<'a> {
    /// If the file has holes, they are left out, and `header` becomes that of a GNU sparse file.
    pub fn new(file: &'a File, metadata: &Metadata, header: &mut Header) -> Self {
        let size = metadata.len();
        let mut content = Self {
            file,
            extra_headers: VecDeque::new(),
            extents: VecDeque::new(),
            is_padded: false,
            read_error: None,
        };
        let may_have_holes = metadata.blocks().saturating_mul(BLOCK_BYTES) < size;
        if may_have_holes && let Ok(extents) = data_extents(file, size) {
            content.extra_headers = describe_sparse(header, &extents, size);
            content.extents = extents.into();
        } else {
            content.extents.push_back(0..size);
        }
        content
    }

    fn read_or_pad(&mut self, buffer: &mut [u8], offset: u64) -> usize {
        while !self.is_padded {
            match self.file.read_at(buffer, offset) {
                Ok(0) => self.is_padded = true,
                Ok(length) => return length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.read_error = Some(error);
                    self.is_padded = true;
                }
            }
        }
        buffer.fill(0);
        buffer.len()
    }
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || !self.extra_headers.is_empty() {
            return self.extra_headers.read(buffer);
        }
        while let Some(extent) = self.extents.pop_front() {
            if extent.is_empty() {
                continue;
            }
            let wanted = (extent.end - extent.start).min(buffer.len() as u64) as usize;
            let length = self.read_or_pad(&mut buffer[..wanted], extent.start);
            self.extents
                .push_front(extent.start + length as u64..extent.end);
            return Ok(length);
        }
        Ok(0)
    }
}

/// The ranges below `size` that are not holes. The last one ends at `size`, and may be empty.
fn data_extents(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
    let mut extents = Vec::new();
    let mut offset = 0;
    while offset < size {
        let start = match seek(file, SeekFrom::Data(offset)) {
            Ok(start) if start < size => start,
            Ok(_) | Err(Errno::NXIO) => {
                extents.push(size..size);
                break;
            }
            Err(error) => return Err(error.into()),
        };
        // Readers of tar want each extent but the last to be whole blocks.
        let hole = seek(file, SeekFrom::Hole(start))?;
        offset = hole.max(start + 1).next_multiple_of(BLOCK_BYTES).min(size);
        extents.push(start - start % BLOCK_BYTES..offset);
    }
    Ok(extents)
}

/// Writes the first extents into `header`, and returns the extra headers that list the others.
fn describe_sparse(header: &mut Header, extents: &[Range<u64>], size: u64) -> VecDeque<u8> {
    header.set_entry_type(EntryType::GNUSparse);
    header.set_size(extents.iter().map(|extent| extent.end - extent.start).sum());
    let mut rest = extents;
    if let Some(gnu) = header.as_gnu_mut() {
        rest = fill_map(&mut gnu.sparse, rest);
        gnu.set_real_size(size);
        gnu.set_is_extended(!rest.is_empty());
    }
    let mut extra_headers = VecDeque::new();
    while !rest.is_empty() {
        let mut extra = GnuExtSparseHeader::new();
        rest = fill_map(&mut extra.sparse, rest);
        extra.set_is_extended(!rest.is_empty());
        extra_headers.extend(extra.as_bytes());
    }
    extra_headers
}

/// Returns the extents that did not fit.
fn fill_map<'a>(map: &mut [GnuSparseHeader], extents: &'a [Range<u64>]) -> &'a [Range<u64>] {
    for (slot, extent) in map.iter_mut().zip(extents) {
        slot.set_offset(extent.start);
        slot.set_length(extent.end - extent.start);
    }
    extents.get(map.len()..).unwrap_or_default()
}
