//! The errors of the journal and the blobs, and which of them a database's or a file's error is.

use std::io;

/// `SQLITE_FULL`, `SQLITE_IOERR_SHMSIZE` and PostgreSQL's `disk_full`.
const DISK_FULL_CODES: [&str; 3] = ["13", "4874", "53100"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("another driver has the run")]
    Superseded,
    #[error("the run has been asked to cancel, so it cannot stop in another way")]
    CancelPending,
    #[error("there is no run {0:.64?}")]
    NoSuchRun(String),
    #[error("the journal's disk is full: {0}")]
    DiskFull(String),
    #[error("the journal cannot be used: {0}")]
    Unavailable(String),
    #[error("the blob store cannot be used: {0}")]
    BucketAway(String),
    #[error("{0}")]
    Unreadable(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        if is_disk_full(&error) {
            Self::DiskFull(message(&error))
        } else {
            Self::Unavailable(message(&error))
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if is_out_of_space(&error) {
            Self::DiskFull(error.to_string())
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// The database's own message, without the driver's wrapping.
pub(super) fn message(error: &sqlx::Error) -> String {
    match error.as_database_error() {
        Some(cause) => cause.message().to_owned(),
        None => error.to_string(),
    }
}

pub(super) fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

pub(super) fn is_disk_full(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => is_out_of_space(error),
        _ => code(error).is_some_and(|code| DISK_FULL_CODES.contains(&code.as_str())),
    }
}

pub(super) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

/// Whether a unique or a foreign key refused a write.
pub fn is_conflict(error: &sqlx::Error) -> bool {
    error
        .as_database_error()
        .is_some_and(|cause| cause.is_unique_violation() || cause.is_foreign_key_violation())
}
