//! `deckhand delete`: removes stopped runs, or says which it would.

use std::time::Duration;

use anyhow::ensure;
use clap::{Args, builder::BoolishValueParser};
use deckhand_proto::{
    flags,
    v1::{self, delete_runs_request::Which},
};
use serde_json::json;

use crate::{args::ClientArgs, connection::Connection, filter::FilterArgs, text};

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct DeleteArgs {
    /// The run: its id, a prefix of that, or last.
    pub run: Option<String>,
    /// Without RUN, all that stopped at least this long ago, such as 30d.
    #[arg(long, env = "DECKHAND_OLDER_THAN", value_name = "TIME", value_parser = flags::duration)]
    older_than: Option<Duration>,
    /// Remove nothing, and list what would be removed.
    #[arg(long, env = "DECKHAND_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    pub client: ClientArgs,
}

pub async fn run(connection: &Connection, args: DeleteArgs) -> anyhow::Result<i32> {
    let filter = args.filter.read(connection).await?;
    let age = args.older_than.filter(|_| args.run.is_none());
    let age = age.map(|age| age.as_secs_f64());
    ensure!(
        args.run.is_some() || age.is_some() || !filter.is_empty(),
        "name a run, or choose some with --older-than or a filter such as --batch"
    );
    // A server of the first release knows the first two forms, and refuses the third.
    let is_plain = filter.is_empty() && !args.dry_run;
    let which = match (args.run, age) {
        (Some(run_id), _) if is_plain => Which::RunId(run_id),
        (None, Some(seconds)) if is_plain => Which::OlderThanSeconds(seconds),
        (run_id, older_than_seconds) => Which::Selection(v1::DeleteSelection {
            run_id: run_id.unwrap_or_default(),
            older_than_seconds,
            run_outcome: filter.outcome,
            filter: filter.rest,
            dry_run: args.dry_run,
        }),
    };
    let request = v1::DeleteRunsRequest { which: Some(which) };
    let response = connection
        .call(request, async |mut client, request| {
            client.delete_runs(request).await
        })
        .await?;

    let runs = text::counted(response.deleted.into(), "run");
    match (connection.wants_json, args.dry_run) {
        (true, false) => text::print_json(&json!({ "deleted": response.deleted }))?,
        (true, true) => text::print_json(&json!({
            "deleted": 0,
            "would_delete": response.deleted,
            "run_ids": response.run_ids,
        }))?,
        (false, false) => text::print(format!("Deleted {runs}.\n").as_bytes())?,
        (false, true) => {
            let ids: String = response
                .run_ids
                .iter()
                .map(|id| text::escape(id) + "\n")
                .collect();
            text::print(format!("{ids}Would delete {runs}. Nothing was deleted.\n").as_bytes())?;
        }
    }
    Ok(0)
}
