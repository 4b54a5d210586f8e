//! Which step a run's time and tokens went to. All of them go somewhere, so that the charts add up to the totals.

use std::mem;

use serde::Serialize;

use crate::{
    answer::Usage,
    event::{Entry, Event},
    outcome::{Incomplete, Stop},
};

/// What one step took, with the compactions and the failed calls that came before its reply.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Spending {
    /// With the tries that failed, if the same call then gave a reply.
    pub model_ms: u64,
    pub terminal_ms: u64,
    pub compaction_ms: u64,
    /// Calls that gave no reply in the end.
    pub retries_ms: u64,
    pub other_ms: u64,
    pub reply: Usage,
    pub compaction: Usage,
    pub retries: Usage,
}

/// Follows a journal, and shares out what each entry spends.
#[derive(Default)]
pub struct Ledger {
    steps: Vec<Spending>,
    /// Since the latest step.
    ahead: Spending,
    /// The run's active time at the latest entry.
    active_ms: u64,
    /// How much of that has been shared out.
    counted_ms: u64,
    /// The latest step has no observation yet.
    is_in_step: bool,
}

impl Spending {
    pub fn milliseconds(&self) -> u64 {
        self.model_ms + self.terminal_ms + self.compaction_ms + self.retries_ms + self.other_ms
    }

    fn has_calls(&self) -> bool {
        let tokens = self.compaction.total_tokens() + self.retries.total_tokens();
        tokens + self.compaction_ms + self.retries_ms > 0
    }
}

impl Ledger {
    pub fn count(&mut self, entry: &Entry) {
        self.active_ms = entry.active_ms;
        match &entry.event {
            Event::Replied(reply) => {
                let elapsed_ms = self.take_time();
                let mut step = mem::take(&mut self.ahead);
                step.model_ms = reply.took_ms.min(elapsed_ms);
                step.other_ms += elapsed_ms - step.model_ms;
                step.reply = reply.answer.usage;
                self.steps.push(step);
                self.is_in_step = true;
            }
            Event::Observed(_) => {
                self.count_terminal_time();
                self.is_in_step = false;
            }
            Event::Compacted(compaction) => {
                self.ahead.compaction_ms += self.take_time();
                self.ahead.compaction += compaction.usage;
            }
            Event::Discarded { usage } => self.ahead.retries += *usage,
            Event::Overflowed | Event::Truncated { .. } => {
                self.ahead.retries_ms += self.take_time();
            }
            Event::Ending { stop } | Event::Stopped { stop, .. } => {
                if self.is_in_step {
                    self.count_terminal_time();
                } else if is_unanswered(stop) {
                    self.ahead.retries_ms += self.take_time();
                }
            }
            _ => {}
        }
    }

    /// Each step's spending, and that of any calls to the model after the last.
    pub fn finish(mut self) -> (Vec<Spending>, Option<Spending>) {
        self.ahead.other_ms += self.take_time();
        match self.steps.last_mut() {
            Some(last) if !self.ahead.has_calls() => {
                last.other_ms += self.ahead.other_ms;
                (self.steps, None)
            }
            _ => (self.steps, self.ahead.has_calls().then_some(self.ahead)),
        }
    }

    fn count_terminal_time(&mut self) {
        let elapsed_ms = self.take_time();
        if let Some(step) = self.steps.last_mut() {
            step.terminal_ms += elapsed_ms;
        }
    }

    fn take_time(&mut self) -> u64 {
        let elapsed_ms = self.active_ms.saturating_sub(self.counted_ms);
        self.counted_ms += elapsed_ms;
        elapsed_ms
    }
}

fn is_unanswered(stop: &Stop) -> bool {
    matches!(
        stop.outcome.incomplete(),
        Some(Incomplete::LlmTimeout | Incomplete::LlmUnavailable)
    )
}
