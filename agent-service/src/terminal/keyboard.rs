//! A person's way into a session whose keyboard is lent. It leaves the session bound to its driver's connection.

use std::time::Duration;

use deckhand_core::terminal::Session;
use deckhand_proto::{dial::ExecutorClient, reason::Reason, v1};
use tokio::time::timeout;

use super::{Error, convert, with_deadline};

#[derive(Clone)]
pub struct Keyboard {
    pub(super) executor: ExecutorClient,
    pub(super) session: Session,
    pub(super) call_timeout: Duration,
}

impl Keyboard {
    /// False if the loan has ended.
    pub async fn press(
        mut self,
        loan_id: &str,
        sequence: u64,
        keys: String,
    ) -> Result<bool, Error> {
        let request = v1::PressKeysRequest {
            session_id: self.session.id,
            secret: self.session.secret,
            loan_id: loan_id.to_owned(),
            sequence,
            keys,
        };
        let limit = self.call_timeout;
        let pressing = self.executor.press_keys(with_deadline(request, limit));
        match timeout(limit, pressing).await {
            Ok(Ok(_)) => Ok(true),
            Ok(Err(status))
                if Reason::NOT_TAKEN_OVER.is(&status) || Reason::SESSION_NOT_FOUND.is(&status) =>
            {
                Ok(false)
            }
            Ok(Err(status)) => Err(convert::error(&status, &self.session.place.address)),
            Err(_) => Err(Error::TimedOut(limit)),
        }
    }
}
