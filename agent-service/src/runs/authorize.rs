//! The one check that stands before every call: who is calling, whether their role allows it, and whether the run that
//! they name is their team's.

use super::{Error, Runs};
use crate::{
    access::{Caller, Role},
    journal,
    refusal::Refusal,
};

impl Runs {
    /// `token` is the name of the caller's token. A `run_name` is replaced by the whole id that it stands for.
    pub async fn authorize(
        &self,
        token: &str,
        needed: Role,
        run_name: Option<&mut String>,
    ) -> Result<Caller, Error> {
        let caller = self.access.caller(token)?;
        if caller.role < needed {
            return Err(Error::Refused(Refusal::NotAllowed(format!(
                "this needs the role {}, and the token {token} has {}",
                needed.name(),
                caller.role.name()
            ))));
        }
        if let Some(name) = run_name {
            *name = self.resolve(name, &caller).await?;
            if caller.team.is_some() && !caller.sees(&self.journal.row(name).await?.team) {
                return Err(journal::Error::NoSuchRun(name.clone()).into());
            }
        }
        Ok(caller)
    }
}
