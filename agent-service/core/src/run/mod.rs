//! The run: a state machine with no I/O and no clock.
//!
//! [`Run::apply`] folds the journal's entries into a state, and [`Run::next`], which is the whole loop, says
//! what to do in that state. A driver does it, and `step` turns the result into the next events.

mod budget;
pub mod context;
pub mod fork;
pub mod step;
#[cfg(test)]
pub mod tests;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use self::budget::Used;
use crate::{
    answer::Usage,
    event::{Entry, Event, Identity, Note, Reply, RunRequest, Started},
    history::History,
    outcome::{Failure, Incomplete, Outcome, Stop},
    policy::{self, Verdict},
    prompt,
    reply::Command,
    settings::{Settings, TerminalSettings},
    terminal::{Interruption, Position, Session},
};

const CLAIMS_TO_COMPLETE: u32 = 2;
const MAX_UNUSABLE_REPLIES: u32 = 5;
const MAX_TIMED_OUT_STEPS: u32 = 3;

/// What a driver should do next.
#[derive(Debug)]
pub enum Effect {
    OpenTerminal,
    Ask,
    /// Each command has the next sequence number, and so is typed once however often this is done.
    Type {
        reply: Arc<Reply>,
        first_sequence: u64,
    },
    Compact(context::Plan),
    /// Something that follows from the state alone.
    Record(Event),
    Stop(Stop),
}

/// A reply that has no observation yet.
#[derive(Clone, Debug)]
struct OpenStep {
    reply: Arc<Reply>,
    first_sequence: u64,
    approved: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub started: Started,
    pub identity: Identity,
    pub created_ms: u64,
    pub created_by: String,
    pub forked_from: Option<String>,
    /// The latest order, with the settings in force.
    pub order: RunRequest,
    pub history: History,
    pub steps: u32,
    pub usage: Usage,
    pub active: Duration,
    pub stop: Option<Stop>,
    pub check_passed: Option<bool>,

    /// The latest terminal, open or not.
    pub session: Option<Session>,
    /// The settings that it was opened with.
    pub opened_with: TerminalSettings,
    pub terminals_opened: u32,
    pub position: Position,
    pub open_input: String,
    /// Nothing has happened since a batch was approved, so none of it has been typed.
    is_freshly_decided: bool,
    has_terminal: bool,
    sequence: u64,

    open: Option<OpenStep>,
    messages: VecDeque<String>,
    claims: u32,
    unusable_replies: u32,
    timed_out_steps: u32,
    last_cut: Option<Interruption>,
    overflows: u32,
    just_overflowed: bool,
    /// The token ids of the latest prompt and completion, of which the next prompt's are a continuation.
    pub token_ids: Vec<u32>,
}

impl Run {
    /// `active` is the time that the run has been running, and `window` the model's context window.
    pub fn next(&self, active: Duration, window: Option<u64>) -> Effect {
        let budgets = &self.settings().budgets;
        let used = Used {
            steps: self.steps,
            usage: self.usage,
            time: active,
        };
        if !self.has_terminal {
            return Effect::OpenTerminal;
        }
        if let Some(step) = &self.open {
            return match (&step.reply.verdict, step.approved) {
                _ if step.reply.parsed.error.is_some() => {
                    Effect::Record(self.untyped(&step.reply, None))
                }
                (_, Some(false)) => {
                    Effect::Record(self.untyped(&step.reply, Some(Interruption::Denied)))
                }
                (Verdict::Abort(rule), _) => Effect::Record(self.untyped(
                    &step.reply,
                    Some(Interruption::Forbidden { rule: rule.clone() }),
                )),
                (Verdict::Confirm(rule), None) => {
                    Effect::Stop(Outcome::AwaitingConfirm.because(rule))
                }
                _ => match budgets.out_of_time(active) {
                    Some(stop) => Effect::Stop(stop),
                    None => Effect::Type {
                        reply: step.reply.clone(),
                        first_sequence: step.first_sequence,
                    },
                },
            };
        }
        if let Some(message) = self.messages.front() {
            let note = Note {
                text: prompt::message(message),
                is_instruction: true,
                read: None,
            };
            return Effect::Record(Event::Noted(note));
        }
        if self.claims >= CLAIMS_TO_COMPLETE {
            let completed = || Outcome::Completed.because("the model claimed completion twice");
            return Effect::Stop(budgets.exceeded(used).unwrap_or_else(completed));
        }
        if let Some(stop) = self.trouble().or_else(|| budgets.spent(used)) {
            return Effect::Stop(stop);
        }
        match self.make_room(window) {
            None => Effect::Ask,
            Some(Ok(plan)) => Effect::Compact(plan),
            Some(Err(stop)) => Effect::Stop(stop),
        }
    }

    fn trouble(&self) -> Option<Stop> {
        match &self.last_cut {
            Some(Interruption::Forbidden { rule }) => Some(Incomplete::SafetyAbort.because(rule)),
            Some(Interruption::Overran { program, seconds }) => {
                Some(Incomplete::ToolTimeout.because(format!(
                    "{program} has run for {seconds} s, which is the limit"
                )))
            }
            _ if self.timed_out_steps >= MAX_TIMED_OUT_STEPS => {
                Some(Incomplete::ToolTimeout.because(format!(
                    "a call to the terminal timed out in {MAX_TIMED_OUT_STEPS} steps in a row"
                )))
            }
            _ if self.unusable_replies >= MAX_UNUSABLE_REPLIES => {
                let last = self
                    .history
                    .turns
                    .last()
                    .and_then(|turn| turn.reply.parsed.error.as_deref());
                let detail = format!(
                    "{MAX_UNUSABLE_REPLIES} unusable replies in a row. {}",
                    last.unwrap_or("")
                );
                Some(Failure::UnusableReplies.because(detail))
            }
            _ => None,
        }
    }

    pub fn apply(&mut self, entry: &Entry) {
        self.active = entry.active();
        self.is_freshly_decided = matches!(entry.event, Event::Decided { .. });
        match &entry.event {
            Event::Started(started) => {
                self.started = (**started).clone();
                self.begin(entry, &started.order, &started.identity);
            }
            Event::Forked(forked) => {
                self.forked_from = Some(forked.from.clone());
                (self.has_terminal, self.claims) = (false, self.claims.min(CLAIMS_TO_COMPLETE - 1));
                self.messages.clear();
                self.reset_streaks();
                self.begin(entry, &forked.order, &forked.identity);
            }
            Event::Resumed(order) => self.apply_request(order),
            Event::TerminalOpened(session) => {
                (self.session, self.has_terminal) = (Some((**session).clone()), true);
                (self.position, self.open_input) = Default::default();
                self.opened_with = self.settings().terminal.clone();
                self.terminals_opened += 1;
            }
            Event::Noted(note) => {
                if note.is_instruction {
                    self.messages.pop_front();
                    self.claims = 0;
                }
                self.position = note
                    .read
                    .as_ref()
                    .map_or(self.position, |read| read.position);
                self.history.note(note);
            }
            Event::Replied(reply) => {
                self.open = Some(OpenStep {
                    reply: reply.clone(),
                    first_sequence: self.sequence + 1,
                    approved: None,
                });
                self.sequence += reply.parsed.commands.len() as u64;
                self.steps += 1;
                self.usage += reply.answer.usage;
                self.overflows = 0;
                reply
                    .answer
                    .tokens
                    .iter()
                    .for_each(|tokens| tokens.extend(&mut self.token_ids));
                self.history.reply(reply.clone());
            }
            Event::Decided { approved, .. } => self
                .open
                .iter_mut()
                .for_each(|step| step.approved = Some(*approved)),
            Event::Observed(observation) => {
                let Some(OpenStep { reply, .. }) = self.open.take() else {
                    return;
                };
                let streak = |count: u32, goes_on: bool| if goes_on { count + 1 } else { 0 };
                self.unusable_replies = streak(self.unusable_replies, reply.parsed.error.is_some());
                // An unusable reply says nothing of the task or the terminal, so it breaks neither streak.
                if reply.parsed.error.is_none() {
                    let timed_out = matches!(observation.cut, Some(Interruption::TimedOut { .. }));
                    self.timed_out_steps = streak(self.timed_out_steps, timed_out);
                    self.claims = streak(
                        self.claims,
                        reply.parsed.task_complete && observation.cut.is_none(),
                    );
                }
                self.last_cut.clone_from(&observation.cut);
                self.open_input.clone_from(&observation.open_input);
                self.position = observation
                    .read
                    .as_ref()
                    .map_or(self.position, |read| read.position);
                self.history.observe(&observation.text);
            }
            Event::Overflowed => {
                (self.overflows, self.just_overflowed) = (self.overflows + 1, true)
            }
            Event::Compacted(compaction) => {
                self.usage += compaction.usage;
                self.just_overflowed = false;
                self.history.compact(compaction);
            }
            Event::Checked { passed, .. } => self.check_passed = Some(*passed),
            Event::Stopped {
                stop,
                closes_terminal,
            } => {
                // A run that was merely cut off must still stop for the trouble that it was in.
                if stop.outcome.incomplete() != Some(Incomplete::ConnectionLost) {
                    self.reset_streaks();
                }
                // Ctrl-C has closed any open quote or heredoc.
                if matches!(stop.outcome, Outcome::Cancelled { .. }) {
                    self.open_input = policy::open_input(&self.open_input, &[], false);
                }
                self.has_terminal &= !closes_terminal;
                self.stop = Some(stop.clone());
            }
        }
    }

    fn begin(&mut self, entry: &Entry, order: &RunRequest, identity: &Identity) {
        (self.created_ms, self.created_by) = (entry.at_ms, order.by.clone());
        self.identity = identity.clone();
        self.apply_request(order);
    }

    fn apply_request(&mut self, order: &RunRequest) {
        let (old, new) = (&self.settings().terminal, &order.settings.terminal);
        self.has_terminal &= (&old.executor, &old.image) == (&new.executor, &new.image);
        self.messages.extend(order.message.clone());
        self.identity.outputs.extend(order.more_outputs.clone());
        self.order = order.clone();
        (self.stop, self.check_passed) = (None, None);
    }

    /// Gives a resumed run its full allowance of mishaps again.
    fn reset_streaks(&mut self) {
        (self.unusable_replies, self.timed_out_steps, self.last_cut) = (0, 0, None);
        (self.overflows, self.just_overflowed) = (0, false);
    }

    pub fn fold<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut run = Self::default();
        entries.into_iter().for_each(|entry| run.apply(entry));
        run
    }

    pub fn settings(&self) -> &Settings {
        &self.order.settings
    }

    /// The terminal that the run left open.
    pub fn terminal(&self) -> Option<&Session> {
        self.session.as_ref().filter(|_| self.has_terminal)
    }

    /// The batch that awaits a person's word.
    pub fn pending_commands(&self) -> &[Command] {
        let undecided = self.open.as_ref().filter(|step| step.approved.is_none());
        let awaiting = undecided.filter(|step| matches!(step.reply.verdict, Verdict::Confirm(_)));
        awaiting.map_or(&[], |step| &step.reply.parsed.commands)
    }

    /// A reply whose batch may be partly typed, and the sequence number of its first command.
    pub fn open_batch(&self) -> Option<(Arc<Reply>, u64)> {
        let step = self
            .open
            .as_ref()
            .filter(|step| step.reply.parsed.error.is_none())?;
        (step.reply.verdict == Verdict::Allow || step.approved == Some(true))
            .then(|| (step.reply.clone(), step.first_sequence))
    }

    /// Whether stopping in this way closes the terminal.
    pub fn closes_terminal(&self, outcome: &Outcome) -> bool {
        let terminal = &self.settings().terminal;
        match outcome {
            Outcome::Completed | Outcome::Failed(_) => !terminal.keep,
            Outcome::Incomplete(reason) => {
                terminal.release && *reason != Incomplete::ConnectionLost
            }
            Outcome::AwaitingConfirm | Outcome::Cancelled { .. } => false,
        }
    }

    /// Where the work stands, in the model's own latest words.
    pub fn partial_summary(&self) -> String {
        let mut replies = self
            .history
            .turns
            .iter()
            .rev()
            .map(|turn| &turn.reply.parsed);
        prompt::partial_summary(self.steps, replies.find(|parsed| parsed.error.is_none()))
    }
}
