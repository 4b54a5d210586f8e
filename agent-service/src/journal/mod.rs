//! The journal: each run's entries, on SQLite or PostgreSQL, with the same SQL on both.
//!
//! Only the holder of a run may write to it (`write`), and a run changes hands only when its holder has
//! stopped or its process is dead (`owner`).

mod archives;
mod database;
mod owner;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::{
    path::PathBuf,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use deckhand_proto::reason::Reason;
use sqlx::AnyPool;
use tonic::Status;

use self::{database::Pools, owner::Owner, write::Writer};
pub use self::{
    read::{Orphan, Page, Row},
    write::{Claim, Origin, Write},
};

#[derive(Clone)]
pub enum Location {
    /// A folder, for SQLite.
    Folder(PathBuf),
    Postgres {
        url: String,
        lease: Duration,
    },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("another driver has the run")]
    Superseded,
    #[error("there is no run {0:.64?}; `deckhand list` shows those there are")]
    NoSuchRun(String),
    #[error("the journal cannot be used: {0}")]
    Unavailable(String),
    #[error("{0}")]
    Unreadable(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(
            error
                .as_database_error()
                .map_or_else(|| error.to_string(), |cause| cause.message().to_owned()),
        )
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::Superseded => Reason::RUN_IS_ACTIVE,
            Error::NoSuchRun(_) => Reason::RUN_NOT_FOUND,
            Error::Unavailable(_) => Reason::JOURNAL_UNAVAILABLE,
            Error::Unreadable(words) => return Self::data_loss(words),
        };
        reason.status(error.to_string())
    }
}

pub struct Journal {
    pool: AnyPool,
    writing: AnyPool,
    writer: Writer,
    owner: Owner,
}

impl Journal {
    /// The runs of a journal that `is_shared` are taken over when their process dies.
    pub async fn open(location: &Location, is_shared: bool) -> anyhow::Result<Self> {
        let Pools {
            general: pool,
            writing,
        } = database::open(location).await?;
        let owner = Owner::enrol(location, &pool).await?;
        Ok(Self {
            writer: Writer::start(location, &writing, &owner.id, is_shared),
            owner,
            pool,
            writing,
        })
    }

    /// Gives up every run that this process holds.
    pub async fn close(&self) {
        self.owner.resign().await;
        self.writing.close().await;
        self.pool.close().await;
    }
}

pub fn now_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

/// A name that nobody can guess.
pub fn random_name() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
