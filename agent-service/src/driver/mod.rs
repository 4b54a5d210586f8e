//! The driver: performs the effects that a [`Run`](crate::run::Run) asks for, and journals what came of each.
//!
//! It may be dropped at any moment, as its process may die at any moment.

mod ending;
mod ledger;
mod opening;

use std::{future::pending, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{Instrument, Span, info_span};

pub use self::ledger::Ledger;
use crate::{
    journal, metrics,
    model::{Fault, FaultKind, Model, Models, Request},
    terminal::{Executors, Terminal, Trouble},
};
use deckhand_core::{
    answer::Message,
    event::{Event, Reply},
    outcome::{Failure, Incomplete, Stop},
    policy::Policy,
    run::{Effect, Run, context::Plan, step::Typed},
    settings::Dialect,
    terminal::{Interruption, Status},
    text::estimate,
};

/// Holds the name of whoever cancelled a run, once someone has.
pub type Cancellation = watch::Receiver<Option<String>>;

/// Why a driver does not go on.
enum Halt {
    Stop(Stop),
    Journal(journal::Error),
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<journal::Error> for Halt {
    fn from(error: journal::Error) -> Self {
        Self::Journal(error)
    }
}

pub struct Driver {
    ledger: Ledger,
    models: Arc<Models>,
    executors: Arc<Executors>,
    cancellation: Cancellation,
    terminal: Option<Terminal>,
}

/// Ends when the run is cancelled, or has been `active` for as long as it may be.
async fn interruption(mut cancellation: Cancellation, run: &Run, active: Duration) -> Stop {
    let budgets = &run.settings().budgets;
    let out_of_time = async {
        let Some(budget) = budgets.time else {
            return pending().await;
        };
        sleep(budget.saturating_sub(active)).await;
        budgets.out_of_time(budget)
    };
    tokio::select! {
        biased;
        stop = cancelled(&mut cancellation) => stop,
        Some(stop) = out_of_time => stop,
    }
}

pub async fn cancelled(cancellation: &mut Cancellation) -> Stop {
    let by = cancellation
        .wait_for(Option::is_some)
        .await
        .ok()
        .and_then(|by| by.clone());
    match by {
        Some(by) => Stop::cancelled(&by),
        None => pending().await,
    }
}

impl Driver {
    pub fn new(
        ledger: Ledger,
        models: Arc<Models>,
        executors: Arc<Executors>,
        cancellation: Cancellation,
    ) -> Self {
        Self {
            ledger,
            models,
            executors,
            cancellation,
            terminal: None,
        }
    }

    /// Drives the run until it stops. With `is_ordered`, a terminal that is gone may be replaced.
    pub async fn drive(mut self, is_ordered: bool) -> Result<(), journal::Error> {
        match self.take_steps(is_ordered).await {
            Ok(never) => match never {},
            Err(Halt::Stop(stop)) => Box::pin(self.end(stop)).await,
            Err(Halt::Journal(error)) => Err(error),
        }
    }

    async fn take_steps(&mut self, is_ordered: bool) -> Result<std::convert::Infallible, Halt> {
        Box::pin(self.find_terminal(is_ordered)).await?;
        let Run { order, started, .. } = &*self.ledger.run;
        let refused = |cause: String| Failure::BadRequest.because(cause);
        let model = self
            .models
            .model(&order.settings.model, &started.replay)
            .map_err(|cause| refused(cause.to_string()))?;
        let policy = Policy::new(order.settings.confirm, order.settings.policy.as_deref())
            .map_err(|cause| refused(cause.to_string()))?;
        self.ledger.start_clock();
        let mut step = None::<(Span, Instant)>;
        loop {
            let effect = match self.ledger.run.next(self.ledger.active(), model.window()) {
                Effect::Stop(stop) => return Err(stop.into()),
                effect => effect,
            };
            let number = self.ledger.run.steps + u32::from(!matches!(effect, Effect::Type { .. }));
            let (span, began) = step
                .get_or_insert_with(|| (info_span!("step", number), Instant::now()))
                .clone();
            let event = self
                .perform(effect, &model, &policy)
                .instrument(span)
                .await?;
            let ends_step = matches!(event, Event::Observed(_));
            self.ledger.record([event]).await?;
            if ends_step {
                metrics::step_ended(began.elapsed());
                step = None;
            }
        }
    }

    async fn perform(
        &mut self,
        effect: Effect,
        model: &Model,
        policy: &Policy,
    ) -> Result<Event, Stop> {
        let Self {
            ledger, terminal, ..
        } = self;
        let run = &ledger.run;
        let work = async {
            match (effect, terminal) {
                (Effect::Record(event), _) => Ok(event),
                (Effect::Ask, _) => ask(run, &ledger.hold.run_id, model, policy).await,
                (Effect::Compact(plan), _) => compact(run, &ledger.hold.run_id, model, plan).await,
                (
                    Effect::Type {
                        reply,
                        first_sequence,
                    },
                    Some(terminal),
                ) => type_batch(run, terminal, &reply, first_sequence).await,
                (Effect::Stop(stop), _) => Err(stop),
                (Effect::OpenTerminal | Effect::Type { .. }, _) => {
                    Err(Incomplete::ConnectionLost.because("the run has no terminal"))
                }
            }
        };
        tokio::select! {
            biased;
            stop = interruption(self.cancellation.clone(), run, ledger.active()) => Err(stop),
            event = work => event,
        }
    }
}

async fn ask(run: &Run, run_id: &str, model: &Model, policy: &Policy) -> Result<Event, Stop> {
    let (messages, began) = (run.history.messages(), Instant::now());
    let request = Request {
        messages: &messages,
        offers_tools: run.settings().dialect == Dialect::Tools,
        cache_key: run_id,
    };
    match model.ask(&request, run.history.tokens).await {
        Ok(answer) => Ok(run.replied(answer, began.elapsed(), policy)),
        Err(fault) => unanswered(fault),
    }
}

async fn compact(run: &Run, run_id: &str, model: &Model, plan: Plan) -> Result<Event, Stop> {
    let text = run.summary_request(plan);
    let request = Request {
        messages: &[Message::User(text.as_str().into())],
        offers_tools: false,
        cache_key: run_id,
    };
    model
        .ask(&request, estimate(&text))
        .await
        .map(|answer| run.summarised(plan, &answer))
        .or_else(unanswered)
}

fn unanswered(Fault { kind, words, .. }: Fault) -> Result<Event, Stop> {
    Err(match kind {
        FaultKind::Overflow => return Ok(Event::Overflowed),
        FaultKind::KeyRefused => Failure::KeyRefused.because(words),
        FaultKind::BadRequest => Failure::BadRequest.because(words),
        FaultKind::Timeout => Incomplete::LlmTimeout.because(words),
        FaultKind::Busy | FaultKind::Unavailable => Incomplete::LlmUnavailable.because(words),
    })
}

/// Sends the commands in order until one is cut short, then reads once.
async fn type_batch(
    run: &Run,
    terminal: &mut Terminal,
    reply: &Reply,
    first_sequence: u64,
) -> Result<Event, Stop> {
    let (settings, mut typed) = (run.settings(), Typed::default());
    let overran = |status: &Status| match (status, settings.budgets.command_time) {
        (Status::Running { program, seconds }, Some(limit)) if *seconds >= limit.as_secs_f64() => {
            Some(Interruption::Overran {
                program: program.clone(),
                seconds: *seconds as u64,
            })
        }
        _ => None,
    };
    for (sequence, command) in (first_sequence..).zip(&reply.parsed.commands) {
        typed.sent += 1;
        typed.cut = match terminal.send(sequence, command, settings).await {
            Ok((was_typed, status)) => {
                typed.sent -= usize::from(!was_typed);
                let status = typed.status.insert(status);
                matches!(status, Status::ShellExited { .. })
                    .then_some(Interruption::ShellExited)
                    .or_else(|| overran(status))
            }
            Err(trouble) => Some(cut(trouble, Some(&command.keystrokes))?),
        };
        if typed.cut.is_some() {
            break;
        }
    }
    let (late_cut, snapshot) = match terminal
        .read(run.position, settings.terminal.output_limit)
        .await
    {
        Ok(snapshot) => (overran(&snapshot.status), Some(snapshot)),
        Err(trouble) => (Some(cut(trouble, None)?), None),
    };
    typed.cut = typed.cut.or(late_cut);
    Ok(run.observed(reply, typed, snapshot))
}

fn cut(trouble: Trouble, command: Option<&str>) -> Result<Interruption, Stop> {
    match trouble {
        Trouble::TimedOut(after) => Ok(Interruption::TimedOut {
            command: command.map(str::to_owned),
            seconds: after.as_secs_f64(),
        }),
        Trouble::Refused(cause) => Ok(Interruption::Refused { cause }),
        Trouble::Lost(cause) => Err(Incomplete::ConnectionLost.because(cause)),
    }
}
