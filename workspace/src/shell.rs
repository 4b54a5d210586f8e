//! What a checkpoint holds of a shell.

use std::{collections::BTreeMap, path::PathBuf};

use bytes::Bytes;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shell {
    /// Relative if it is in the workdir. Empty for the workdir itself.
    pub folder: PathBuf,
    /// The variables that have been exported or changed since the terminal opened.
    pub exported: BTreeMap<String, Bytes>,
    /// Those that it began with, and no longer has.
    pub unset: Vec<String>,
    /// The names of the programs that were running.
    pub processes: Vec<String>,
}
