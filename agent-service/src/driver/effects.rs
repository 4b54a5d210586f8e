//! Performing one effect. What its result means is for the run to say.

use std::{sync::Arc, time::Duration};

use deckhand_core::{
    answer::Message,
    event::{Event, Reply},
    outcome::{Failure, Incomplete, Stop},
    policy::Policy,
    reply::Command,
    run::{Effect, Interrupted, Run, context::Plan, step::Typing},
    settings::Dialect,
    terminal::{Position, ScriptResult},
    text::estimate,
};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    connection::Connection,
    ports::{Model, Models, Store},
    transfer::Transfers,
};
use crate::{
    journal::Claim,
    model::{Fault, FaultKind, Request},
    secrets,
    terminal::{Error, Patience, Terminal, Terminals},
};

/// A cancel waits no longer than this for the executor, or than the run's call timeout.
const MAX_INTERRUPT_TIME: Duration = Duration::from_secs(10);

const SETUP_ID: &str = "setup";

pub struct Performer<S, T: Terminals, M: Models> {
    connection: Connection<T>,
    models: Arc<M>,
    transfers: Transfers<S>,
    run_id: String,
    /// Made when the run first takes a step. The stop is for settings that this process cannot use.
    asker: Option<Result<Asker<M::Model>, Stop>>,
}

/// A run's model, and the policy that judges its replies.
struct Asker<M> {
    model: M,
    policy: Policy,
}

impl<S: Store, T: Terminals, M: Models> Performer<S, T, M> {
    pub fn new(store: Arc<S>, terminals: Arc<T>, models: Arc<M>, claim: &Claim) -> Self {
        Self {
            connection: Connection::new(terminals, claim.epoch),
            models,
            transfers: Transfers::new(store, claim.run_id.clone()),
            run_id: claim.run_id.clone(),
            asker: None,
        }
    }

    pub fn is_attached(&self, run: &Run) -> bool {
        self.connection.is_to_session_of(run)
    }

    /// The model's context window, if the run has come to need it.
    pub fn window(&mut self, run: &Run) -> Option<u64> {
        if !run.is_stepping() {
            return None;
        }
        self.asker(run).ok()?.model.window()
    }

    /// The effects that are not part of every step are boxed, so that a run's future stays small.
    pub async fn perform(&mut self, run: &Run, effect: Effect) -> Vec<Event> {
        let event = match effect {
            Effect::Attach { is_replaceable } => {
                let attached = Box::pin(self.attach(run, is_replaceable)).await;
                return run.attached(attached).into_iter().collect();
            }
            Effect::Open => return Box::pin(self.open(run)).await,
            Effect::CopyIn { index, input } => {
                let copying = async {
                    let terminal = self.connection.terminal(run)?;
                    self.transfers.copy_in(run, terminal, &input).await
                };
                run.copied_in(index, Box::pin(copying).await)
            }
            Effect::SetUp { script } => {
                run.set_up(Box::pin(self.run_script(run, SETUP_ID, &script)).await)
            }
            Effect::Greet => match self.connection.terminal(run) {
                Ok(terminal) => return Box::pin(greet(run, terminal)).await,
                Err(error) => run.lost(&error),
            },
            Effect::Ask => self.ask(run).await.unwrap_or_else(|stop| run.end(stop)),
            Effect::Compact(plan) => {
                let compacted = Box::pin(self.compact(run, plan)).await;
                compacted.unwrap_or_else(|stop| run.end(stop))
            }
            Effect::Type {
                reply,
                first_sequence,
            } => {
                let typed = self.type_batch(run, &reply, first_sequence).await;
                typed.unwrap_or_else(|error| run.lost(&error))
            }
            Effect::Interrupt => return run.interrupted(Box::pin(self.interrupt(run)).await),
            Effect::Check { id, script } => {
                run.checked(Box::pin(self.run_script(run, &id, &script)).await)
            }
            Effect::Collect { path } => Box::pin(self.collect(run, path)).await,
            Effect::Record(event) => event,
            Effect::Close(session) => {
                Box::pin(self.connection.close(run, &session)).await;
                return Vec::new();
            }
            Effect::Done => {
                Box::pin(self.connection.close_unrecorded(run)).await;
                return Vec::new();
            }
        };
        vec![event]
    }

    async fn attach(&mut self, run: &Run, is_replaceable: bool) -> Result<(), Error> {
        let terminal = self.connection.terminal(run)?;
        // A socket on this machine that nobody listens on has no network to come back.
        let is_local = terminal.session().place.address.starts_with("unix:");
        let patience = if is_replaceable && is_local {
            Patience::Brief
        } else {
            Patience::Full
        };
        terminal.attach(patience).await?;
        Ok(())
    }

    async fn open(&mut self, run: &Run) -> Vec<Event> {
        let (terminal, marks) = match self.connection.open(run, &self.run_id).await {
            Ok(opened) => opened,
            Err(error) => return vec![run.not_opened(error.to_string())],
        };
        match run.opened(terminal.session(), marks) {
            Some(preparing) => vec![preparing],
            None => greet(run, terminal).await,
        }
    }

    async fn run_script(
        &mut self,
        run: &Run,
        id: &str,
        script: &str,
    ) -> Result<ScriptResult, Error> {
        self.connection.terminal(run)?.run_script(id, script).await
    }

    fn asker(&mut self, run: &Run) -> Result<&Asker<M::Model>, Stop> {
        let asker = self.asker.get_or_insert_with(|| {
            let settings = run.settings();
            let model = self.models.model(&settings.model, &run.started.replay);
            let policy = Policy::new(settings.confirm, settings.policy.as_deref());
            Ok(Asker {
                model: model.map_err(|error| Failure::BadRequest.because(error.to_string()))?,
                policy: policy.map_err(|error| Failure::BadRequest.because(error.to_string()))?,
            })
        });
        asker.as_ref().map_err(Stop::clone)
    }

    async fn ask(&mut self, run: &Run) -> Result<Event, Stop> {
        let run_id = self.run_id.clone();
        let Asker { model, policy } = self.asker(run)?;
        let request = Request {
            messages: &run.history.messages(),
            offers_tools: run.settings().dialect == Dialect::Tools,
            cache_key: &run_id,
        };
        let began = Instant::now();
        match model.ask(&request, run.history.tokens).await {
            Ok(answer) => Ok(run.replied(answer, began.elapsed(), policy)),
            Err(fault) => unanswered(fault),
        }
    }

    async fn compact(&mut self, run: &Run, plan: Plan) -> Result<Event, Stop> {
        let run_id = self.run_id.clone();
        let text = run.summary_request(plan);
        let request = Request {
            messages: &[Message::User(text.as_str().into())],
            offers_tools: false,
            cache_key: &run_id,
        };
        match self.asker(run)?.model.ask(&request, estimate(&text)).await {
            Ok(answer) => Ok(run.summarised(plan, &answer)),
            Err(fault) => unanswered(fault),
        }
    }

    /// Sends the commands in order until one is cut short, then reads once.
    async fn type_batch(
        &mut self,
        run: &Run,
        reply: &Reply,
        first_sequence: u64,
    ) -> Result<Event, Error> {
        let settings = run.settings();
        let terminal = self.connection.terminal(run)?;
        let mut typing = Typing::default();
        for (index, stored) in reply.parsed.commands.iter().enumerate() {
            let Some(keystrokes) = secrets::restore_keystrokes(reply, index) else {
                let cause = "a command holds a key that this process does not have";
                typing.refuse(cause.to_owned());
                break;
            };
            let command = Command {
                keystrokes,
                duration: stored.duration,
            };
            let sequence = first_sequence + index as u64;
            let sent = terminal.send(sequence, &command, settings).await;
            typing.count_command(&stored.keystrokes, sent, &settings.budgets)?;
            if typing.is_interrupted() {
                break;
            }
        }
        let position = run.position().unwrap_or_default();
        let read = terminal
            .read(position, settings.terminal.output_limit)
            .await;
        let snapshot = typing.count_read(read, &settings.budgets)?;
        Ok(run.observed(reply, typing, snapshot))
    }

    async fn interrupt(&mut self, run: &Run) -> Result<Interrupted, Error> {
        let settings = &run.settings().terminal;
        let limit = settings.call_timeout.min(MAX_INTERRUPT_TIME);
        let terminal = self.connection.terminal(run)?;
        let _ = timeout(limit, self.transfers.leave_stalled_connection(terminal)).await;

        let deadline = Instant::now() + limit;
        let interrupting = async {
            let stopped_scripts = terminal.interrupt().await?;
            let last_sequence = terminal.attach(Patience::Brief).await?;
            Ok(Interrupted {
                last_sequence,
                stopped_scripts,
                snapshot: None,
            })
        };
        let interrupted = timeout_at(deadline, interrupting).await;
        let mut interrupted = interrupted.unwrap_or(Err(Error::TimedOut(limit)))?;
        if run.is_typing() {
            let reading = terminal.read(run.position().unwrap_or_default(), settings.output_limit);
            interrupted.snapshot = timeout_at(deadline, reading)
                .await
                .ok()
                .and_then(Result::ok);
        }
        Ok(interrupted)
    }

    async fn collect(&mut self, run: &Run, path: String) -> Event {
        let collecting = async {
            let terminal = self.connection.terminal(run)?;
            self.transfers.collect(run, terminal, &path).await
        };
        match collecting.await {
            Ok(copy) => Event::Collected(Box::new(copy)),
            Err(error) => {
                tracing::info!("cannot collect {path:?}: {error}");
                Event::NotCollected {
                    path,
                    cause: error.to_string(),
                    is_missing: matches!(error, Error::PathNotFound(_)),
                }
            }
        }
    }
}

async fn greet(run: &Run, terminal: &mut impl Terminal) -> Vec<Event> {
    let limit = run.settings().terminal.output_limit;
    match terminal.read(Position::default(), limit).await {
        Ok(snapshot) => run.greeted(terminal.session().clone(), snapshot).into(),
        // The executor did open a terminal, so it may well do so again.
        Err(error) => vec![run.lost(&error)],
    }
}

fn unanswered(fault: Fault) -> Result<Event, Stop> {
    let message = fault.message;
    Err(match fault.kind {
        FaultKind::Overflow => return Ok(Event::Overflowed),
        FaultKind::KeyRefused => Failure::KeyRefused.because(message),
        FaultKind::BadRequest => Failure::BadRequest.because(message),
        FaultKind::Timeout => Incomplete::LlmTimeout.because(message),
        FaultKind::Busy | FaultKind::Unavailable => Incomplete::LlmUnavailable.because(message),
    })
}
