//! What the journal holds. These types are its stored format: a field may be added with a default, and
//! none may be renamed or change its meaning.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    answer::{Answer, Usage},
    outcome::Stop,
    policy::Verdict,
    reply::{Command, Parsed},
    settings::Settings,
    terminal::{Interruption, Read, Session},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Since the Unix epoch.
    pub at_ms: u64,
    /// How long the run had been running, in all.
    pub active_ms: u64,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started(Box<Started>),
    /// Follows the entries that were copied from another run.
    Forked(Box<Forked>),
    Resumed(Box<RunRequest>),
    TerminalOpened(Box<Session>),
    /// The first prompt, or words outside a step.
    #[serde(rename = "told")]
    Noted(Note),
    Replied(Arc<Reply>),
    Decided {
        approved: bool,
        by: String,
    },
    /// Ends a step.
    Observed(Observation),
    /// The provider refused the history as too long.
    Overflowed,
    Compacted(Compaction),
    Checked {
        passed: bool,
        output: String,
    },
    Stopped {
        stop: Stop,
        closes_terminal: bool,
    },
}

/// Someone's word to run: at the start, at a fork and at each resume.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunRequest {
    pub by: String,
    pub request_id: String,
    pub settings: Settings,
    pub message: Option<String>,
    /// To collect from now on, besides those that the run has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_outputs: Vec<String>,
    /// The W3C `traceparent` of the call, so that whichever replica drives the run continues its trace.
    pub trace: Option<String>,
}

/// What belongs to one run alone, and so not to its forks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// Random. The request ids sent to executors come from it, since one of those unlocks a session.
    pub nonce: String,
    pub annotations: BTreeMap<String, String>,
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Started {
    pub order: RunRequest,
    pub identity: Identity,
    pub task: String,
    pub labels: BTreeMap<String, String>,
    pub inputs: Vec<Input>,
    pub replay: Vec<Vec<Command>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forked {
    pub order: RunRequest,
    pub identity: Identity,
    pub from: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Input {
    pub archive: String,
    pub folder: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub text: String,
    /// A user's message, which no compaction drops.
    pub is_instruction: bool,
    pub read: Option<Read>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// The `PROVIDER/NAME` that was asked.
    pub asked: String,
    pub answer: Answer,
    pub took_ms: u64,
    pub parsed: Parsed,
    /// Kept, so that a batch half typed is not judged again under another policy.
    pub verdict: Verdict,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub text: String,
    pub read: Option<Read>,
    pub cut: Option<Interruption>,
    /// Input that the shell has not run yet, which the policy reads together with the next batch.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub open_input: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compaction {
    pub summary: String,
    /// How many of the oldest steps still in the history it replaces.
    pub steps: usize,
    pub usage: Usage,
}

impl Entry {
    pub fn active(&self) -> Duration {
        Duration::from_millis(self.active_ms)
    }

    /// In RFC 3339.
    pub fn time(&self) -> String {
        rfc3339(self.at_ms)
    }
}

pub fn rfc3339(unix_ms: u64) -> String {
    humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + Duration::from_millis(unix_ms))
        .to_string()
}
