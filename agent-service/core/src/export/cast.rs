//! The terminal's raw output, and an asciicast v2 of it.

use serde_json::json;

use crate::{
    event::{Entry, Event},
    run::Run,
    terminal::Read,
};

/// A player skips the rest of a longer pause, such as the model's thinking.
const IDLE_SECONDS: u32 = 2;

fn frames(entry: &Entry) -> &[(f64, String)] {
    let read = match &entry.event {
        Event::Noted(note) => note.read.as_ref(),
        Event::Observed(observation) => observation.read.as_ref(),
        _ => None,
    };
    read.map_or(&[], |Read { frames, .. }| frames)
}

/// Seconds since its terminal opened, and text.
pub fn recording(entries: &[Entry]) -> impl Iterator<Item = (f64, &str)> {
    entries
        .iter()
        .flat_map(frames)
        .map(|(seconds, text)| (*seconds, text.as_str()))
}

pub fn asciicast(entries: &[Entry]) -> String {
    let run = Run::fold(entries);
    let (terminal, timestamp) = (&run.settings().terminal, run.created_ms / 1000);
    let header = json!({"version": 2, "width": terminal.columns, "height": terminal.rows, "timestamp": timestamp, "idle_time_limit": IDLE_SECONDS});
    let (mut lines, mut opened, mut now, mut step) = (vec![header], 0.0, 0f64, 0);
    for entry in entries {
        match entry.event {
            Event::TerminalOpened(_) => opened = now,
            Event::Replied(_) => {
                step += 1;
                lines.push(json!([now, "m", format!("step {step}")]));
            }
            _ => {}
        }
        for (seconds, text) in frames(entry) {
            now = now.max(((opened + seconds) * 1e3).round() / 1e3);
            lines.push(json!([now, "o", text]));
        }
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}
