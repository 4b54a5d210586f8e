//! The line under a run's steps, on a terminal: what the run waits for, and then the end of the reply that is being
//! written, or the countdown to the next try.

use std::{
    convert::Infallible,
    fmt::Write,
    future::pending,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use deckhand_proto::v1;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use crate::{connection::Connection, text};

const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

/// Of a reply's end, and of a fault's cause.
const MAX_TEXT_BYTES: usize = 400;

#[derive(Clone)]
pub struct StatusLine {
    /// Hidden unless standard error is a terminal.
    spinner: ProgressBar,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    status: String,
    /// The replies that have been shown whole.
    steps_shown: u32,
    /// The step of `written` and `retry`.
    step: u32,
    written: String,
    retry: Option<(v1::Retry, Instant)>,
}

impl StatusLine {
    pub fn new(status: &str) -> Self {
        let state = Arc::new(Mutex::new(State {
            status: status.to_owned(),
            ..State::default()
        }));
        let shown = state.clone();
        // It is drawn at each tick, so that a countdown moves with no news.
        let draw = move |_: &ProgressState, line: &mut dyn Write| {
            let columns = console::Term::stderr().size().1;
            let _ = line.write_str(&lock(&shown).line(usize::from(columns).saturating_sub(3)));
        };
        let style =
            ProgressStyle::with_template("{spinner} {line}").expect("the template is valid");
        let spinner = ProgressBar::new_spinner().with_style(style.with_key("line", draw));
        spinner.enable_steady_tick(SPINNER_INTERVAL);
        Self { spinner, state }
    }

    pub fn set(&self, steps_shown: u32, status: String) {
        let mut state = lock(&self.state);
        state.steps_shown = steps_shown;
        state.status = status;
    }

    pub fn suspend(&self, print: impl FnOnce()) {
        self.spinner.suspend(print);
    }

    pub fn clear(&self) {
        self.spinner.finish_and_clear();
    }

    /// The line does without them if they cannot be had, as from an older server.
    pub async fn follow_replies(&self, connection: &Connection, run_id: &str) -> Infallible {
        let request = v1::WatchReplyRequest {
            run_id: run_id.to_owned(),
        };
        if !self.spinner.is_hidden()
            && let Ok(response) = connection.client.clone().watch_reply(request).await
        {
            let mut pieces = response.into_inner();
            while let Ok(Some(piece)) = pieces.message().await {
                lock(&self.state).add(piece);
            }
        }
        pending().await
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn add(&mut self, piece: v1::WatchReplyResponse) {
        if piece.starts_over {
            self.written.clear();
        }
        self.step = piece.step;
        self.written.extend([piece.reasoning, piece.text]);
        let excess = self.written.len().saturating_sub(MAX_TEXT_BYTES);
        self.written
            .drain(..self.written.ceil_char_boundary(excess));
        self.retry = piece.retry.map(|retry| (retry, Instant::now()));
    }

    fn line(&self, columns: usize) -> String {
        let status = &self.status;
        let line = match &self.retry {
            _ if self.step <= self.steps_shown => status.clone(),
            Some((retry, since)) => countdown(retry, since.elapsed()),
            None if self.written.is_empty() => status.clone(),
            None => {
                let written = text::one_line(&self.written, usize::MAX);
                let room = columns.saturating_sub(status.chars().count() + " · ".len());
                let mut ends = written.char_indices().map(|(start, _)| &written[start..]);
                let end = ends.find(|end| console::measure_text_width(end) <= room);
                format!("{status} · {}", end.unwrap_or_default())
            }
        };
        text::one_line(&line, columns)
    }
}

fn countdown(retry: &v1::Retry, elapsed: Duration) -> String {
    let left = |seconds: f64| {
        let whole = (seconds - elapsed.as_secs_f64()).ceil() as u64;
        humantime::format_duration(Duration::from_secs(whole))
    };
    let next = left(retry.pause_seconds);
    let cause = &retry.cause;
    match retry.outage_seconds_left {
        Some(seconds) => format!(
            "trying again in {next}, giving up in {} · {cause}",
            left(seconds)
        ),
        None => format!("trying again in {next} · {cause}"),
    }
}
