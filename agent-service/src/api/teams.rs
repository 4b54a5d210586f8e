//! The contract's messages about callers and the audit log.

use std::num::NonZero;

use deckhand_core::event::rfc3339;
use deckhand_proto::v1;

use crate::{
    access::{Caller, Role},
    journal::AuditRecord,
    runs::Allowance,
};

pub fn caller(caller: Caller, allowance: Allowance) -> v1::GetCallerResponse {
    let role = match caller.role {
        Role::Viewer => v1::Role::Viewer,
        Role::Runner => v1::Role::Runner,
        Role::Approver => v1::Role::Approver,
        Role::Admin => v1::Role::Admin,
    };
    let most = allowance.ceilings;
    v1::GetCallerResponse {
        name: caller.name,
        team: caller.team.unwrap_or_default(),
        role: role.into(),
        ceilings: Some(v1::Budgets {
            max_steps: most.max_steps.map(NonZero::get),
            max_total_tokens: most.max_total_tokens.map(NonZero::get),
            max_cost: most.max_cost,
            max_time_seconds: most.max_time.map(|time| time.as_secs_f64()),
            max_command_time_seconds: most.max_command_time.map(|time| time.as_secs_f64()),
        }),
        max_runs: allowance.quota.runs,
        max_monthly_cost: allowance.quota.monthly_cost,
        monthly_cost: allowance.monthly_cost,
        local: allowance.is_local,
    }
}

pub fn audit_record(record: AuditRecord) -> v1::AuditRecord {
    v1::AuditRecord {
        time: rfc3339(record.at_ms as u64),
        by: record.by,
        action: record.action,
        run_id: record.run_id,
        team: record.team,
        detail: record.detail,
    }
}
