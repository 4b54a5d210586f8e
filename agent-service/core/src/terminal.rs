//! What a run knows of its terminal. All but [`Status`] and [`Snapshot`] are journaled.

use serde::{Deserialize, Serialize};

use crate::blob::BlobId;

/// Where an executor is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub address: String,
    /// The name that the address was looked up by, which its certificate has.
    pub host: Option<String>,
    pub pod: Option<Pod>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub name: String,
    pub token: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub place: Place,
    pub id: String,
    pub secret: String,
    pub tmux_socket: String,
}

/// How far a terminal has been read, and the raw output up to there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Read {
    pub position: Position,
    /// Seconds since the session opened, and text.
    pub frames: Vec<(f64, String)>,
    /// Holds the frames instead, if they are large. The journal loads them for the readers that ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frames_blob: Option<BlobId>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    pub cursor: u64,
    pub recording: u64,
}

/// What a terminal is doing.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Status {
    AtPrompt {
        exit_code: Option<i32>,
    },
    Waiting {
        program: String,
        unfinished_command: bool,
    },
    Running {
        program: String,
        seconds: f64,
    },
    ShellExited {
        exit_code: Option<i32>,
    },
}

/// One read of a terminal.
#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    pub text: String,
    pub screen: Option<String>,
    pub status: Status,
    #[serde(skip)]
    pub read: Read,
}

/// Why a batch was not typed and read to its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "why", rename_all = "snake_case")]
pub enum Interruption {
    /// With no `command`, it was the read that timed out.
    TimedOut {
        command: Option<String>,
        seconds: f64,
    },
    Overran {
        program: String,
        seconds: u64,
    },
    ShellExited,
    Refused {
        cause: String,
    },
    Denied,
    Forbidden {
        rule: String,
    },
    Cancelled,
    TerminalLost,
}
