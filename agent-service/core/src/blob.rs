//! The name of bytes that are stored beside the journal.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The BLAKE3 hash of a blob's bytes, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobId(pub String);

impl fmt::Display for BlobId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
