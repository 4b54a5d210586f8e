//! The calls that set a run going: start, resume and fork.

use std::{collections::BTreeMap, path::Path};

use deckhand_proto::{
    reason::{Reason, within_limit},
    telemetry, v1,
};
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::Status;

use super::{Service, overview, settings};
use crate::{
    driver::Ledger,
    journal::{self, Origin, random_name},
    model,
};
use deckhand_core::{
    event::{Entry, Event, Forked, Identity, Input, RunRequest, Started},
    outcome::Outcome,
    reply::Command,
    run::{Run, fork},
    settings::{Dialect, REPLAY, Settings},
};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_REQUEST_ID_BYTES: usize = 200;
const MAX_ITEMS: usize = 64;
const MAX_ITEM_BYTES: usize = 1 << 10;

fn invalid(words: impl Into<String>) -> Status {
    Status::invalid_argument(words)
}

/// One caller's request ids mean nothing to another.
fn request_key(by: &str, request_id: &str) -> String {
    if request_id.is_empty() {
        random_name()
    } else {
        format!("{:x}", Sha256::digest(format!("{by}:{request_id}")))
    }
}

fn check_items(what: &str, sizes: impl ExactSizeIterator<Item = usize>) -> Result<(), Status> {
    within_limit(&format!("number of {what}"), sizes.len(), MAX_ITEMS)?;
    within_limit(
        &format!("bytes in one of the {what}"),
        sizes.max().unwrap_or(0),
        MAX_ITEM_BYTES,
    )
}

fn check_map(what: &str, map: &BTreeMap<String, String>) -> Result<(), Status> {
    check_items(
        what,
        map.iter().map(|(name, value)| name.len().max(value.len())),
    )
}

fn identity(
    annotations: BTreeMap<String, String>,
    outputs: Vec<String>,
) -> Result<Identity, Status> {
    check_map("annotations", &annotations)?;
    check_items("outputs", outputs.iter().map(String::len))?;
    Ok(Identity {
        nonce: random_name(),
        annotations,
        outputs,
    })
}

/// What the three calls have in common.
struct Asked {
    by: String,
    request_id: String,
    settings: Option<v1::RunSettings>,
    message: String,
}

impl Service {
    /// `run` is the run that goes on, or a blank one.
    async fn order(&self, run: &Run, asked: Asked) -> Result<RunRequest, Status> {
        let (
            Asked {
                by,
                request_id,
                message,
                ..
            },
            new,
        ) = (&asked, asked.settings.clone().unwrap_or_default());
        if self.0.stopping.is_cancelled() {
            return Err(Reason::DRAINING.status("this service is stopping; try again"));
        }
        within_limit(
            "bytes of request id",
            request_id.len(),
            MAX_REQUEST_ID_BYTES,
        )?;
        within_limit("bytes of message", message.len(), MAX_TEXT_BYTES)?;
        within_limit("bytes of settings", new.encoded_len(), MAX_TEXT_BYTES)?;
        let (old, has_new_workdir) = (run.settings(), new.workdir.is_some());
        let mut settings = settings::overlay(old.clone(), new).map_err(invalid)?;
        let voice = |settings: &Settings| {
            (
                settings.dialect,
                settings.profile,
                settings.prompt_template.clone(),
            )
        };
        if !run.history.is_empty() && voice(old) != voice(&settings) {
            return Err(invalid(
                "the dialect, profile and prompt template are in the run's history, and cannot change",
            ));
        }
        if (settings.model.name == REPLAY) == run.started.replay.is_empty() {
            return Err(invalid(
                "a replay takes no model, and any other run needs one as PROVIDER/NAME",
            ));
        }
        self.0.models.check(&settings.model)?;
        if settings.budgets.cost.is_some()
            && (run.usage.cost.is_none() || !model::has_price(&settings.model))
        {
            return Err(invalid(format!(
                "--max-cost needs the price of every step, and that of {} is unknown; start with --price",
                settings.model.name
            )));
        }
        if self.0.executors.is_here(&settings.terminal)
            && (has_new_workdir || run.terminal().is_none())
        {
            settings.terminal.workdir = folder(&settings.terminal.workdir)?;
        }
        self.0.executors.check(&settings.terminal).await?;
        let message = Some(message.clone()).filter(|message| !message.trim().is_empty());
        Ok(RunRequest {
            by: by.clone(),
            request_id: request_id.clone(),
            settings,
            message,
            more_outputs: Vec::new(),
            trace: telemetry::current_trace(),
        })
    }

    /// Creates a run, unless the same request has done so meanwhile.
    async fn create(
        &self,
        ledger: Ledger,
        entries: Vec<Entry>,
        request_key: &str,
    ) -> Result<v1::Run, Status> {
        match self.0.launch(ledger, entries).await {
            Err(journal::Error::Superseded) => Ok(self
                .created(request_key)
                .await?
                .ok_or(journal::Error::Superseded)?),
            launched => Ok(launched?),
        }
    }

    async fn created(&self, request_key: &str) -> Result<Option<v1::Run>, Status> {
        let Some(row) = self.0.journal.row_of_request(request_key).await? else {
            return Ok(None);
        };
        overview(&self.row(&row.id).await?).map(Some)
    }

    pub(super) async fn start(
        &self,
        by: String,
        request: v1::StartRunRequest,
    ) -> Result<v1::Run, Status> {
        let v1::StartRunRequest {
            request_id,
            task,
            settings,
            labels,
            annotations,
            inputs,
            outputs,
            replay,
        } = request;
        let request_key = request_key(&by, &request_id);
        if let Some(run) = self.created(&request_key).await? {
            return Ok(run);
        }
        if task.trim().is_empty() {
            return Err(invalid("the task is empty; say what is to be done"));
        }
        within_limit("bytes of task", task.len(), MAX_TEXT_BYTES)?;
        check_map("labels", &labels)?;
        check_items("inputs", inputs.iter().map(|input| input.folder.len()))?;
        let identity = identity(annotations, outputs)?;
        for v1::Input { archive_id, .. } in &inputs {
            let missing = || {
                invalid(format!(
                    "there is no unused archive {archive_id:.64?}; upload one for each run"
                ))
            };
            self.0
                .journal
                .piece("", archive_id, 0)
                .await?
                .ok_or_else(missing)?;
        }
        self.0.check_queue().await?;
        let blank = blank_run(replay);
        let order = self
            .order(
                &blank,
                Asked {
                    by,
                    request_id,
                    settings,
                    message: String::new(),
                },
            )
            .await?;
        if !blank.started.replay.is_empty() && order.settings.dialect != Dialect::Json {
            return Err(invalid("a replay takes no dialect"));
        }

        let mut ledger = Ledger::new(
            &self.0.journal,
            Origin {
                request_key: request_key.clone(),
                parent: None,
            },
        );
        ledger.claims = inputs
            .iter()
            .map(|input| (input.archive_id.clone(), input.archive_id.clone()))
            .collect();
        let inputs = inputs
            .into_iter()
            .map(|input| Input {
                archive: input.archive_id,
                folder: input.folder,
            })
            .collect();
        let started = Started {
            order,
            identity,
            task,
            labels,
            inputs,
            replay: blank.started.replay,
        };
        let entries = ledger.stamp([Event::Started(Box::new(started))]);
        self.create(ledger, entries, &request_key).await
    }

    pub(super) async fn resume(
        &self,
        by: String,
        request: v1::ResumeRunRequest,
    ) -> Result<v1::ResumeRunResponse, Status> {
        let v1::ResumeRunRequest {
            run_id,
            request_id,
            settings,
            message,
            decision,
            step,
            mut outputs,
        } = request;
        let row = self.row(&run_id).await?;
        let entries = self.0.journal.all_entries(&row).await?;
        let is_this_call = |entry: &Entry| matches!(&entry.event, Event::Resumed(order) if order.request_id == request_id);
        if let Some(cursor) = entries
            .iter()
            .position(is_this_call)
            .filter(|_| !request_id.is_empty())
        {
            return Ok(v1::ResumeRunResponse {
                run: Some(overview(&row)?),
                cursor: cursor as u64,
            });
        }
        let ledger = Ledger::after(&self.0.journal, &row, &entries);
        let run = &ledger.run;
        let Some(outcome) = run.stop.as_ref().map(|stop| &stop.outcome) else {
            return Err(Reason::RUN_IS_ACTIVE.status(format!(
                "run {run_id} is running already; watch it, or cancel it first"
            )));
        };
        let approved = match v1::Decision::try_from(decision)
            .map_err(|_| invalid("the decision is not a known one"))?
        {
            v1::Decision::Unspecified => None,
            _ if *outcome != Outcome::AwaitingConfirm || (step != 0 && step != run.steps) => {
                return Err(Reason::NOT_AWAITING_CONFIRM.status(format!(
                    "run {run_id} is not awaiting a decision on that batch"
                )));
            }
            decision => Some(decision == v1::Decision::Approve),
        };
        if *outcome == Outcome::Completed && message.trim().is_empty() {
            return Err(Status::failed_precondition(format!(
                "run {run_id} has completed; give it its next instruction with --message"
            )));
        }
        // A person's decision is not turned away.
        if approved.is_none() {
            self.0.check_queue().await?;
        }
        outputs.retain(|path| !run.identity.outputs.contains(path));
        check_items(
            "outputs",
            [&run.identity.outputs[..], &outputs]
                .concat()
                .iter()
                .map(String::len),
        )?;
        let order = self
            .order(
                run,
                Asked {
                    by: by.clone(),
                    request_id,
                    settings,
                    message,
                },
            )
            .await?;
        let order = RunRequest {
            more_outputs: outputs,
            ..order
        };
        let decided = approved.map(|approved| Event::Decided { approved, by });
        let entries = ledger.stamp([Event::Resumed(Box::new(order))].into_iter().chain(decided));
        Ok(v1::ResumeRunResponse {
            run: Some(self.0.launch(ledger, entries).await?),
            cursor: row.cursor,
        })
    }

    pub(super) async fn fork(
        &self,
        by: String,
        request: v1::ForkRunRequest,
    ) -> Result<v1::ForkRunResponse, Status> {
        let v1::ForkRunRequest {
            run_id,
            request_id,
            at_step,
            settings,
            message,
            annotations,
            outputs,
        } = request;
        let (request_key, identity) = (
            request_key(&by, &request_id),
            identity(annotations, outputs)?,
        );
        if let Some(run) = self.created(&request_key).await? {
            let entries = self
                .0
                .journal
                .all_entries(&self.row(&run.run_id).await?)
                .await?;
            let cursor = entries
                .iter()
                .rposition(|entry| matches!(entry.event, Event::Forked(_)));
            return Ok(v1::ForkRunResponse {
                run: Some(run),
                cursor: cursor.unwrap_or(0) as u64,
            });
        }
        let entries = self
            .0
            .journal
            .all_entries(&self.row(&run_id).await?)
            .await?;
        let original = Run::fold(&entries);
        if at_step > Some(original.steps) {
            return Err(invalid(format!(
                "run {run_id} has {} steps, so --at-step can be that at most",
                original.steps
            )));
        }
        self.0.check_queue().await?;
        let mut entries = fork::copy(entries, at_step);
        let mut copy = Run::fold(&entries);
        copy.order = original.order;
        let order = self
            .order(
                &copy,
                Asked {
                    by,
                    request_id,
                    settings,
                    message,
                },
            )
            .await?;

        let (cursor, event) = (
            entries.len() as u64,
            Event::Forked(Box::new(Forked {
                order,
                identity,
                from: run_id.clone(),
            })),
        );
        entries.push(Entry {
            at_ms: journal::now_ms(),
            active_ms: copy.active.as_millis() as u64,
            event,
        });
        let ledger = Ledger::new(
            &self.0.journal,
            Origin {
                request_key: request_key.clone(),
                parent: Some(run_id),
            },
        );
        Ok(v1::ForkRunResponse {
            run: Some(self.create(ledger, entries, &request_key).await?),
            cursor,
        })
    }
}

/// The defaults that a start's settings are laid over.
fn blank_run(recording: Vec<v1::RecordedStep>) -> Run {
    let command = |v1::Command {
                       keystrokes,
                       duration,
                   }| Command {
        keystrokes,
        duration: if duration.is_finite() { duration } else { 1.0 },
    };
    let mut run = Run::default();
    run.started.replay = recording
        .into_iter()
        .map(|step| step.commands.into_iter().map(command).collect())
        .collect();
    if !run.started.replay.is_empty() {
        let settings = &mut run.order.settings;
        (settings.model.name, settings.compaction) = (REPLAY.to_owned(), false);
        settings.budgets.steps += run.started.replay.len() as u32;
    }
    run
}

/// A working folder on this machine, as a path that holds wherever the run is resumed from.
fn folder(path: &str) -> Result<String, Status> {
    let absolute = std::path::absolute(Path::new(".").join(path))
        .ok()
        .filter(|path| path.is_dir());
    let absolute =
        absolute.and_then(|path| path.components().as_path().to_str().map(str::to_owned));
    absolute.ok_or_else(|| {
        invalid(format!(
            "the working folder {path:?} is missing or is not a folder; make it, or pass --workdir"
        ))
    })
}
