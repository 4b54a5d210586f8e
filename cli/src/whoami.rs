//! `deckhand whoami`: the caller's team and role, and what the operator allows them.

use deckhand_proto::{flags::value_name, v1};
use serde_json::json;

use crate::{connection::Connection, result::non_empty, text, usage};

pub async fn run(connection: &Connection) -> anyhow::Result<i32> {
    let caller = connection
        .call(v1::GetCallerRequest {}, async |mut client, request| {
            client.get_caller(request).await
        })
        .await?;
    let role = value_name(caller.role, v1::Role::as_str_name);
    let most = caller.ceilings.unwrap_or_default();
    if connection.wants_json {
        text::print_json(&json!({
            "name": caller.name,
            "team": non_empty(&caller.team),
            "role": role,
            "max_runs": caller.max_runs,
            "max_monthly_cost": caller.max_monthly_cost,
            "monthly_cost": caller.monthly_cost,
            "ceilings": {
                "max_steps": most.max_steps,
                "max_total_tokens": most.max_total_tokens,
                "max_cost": most.max_cost,
                "max_time_seconds": most.max_time_seconds,
                "max_command_time_seconds": most.max_command_time_seconds,
            },
        }))?;
        return Ok(0);
    }
    let mut spent = usage::dollars(caller.monthly_cost);
    if let Some(quota) = caller.max_monthly_cost {
        spent += &format!(" of ${quota}");
    }
    let fields = [
        ("token", Some(caller.name.clone())),
        ("team", non_empty(&caller.team).map(str::to_owned)),
        ("role", role),
        (
            "runs",
            caller.max_runs.map(|runs| format!("{runs} at once")),
        ),
        ("spent", Some(format!("{spent} this month"))),
        ("ceilings", ceilings(&most)),
    ];
    for (name, value) in fields {
        if let Some(value) = value {
            text::print(text::escape(&format!("{name:<9}{value}\n")).as_bytes())?;
        }
    }
    Ok(0)
}

fn ceilings(most: &v1::Budgets) -> Option<String> {
    let each_command = |seconds| format!("{} a command", text::duration(seconds));
    let amounts = [
        most.max_steps
            .map(|steps| text::counted(steps.into(), "step")),
        most.max_total_tokens
            .map(|tokens| text::counted(tokens, "token")),
        most.max_cost.map(|dollars| format!("${dollars}")),
        most.max_time_seconds.map(text::duration),
        most.max_command_time_seconds.map(each_command),
    ];
    let amounts = Vec::from_iter(amounts.into_iter().flatten());
    (!amounts.is_empty()).then(|| amounts.join(", "))
}
