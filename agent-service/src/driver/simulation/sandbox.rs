//! A sandbox in which each command leaves a file of its own name.

use std::collections::BTreeSet;

use deckhand_workspace::{Change, Changes, Kind, Node};

use crate::terminal::{CheckpointEnd, CheckpointPiece};

#[derive(Default)]
pub struct Sandbox {
    pub files: BTreeSet<String>,
    /// What it was restored with.
    first: BTreeSet<String>,
    /// The files at each checkpoint.
    checkpoints: Vec<BTreeSet<String>>,
}

impl Sandbox {
    pub fn checkpoint(&mut self, since: u64) -> CheckpointPiece {
        let before = match since as usize {
            0 => &self.first,
            number => &self.checkpoints[number - 1],
        };
        let mut changes = Changes::default();
        for name in self.files.difference(before) {
            let node = Node {
                kind: Kind::Pipe,
                mode: 0,
                uid: 0,
                gid: 0,
            };
            let change = Change {
                before: None,
                after: Some(node),
                has_base_changed: false,
            };
            changes.push(name.into(), change);
        }
        self.checkpoints.push(self.files.clone());
        let end = CheckpointEnd {
            number: self.checkpoints.len() as u64,
            ..CheckpointEnd::default()
        };
        CheckpointPiece {
            chunks: Vec::new(),
            changes,
            end: Some(end),
        }
    }

    pub fn restore(&mut self, changes: &Changes) {
        self.files = names(changes);
        self.first = self.files.clone();
    }
}

pub fn names(changes: &Changes) -> BTreeSet<String> {
    let paths = changes.iter().map(|(path, _)| path.display().to_string());
    paths.collect()
}
