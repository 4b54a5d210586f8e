//! One `SendKeys` that has not been answered yet, and the clocks that bound it.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Error, SendKeys, Sent, proof::State};

/// Typing a long text may add this much to a wait, which stays inside the usual call timeout of 10 s.
const TYPING_ALLOWANCE: Duration = Duration::from_secs(7);

/// While pieces of a text keep going in, each buys the wait this much more.
const TYPING_PAUSE: Duration = Duration::from_millis(250);

pub type Answer = oneshot::Sender<Result<Sent, Error>>;

pub struct Wait {
    pub sequence: u64,
    /// The first caller, and those that repeated its sequence number.
    pub answers: Vec<Answer>,
    pub typed: bool,
    pub may_end_early: bool,
    pub deadline: Instant,
    began: Instant,
    latest_deadline: Instant,
    /// The longest that the foreground command may run, and when it could first have done so.
    command_limit: Option<(Duration, Instant)>,
}

impl Wait {
    pub fn new(keys: &SendKeys, answer: Answer) -> Self {
        let began = Instant::now();
        Self {
            sequence: keys.sequence,
            answers: vec![answer],
            typed: true,
            may_end_early: !keys.wait_in_full,
            deadline: began + keys.duration,
            began,
            latest_deadline: began + keys.duration + TYPING_ALLOWANCE,
            // Keys get a moment to take effect: they may be the C-c that ends the command.
            command_limit: keys
                .max_command_time
                .map(|limit| (limit, began + limit.min(TYPING_PAUSE))),
        }
    }

    /// When one of its clocks next needs to be read.
    pub fn next_check(&self) -> Instant {
        self.command_limit
            .map_or(self.deadline, |(_, at)| at.min(self.deadline))
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub fn note_typing(&mut self, more_to_type: bool) {
        if more_to_type {
            self.deadline = self
                .deadline
                .max(Instant::now() + TYPING_PAUSE)
                .min(self.latest_deadline);
        }
    }

    /// Whether the foreground command is past its limit. If not, the next check is when it could be.
    pub fn is_overrun_by(&mut self, state: &State) -> bool {
        let Some((limit, check_at)) = &mut self.command_limit else {
            return false;
        };
        let left = match state {
            State::Running { elapsed, .. } => limit.saturating_sub(*elapsed),
            _ => (*limit).max(TYPING_PAUSE),
        };
        *check_at = Instant::now() + left;
        left.is_zero()
    }

    pub fn answer(self, state: State) -> (u64, Sent) {
        let sent = Sent {
            state,
            typed: self.typed,
            waited: self.began.elapsed(),
        };
        for answer in self.answers {
            let _ = answer.send(Ok(sent.clone()));
        }
        (self.sequence, sent)
    }
}
