//! Keeping the history inside the model's context window.
//!
//! A compaction always replaces at least one step and keeps at least one, so compacting cannot loop.

use super::Run;
use crate::{
    answer::Answer,
    event::{Compaction, Event},
    image::Image,
    outcome::{Incomplete, Stop},
    prompt,
    reply::thoughts,
    text::{BYTES_PER_TOKEN, clip, estimate},
};

/// Refusals in a row after which a smaller history is not tried.
const MAX_OVERFLOWS: u32 = 4;
const MAX_RESERVE_TOKENS: u64 = 30_000;
const MIN_SUMMARY_TOKENS: u64 = 150;
const MAX_SUMMARY_TOKENS: u64 = 4_000;

/// What the summary's own instructions take, and the least that is worth summarising.
const REQUEST_TOKENS: u64 = 250;

/// Servers' windows are multiples of this many tokens.
const WINDOW_UNIT: u64 = 1024;

const SHORTEST_PART_BYTES: usize = 200;

/// Providers refuse a request with over 50 images, or of over 20 MB once those are in base64.
const MAX_IMAGES: usize = 48;
const MAX_IMAGE_BYTES: u64 = 12 << 20;

/// How many images of the steps that it replaces may stay beside a summary.
const MAX_KEPT_IMAGES: usize = 3;

/// Which steps to summarise, and in how much room.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    steps: usize,
    request_tokens: u64,
    summary_tokens: u64,
    kept_images: usize,
}

/// The share of what one request may hold that these images take.
fn share_of_limit<'a>(images: impl Iterator<Item = &'a Image>) -> f64 {
    let sizes: Vec<u64> = images.map(|image| image.bytes).collect();
    let by_count = sizes.len() as f64 / MAX_IMAGES as f64;
    by_count.max(sizes.iter().sum::<u64>() as f64 / MAX_IMAGE_BYTES as f64)
}

impl Run {
    /// `None` if the history can be sent as it is.
    pub(super) fn plan_compaction(&self, window: Option<u64>) -> Result<Option<Plan>, Stop> {
        let window = self.window(window).unwrap_or(u64::MAX);
        let reserve = self.reserve(window);
        let limit = window - reserve;
        let is_full = self.streaks.must_compact || self.is_past(window);
        let is_nearly_full = (reserve > 0 && self.history.tokens > limit)
            || share_of_limit(self.history.images()) > 1.0;
        if !is_full && !is_nearly_full {
            return Ok(None);
        }
        match self.obstacle_to_compaction(window, self.streaks.overflows) {
            None => Ok(Some(self.plan(limit))),
            Some(obstacle) if is_full => {
                Err(Incomplete::ContextBudget.because(self.does_not_fit(obstacle)))
            }
            Some(_) => Ok(None),
        }
    }

    /// A guess decides only for a server that would not refuse what is too long, or gives no counts.
    fn is_past(&self, window: u64) -> bool {
        let last_turn = self.history.turns.last();
        let gives_no_counts = last_turn.is_some_and(|turn| turn.reply.answer.is_estimated);
        if gives_no_counts || self.learnt_window.is_some() {
            self.history.tokens > window
        } else {
            self.history.least_tokens() > window
        }
    }

    /// What follows from the provider's refusal of a request as too long, for this `cause`.
    pub fn overflowed(&self, window: Option<u64>, cause: &str) -> Event {
        match self.obstacle_after_overflow(window) {
            Some(obstacle) => {
                let detail = format!("{}; {cause}", self.does_not_fit(obstacle));
                self.end(Incomplete::ContextBudget.because(detail))
            }
            None => Event::Overflowed,
        }
    }

    /// The events that discard an answer which the window cut off, if a compaction would make room for it.
    pub fn discard_if_cramped(&self, answer: &Answer, window: Option<u64>) -> Option<Vec<Event>> {
        let usage = answer.usage;
        let total = usage.total_tokens();
        // Most servers give one reason for both limits. A reply that ends at a round total has met the window.
        let is_at_window =
            window.is_some_and(|window| total + 1 >= window) || (total + 1) % WINDOW_UNIT <= 1;
        let is_cramped =
            answer.filled_window || answer.is_cut_off && answer.filter.is_none() && is_at_window;
        let would_help =
            usage.prompt > usage.completion && self.obstacle_after_overflow(window).is_none();
        (is_cramped && would_help).then(|| vec![Event::Discarded { usage }, Event::Overflowed])
    }

    fn obstacle_after_overflow(&self, window: Option<u64>) -> Option<&'static str> {
        self.obstacle_to_compaction(window.unwrap_or(u64::MAX), self.streaks.overflows + 1)
    }

    fn obstacle_to_compaction(&self, window: u64, overflows: u32) -> Option<&'static str> {
        let history = &self.history;
        let latest = history.turns.last().map_or(0, |turn| turn.tokens);
        if !self.settings().compaction {
            Some("compaction is off")
        } else if history.turns.len() < 2 || history.opening_tokens() + latest >= window {
            Some("the task and the latest step alone fill it")
        } else if overflows > MAX_OVERFLOWS {
            Some("compaction did not make enough room")
        } else {
            None
        }
    }

    fn does_not_fit(&self, obstacle: &str) -> String {
        let tokens = self.history.tokens;
        format!("about {tokens} tokens do not fit the context window, and {obstacle}")
    }

    /// The tokens of the window that are kept free for the next reply and its observation.
    fn reserve(&self, window: u64) -> u64 {
        if let Some(reserve) = self.settings().compaction_reserve {
            return u64::from(reserve).min(window / 2);
        }
        let max_reply = self.settings().model.max_output_tokens.map_or(0, u64::from);
        let usual = (window / 5).min(MAX_RESERVE_TOKENS);
        usual.max(max_reply.min(window / 2))
    }

    fn plan(&self, limit: u64) -> Plan {
        let history = &self.history;
        // After a refusal the window is not what it was thought to be; each further one halves the guess.
        let limit = match self.streaks.overflows {
            0 => limit,
            refusals => limit.min(history.largest_taken) >> (refusals - 1),
        };
        let room = limit.saturating_sub(history.opening_tokens());
        let mut kept = 0;
        let mut kept_tokens = 0;
        let mut image_share = 0.0;
        for turn in history.turns.iter().rev() {
            kept_tokens += turn.tokens;
            image_share += share_of_limit(turn.images.iter());
            if kept_tokens > room / 3 || image_share > 0.5 {
                break;
            }
            kept += 1;
        }
        let kept = kept.clamp(1, history.turns.len() - 1);
        let summary_tokens = (room / 5).clamp(MIN_SUMMARY_TOKENS, MAX_SUMMARY_TOKENS);
        let request_tokens = limit
            .saturating_sub(summary_tokens + REQUEST_TOKENS)
            .max(REQUEST_TOKENS);
        let steps = history.turns.len() - kept;
        let mut image_tokens = 0;
        let latest_images = history.images_before(steps).rev().take(MAX_KEPT_IMAGES);
        let fitting = latest_images.take_while(|image| {
            image_tokens += image.tokens();
            image_tokens <= room / 5
        });
        Plan {
            steps,
            kept_images: fitting.count(),
            request_tokens,
            summary_tokens,
        }
    }

    /// One message that asks for the summary. If the steps do not fit, the longest texts are cut most.
    pub fn summary_request(&self, plan: Plan) -> String {
        // With no known window, there is no limit.
        let room = (plan.request_tokens as usize).saturating_mul(BYTES_PER_TOKEN);
        let task = clip(&self.started.task, room / 4);
        let earlier = clip(
            self.history.summary.as_deref().unwrap_or_default(),
            room / 4,
        );
        let room = room.saturating_sub(task.len() + earlier.len());
        let mut longest = self.history.turns[..plan.steps]
            .iter()
            .map(|turn| turn.tokens as usize * BYTES_PER_TOKEN)
            .max()
            .unwrap_or(0);
        let mut steps = self.transcript(plan, longest);
        while steps.len() > room && longest > SHORTEST_PART_BYTES {
            longest = longest * 2 / 3;
            steps = self.transcript(plan, longest);
        }
        prompt::summary_request(
            &task,
            &earlier,
            &clip(&steps, room),
            plan.summary_tokens / 3,
        )
    }

    /// The steps that a plan replaces, with no part longer than `longest` bytes.
    fn transcript(&self, plan: Plan, longest: usize) -> String {
        let steps = self.history.turns[..plan.steps]
            .iter()
            .map(|turn| (&turn.reply.parsed, &*turn.observation));
        prompt::transcript(steps, longest)
    }

    fn excerpt(&self, plan: Plan) -> String {
        let earlier = self.history.summary.as_deref().unwrap_or_default();
        let steps = self.transcript(plan, SHORTEST_PART_BYTES);
        format!("{earlier}\n{steps}")
    }

    pub fn summarised(&self, plan: Plan, answer: &Answer) -> Event {
        let text = answer.final_text();
        let text = thoughts::remove_from_prose(&text);
        let text = text.trim();
        let room = plan
            .summary_tokens
            .saturating_sub(estimate(&prompt::summary("", plan.kept_images)))
            as usize;
        // A model may spend its whole reply on thinking. An excerpt is then better than nothing.
        let text = if text.is_empty() {
            self.excerpt(plan)
        } else {
            text.to_owned()
        };
        let summary = prompt::summary(&clip(&text, room * BYTES_PER_TOKEN), plan.kept_images);
        Event::Compacted(Compaction {
            summary,
            steps: plan.steps,
            usage: answer.usage,
            kept_images: plan.kept_images,
        })
    }
}
