//! Why settings are not taken.

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// They make no sense, or lack something.
    #[error("{0}")]
    Invalid(String),
    /// The service's operator has not allowed them.
    #[error("{0}")]
    NotAllowed(String),
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}
