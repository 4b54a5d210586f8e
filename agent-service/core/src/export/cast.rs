//! The terminal's raw output, and an asciicast v2 of it.

use std::iter;

use serde_json::json;

use crate::{
    event::{Entry, Event},
    run::Run,
    terminal::Read,
};

/// A player skips the rest of a longer pause, such as the model's thinking.
const IDLE_SECONDS: u32 = 2;

// The codes of asciicast's events.
const OUTPUT: &str = "o";
const MARKER: &str = "m";

fn frames(entry: &Entry) -> &[(f64, String)] {
    let read = entry.event.read();
    read.map_or(&[], |Read { frames, .. }| frames)
}

/// Each frame of raw output, with the seconds since its terminal opened.
pub fn recording(entries: &[Entry]) -> impl Iterator<Item = (f64, &str)> {
    entries
        .iter()
        .flat_map(frames)
        .map(|(seconds, text)| (*seconds, text.as_str()))
}

/// The file's text: its header, and then the lines of each entry.
pub fn asciicast(entries: Vec<Entry>) -> impl Iterator<Item = String> {
    let run = Run::fold(&entries);
    let terminal = &run.settings().terminal;
    let header = json!({
        "version": 2,
        "width": terminal.columns,
        "height": terminal.rows,
        "timestamp": run.created_ms / 1000,
        "idle_time_limit": IDLE_SECONDS,
    });
    let mut timeline = Timeline::default();
    let events = entries.into_iter().map(move |entry| timeline.lines(&entry));
    iter::once(format!("{header}\n")).chain(events)
}

/// Puts the run's terminals one after another, since each counts its time from zero.
#[derive(Default)]
struct Timeline {
    terminal_opened_seconds: f64,
    now_seconds: f64,
    steps: u32,
}

impl Timeline {
    fn lines(&mut self, entry: &Entry) -> String {
        let mut lines = String::new();
        match entry.event {
            Event::TerminalOpened(_) => self.terminal_opened_seconds = self.now_seconds,
            Event::Replied(_) => {
                self.steps += 1;
                lines += &self.line(MARKER, &format!("step {}", self.steps));
            }
            _ => {}
        }
        for (seconds, text) in frames(entry) {
            let milliseconds = ((self.terminal_opened_seconds + seconds) * 1e3).round();
            self.now_seconds = self.now_seconds.max(milliseconds / 1e3);
            lines += &self.line(OUTPUT, text);
        }
        lines
    }

    fn line(&self, code: &str, text: &str) -> String {
        format!("{}\n", json!([self.now_seconds, code, text]))
    }
}
