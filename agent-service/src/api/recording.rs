//! A recorded trajectory as the steps of a request to replay it.

use deckhand_core::export::recorded;
use deckhand_proto::v1;

use crate::overview;

pub struct Recording {
    pub task: String,
    pub steps: Vec<v1::RecordedStep>,
}

/// Reads the commands in an ATIF trajectory.
pub fn read(text: &str) -> anyhow::Result<Recording> {
    let recording = recorded::read(text)?;
    let steps = recording.steps.iter().map(|commands| v1::RecordedStep {
        commands: commands.iter().map(overview::command).collect(),
    });
    Ok(Recording {
        steps: steps.collect(),
        task: recording.task,
    })
}
