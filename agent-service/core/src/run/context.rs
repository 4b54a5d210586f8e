//! Keeping the history inside the model's context window.
//!
//! A compaction always replaces at least one step and keeps at least one, so compacting cannot loop.

use super::Run;
use crate::{
    answer::Answer,
    event::{Compaction, Event},
    outcome::{Incomplete, Stop},
    prompt,
    text::{BYTES_PER_TOKEN, clip, estimate},
};

/// Refusals in a row after which a smaller history is not tried.
const MAX_OVERFLOWS: u32 = 4;
const MAX_RESERVE_TOKENS: u64 = 30_000;
const SUMMARY_TOKENS: (u64, u64) = (150, 4_000);

/// What the summary's own instructions take, and the least that is worth summarising.
const REQUEST_TOKENS: u64 = 250;

const SHORTEST_PART_BYTES: usize = 200;

/// Which steps to summarise, and in how much room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    steps: usize,
    request_tokens: u64,
    summary_tokens: u64,
}

impl Run {
    /// `None` if the history can be sent as it is.
    pub(super) fn make_room(&self, window: Option<u64>) -> Option<Result<Plan, Stop>> {
        let (history, is_refused) = (&self.history, self.just_overflowed);
        let window = window.unwrap_or(u64::MAX);
        let reply_room = self
            .order
            .settings
            .model
            .max_output_tokens
            .map_or(0, u64::from);
        let limit = window
            - (window / 5)
                .min(MAX_RESERVE_TOKENS)
                .max(reply_room.min(window / 2));
        if !is_refused && history.tokens <= limit {
            return None;
        }
        let latest = history.turns.last().map_or(0, |turn| turn.tokens);
        let obstacle = if !self.order.settings.compaction {
            "compaction is off"
        } else if history.turns.len() < 2 || history.opening_tokens() + latest >= window {
            "the task and the latest step alone fill it"
        } else if self.overflows > MAX_OVERFLOWS {
            "compaction did not make enough room"
        } else {
            return Some(Ok(self.plan(limit)));
        };
        let detail = format!(
            "about {} tokens do not fit the context window, and {obstacle}",
            history.tokens
        );
        (is_refused || history.tokens > window)
            .then(|| Err(Incomplete::ContextBudget.because(detail)))
    }

    fn plan(&self, limit: u64) -> Plan {
        let history = &self.history;
        // After a refusal the window is not what it was thought to be; each further one halves the guess.
        let limit = match self.overflows {
            0 => limit,
            refusals => limit.min(history.largest_taken) >> (refusals - 1),
        };
        let room = limit.saturating_sub(history.opening_tokens());
        let mut kept_tokens = 0;
        let fitting = history.turns.iter().rev().take_while(|turn| {
            kept_tokens += turn.tokens;
            kept_tokens <= room / 3
        });
        let kept = fitting.count().clamp(1, history.turns.len() - 1);
        let summary_tokens = (room / 5).clamp(SUMMARY_TOKENS.0, SUMMARY_TOKENS.1);
        let request_tokens = limit
            .saturating_sub(summary_tokens + REQUEST_TOKENS)
            .max(REQUEST_TOKENS);
        Plan {
            steps: history.turns.len() - kept,
            request_tokens,
            summary_tokens,
        }
    }

    /// One message that asks for the summary. If the steps do not fit, the longest texts are cut most.
    pub fn summary_request(&self, plan: Plan) -> String {
        let room = plan.request_tokens as usize * BYTES_PER_TOKEN;
        let task = clip(&self.started.task, room / 4);
        let earlier = clip(
            self.history.summary.as_deref().unwrap_or_default(),
            room / 4,
        );
        let room = room.saturating_sub(task.len() + earlier.len());
        let turns = &self.history.turns[..plan.steps];
        let written = |longest: usize| {
            prompt::transcript(
                turns
                    .iter()
                    .map(|turn| (&turn.reply.parsed, &*turn.observation)),
                longest,
            )
        };
        let mut longest = turns
            .iter()
            .map(|turn| turn.tokens as usize * BYTES_PER_TOKEN)
            .max()
            .unwrap_or(0);
        let mut steps = written(longest);
        while steps.len() > room && longest > SHORTEST_PART_BYTES {
            longest = longest * 2 / 3;
            steps = written(longest);
        }
        prompt::summary_request(
            &task,
            &earlier,
            &clip(&steps, room),
            plan.summary_tokens / 3,
        )
    }

    fn excerpt(&self, plan: Plan) -> String {
        let steps = self.history.turns[..plan.steps]
            .iter()
            .map(|turn| (&turn.reply.parsed, &*turn.observation));
        format!(
            "{}\n{}",
            self.history.summary.as_deref().unwrap_or_default(),
            prompt::transcript(steps, SHORTEST_PART_BYTES)
        )
    }

    pub fn summarised(&self, plan: Plan, answer: &Answer) -> Event {
        let text = answer.text();
        let text = text
            .rsplit_once("</think>")
            .map_or(&*text, |(_, after)| after)
            .trim();
        let room = plan
            .summary_tokens
            .saturating_sub(estimate(&prompt::summary(""))) as usize;
        // A model may spend its whole reply on thinking. An excerpt is then better than nothing.
        let text = if text.is_empty() {
            self.excerpt(plan)
        } else {
            text.to_owned()
        };
        let summary = prompt::summary(&clip(&text, room * BYTES_PER_TOKEN));
        Event::Compacted(Compaction {
            summary,
            steps: plan.steps,
            usage: answer.usage,
        })
    }
}
