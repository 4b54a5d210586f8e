//! The last lines of a command that is still running.

use std::{convert::Infallible, future::pending, time::Duration};

use deckhand_proto::v1;
use tokio::time::sleep;

use super::{live::Live, steps};
use crate::{connection::Connection, text};

const MAX_BYTES: usize = 16 << 10;

/// The terminal is not watched until a step has lasted so long, since that takes another connection to it.
const SLOW_STEP: Duration = Duration::from_millis(300);

/// The end of a terminal's raw output.
#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    pub fn add(&mut self, data: &[u8]) {
        self.0.extend_from_slice(data);
        self.0.drain(..self.0.len().saturating_sub(MAX_BYTES));
    }

    /// What has been printed since the echo of the first of the `commands`, or all if that is not there.
    pub fn lines(&self, commands: &[v1::Command], columns: usize) -> Vec<String> {
        let output = anstream::adapter::strip_str(&String::from_utf8_lossy(&self.0)).to_string();
        // A progress bar draws over its own line.
        let lines = output
            .lines()
            .filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
        let lines: Vec<_> = lines.collect();
        let first_typed = steps::typed_lines(commands).next();
        let echo = first_typed
            .and_then(|typed| lines.iter().rposition(|line| steps::is_echo(line, typed)));
        let own = steps::without_echo(lines[echo.unwrap_or(0)..].iter().copied(), commands);
        own.into_iter()
            .map(|line| text::one_line(line, columns))
            .collect()
    }
}

pub async fn follow(connection: &Connection, run_id: &str, live: &Live) -> Infallible {
    if live.is_hidden() {
        return pending().await;
    }
    // A terminal that cannot be watched, or that the run has left, is tried once in each step.
    let mut tried_step = None;
    loop {
        let step = live.typing_step();
        sleep(SLOW_STEP).await;
        if step.is_none() || step == tried_step || step != live.typing_step() {
            continue;
        }
        tried_step = step;
        let request = v1::WatchTerminalRequest {
            run_id: run_id.to_owned(),
        };
        if let Ok(response) = connection.client.clone().watch_terminal(request).await {
            let mut frames = response.into_inner();
            while let Ok(Some(message)) = frames.message().await {
                live.add_output(&message.frame.unwrap_or_default().data);
            }
        }
    }
}
