//! Readings of a run's journal, as files.

mod atif;
mod cast;
mod linear;
pub mod recorded;

use deckhand_proto::v1::ExportFormat;
use minijinja::{Environment, context};
use serde_json::Value;

pub use self::cast::recording;
use crate::run::event::Entry;

/// Each file's name and text. `raw_content` overrides the run's own setting.
pub fn files(
    run_id: &str,
    entries: &[Entry],
    format: ExportFormat,
    raw_content: Option<bool>,
) -> anyhow::Result<Vec<(String, String)>> {
    let json = |trajectory: &Value| format!("{trajectory:#}\n");
    Ok(match format {
        ExportFormat::Unspecified | ExportFormat::Atif => {
            vec![("trajectory.json".to_owned(), json(&atif::trajectory(run_id, entries, raw_content)))]
        }
        ExportFormat::Linear => linear::trajectories(run_id, entries)
            .into_iter()
            .map(|(name, file)| (name, json(&file)))
            .collect(),
        ExportFormat::Cast => vec![("terminal.cast".to_owned(), cast::asciicast(entries))],
        ExportFormat::Html => {
            let trajectory = atif::trajectory(run_id, entries, Some(false));
            // The name's ending turns escaping on.
            let page = Environment::new().render_named_str(
                "report.html",
                include_str!("../../templates/report.html"),
                context! { trajectory },
            )?;
            vec![("report.html".to_owned(), page)]
        }
    })
}
