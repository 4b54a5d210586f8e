//! Readings of a run's journal, as files.

mod atif;
mod cast;
mod linear;
pub mod recorded;
mod trajectory;

use minijinja::{Environment, context};
use serde_json::Value;

pub use self::{cast::recording, trajectory::Trajectory};
use crate::event::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Atif,
    Linear,
    Cast,
    Html,
}

/// Each file's name and text. `raw_content` overrides the run's own setting.
pub fn files(
    run_id: &str,
    entries: &[Entry],
    format: Format,
    raw_content: Option<bool>,
) -> anyhow::Result<Vec<(String, String)>> {
    Ok(match format {
        Format::Atif => {
            vec![(
                "trajectory.json".to_owned(),
                Trajectory::new(run_id, entries, raw_content)?.text()?,
            )]
        }
        Format::Linear => linear::trajectories(run_id, entries)
            .iter()
            .enumerate()
            .map(|(index, file)| Ok((linear::file_name(index), file.text()?)))
            .collect::<serde_json::Result<_>>()?,
        Format::Cast => vec![("terminal.cast".to_owned(), cast::asciicast(entries))],
        Format::Html => {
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
