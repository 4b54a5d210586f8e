//! One `SendKeys` that has not been answered yet, and its time limits.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Error, SendKeys, Sent, proof::State};

/// The most that typing a long text may add to a wait. It fits in the usual call timeout of 10 s.
const MAX_TYPING_EXTENSION: Duration = Duration::from_secs(7);

/// How long keys get to take effect. While pieces of a text keep going in, a wait lasts at least this long
/// after each.
const TYPING_PAUSE: Duration = Duration::from_millis(250);

/// A pattern is often in the last line that a command prints, and its exit code is worth waiting this long for.
const TIME_AFTER_MATCH: Duration = Duration::from_millis(50);

/// Where the answer to a request goes. Sending fails only if the caller has gone, and needs no answer.
pub type Responder<T> = oneshot::Sender<Result<T, Error>>;

/// What ended a wait.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitEnd {
    Time,
    Proof,
    Signalled,
    Settled,
    Matched,
    CutShort,
}

/// The longest that the foreground command may run.
struct CommandLimit {
    limit: Duration,
    /// The soonest that a command could be past it.
    check_at: Instant,
}

pub struct Wait {
    pub sequence: u64,
    /// False if the keys were dropped, because the shell that they were meant for had exited.
    pub typed: bool,
    /// Whether it ends once the terminal wants input.
    pub awaits_input: bool,
    /// Whether the signs of that are enough, and new jobs need only settle.
    pub trusts_signs: bool,
    /// Since when every probe has found such a sign.
    pub signalled_since: Option<Instant>,
    /// Whether it ends at a pattern, which the transcript holds.
    pub has_pattern: bool,
    pub has_matched: bool,
    /// The lines of the alternate screen when it began, which that pattern passes over.
    pub old_screen: Vec<String>,
    pub deadline: Instant,
    /// The first caller, and those that repeated its sequence number.
    callers: Vec<Responder<Sent>>,
    began: Instant,
    /// As far as typing may move the deadline.
    latest_deadline: Instant,
    command_limit: Option<CommandLimit>,
}

impl Wait {
    pub fn new(keys: &SendKeys, caller: Responder<Sent>) -> Self {
        let began = Instant::now();
        let deadline = began + keys.duration;
        let command_limit = keys.max_command_time.map(|limit| CommandLimit {
            limit,
            // The first check is not at once: the keys may be the C-c that ends the command.
            check_at: began + limit.min(TYPING_PAUSE),
        });
        Self {
            sequence: keys.sequence,
            typed: true,
            awaits_input: !keys.wait_in_full,
            trusts_signs: keys.trusts_signs,
            signalled_since: None,
            has_pattern: keys.until.is_some() && !keys.wait_in_full,
            has_matched: false,
            old_screen: Vec::new(),
            deadline,
            callers: vec![caller],
            began,
            latest_deadline: deadline + MAX_TYPING_EXTENSION,
            command_limit,
        }
    }

    /// Adds a caller that repeated the sequence number.
    pub fn join(&mut self, caller: Responder<Sent>) {
        self.callers.push(caller);
    }

    /// When one of its time limits could next be reached.
    pub fn next_check(&self) -> Instant {
        match &self.command_limit {
            Some(command_limit) => command_limit.check_at.min(self.deadline),
            None => self.deadline,
        }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub fn end_soon_for_match(&mut self) {
        self.has_matched = true;
        self.deadline = self.deadline.min(Instant::now() + TIME_AFTER_MATCH);
    }

    /// Makes time for the next piece of a long text.
    pub fn extend_for_typing(&mut self) {
        let wanted = self.deadline.max(Instant::now() + TYPING_PAUSE);
        self.deadline = wanted.min(self.latest_deadline);
    }

    /// Says whether the foreground command is past its limit, and sets the next check for when it could be.
    pub fn check_command_limit(&mut self, state: &State) -> bool {
        let Some(CommandLimit { limit, check_at }) = &mut self.command_limit else {
            return false;
        };
        let time_left = match state {
            State::Running { elapsed, .. } => limit.saturating_sub(*elapsed),
            _ => (*limit).max(TYPING_PAUSE),
        };
        *check_at = Instant::now() + time_left;
        time_left.is_zero()
    }

    /// Answers every caller, and returns what they were told.
    pub fn answer(self, state: State, ended_by: WaitEnd) -> Sent {
        let sent = Sent {
            state,
            typed: self.typed,
            waited: self.began.elapsed(),
            ended_by,
        };
        for caller in self.callers {
            let _ = caller.send(Ok(sent.clone()));
        }
        sent
    }
}
