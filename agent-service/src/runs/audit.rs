//! Reading the audit log.

use super::{
    Error, Runs,
    paging::{Paged, Paging},
};
use crate::{
    access::Caller,
    journal::{AuditPage, AuditRecord},
};

/// Each condition that is set must hold.
pub struct AuditFilter {
    /// A run's id, or a prefix of it.
    pub run: Option<String>,
    pub by: Option<String>,
}

impl Runs {
    pub async fn audit_records(
        &self,
        caller: &Caller,
        filter: AuditFilter,
        paging: Paging,
    ) -> Result<Paged<AuditRecord>, Error> {
        if let Some(run) = &filter.run
            && !run.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            return Err(Error::invalid(format!(
                "{run:.64?} is not a run's id, or the start of one"
            )));
        }
        let page = AuditPage {
            team: caller.team.clone(),
            by: filter.by,
            run_prefix: filter.run.map(|run| run.to_ascii_lowercase()),
            after: paging.after.clone(),
            size: paging.size + 1,
        };
        let records = self.journal.audit_records(&page).await?;
        Ok(paging.cut(records, |record| (record.at_ms, &record.id)))
    }
}
