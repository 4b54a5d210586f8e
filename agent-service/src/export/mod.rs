//! Readings of a run's journal, as files.

mod atif;
mod cast;
mod linear;
pub mod recorded;
mod trajectory;

use deckhand_proto::v1::ExportFormat;
use minijinja::{Environment, context};
use serde_json::Value;

pub use self::{cast::recording, trajectory::Trajectory};
use crate::run::event::Entry;

/// Each file's name and text. `raw_content` overrides the run's own setting.
pub fn files(
    run_id: &str,
    entries: &[Entry],
    format: ExportFormat,
    raw_content: Option<bool>,
) -> anyhow::Result<Vec<(String, String)>> {
    Ok(match format {
        ExportFormat::Unspecified | ExportFormat::Atif => {
            vec![(
                "trajectory.json".to_owned(),
                Trajectory::new(run_id, entries, raw_content)?.text()?,
            )]
        }
        ExportFormat::Linear => linear::trajectories(run_id, entries)
            .iter()
            .enumerate()
            .map(|(index, file)| Ok((linear::file_name(index), file.text()?)))
            .collect::<serde_json::Result<_>>()?,
        ExportFormat::Cast => vec![("terminal.cast".to_owned(), cast::asciicast(entries))],
        ExportFormat::Html => {
            let trajectory: Value =
                serde_json::from_str(&Trajectory::new(run_id, entries, Some(false))?.text()?)?;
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
