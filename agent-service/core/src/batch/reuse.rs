//! What becomes of an attempt's earlier run when its batch is run again.
//!
//! 1. A run that was asked for something else is no result of this attempt ([`Wanted::change_from`]).
//! 2. Any other stands, goes on, or is replaced, by how it stopped ([`Wanted::plan`]).

use crate::{
    event::Attempt,
    outcome::{Incomplete, Outcome, Stop},
    run::{Grade, Run},
    settings::Settings,
};

/// What a batch now asks of one attempt.
pub struct Wanted<'a> {
    pub task: &'a str,
    pub settings: &'a Settings,
    pub attempt: &'a Attempt,
    pub retries_failure: bool,
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    Reuse,
    Resume,
    /// A new run takes its place, for this reason.
    Replace(String),
    /// A new run takes the place of one that the model failed.
    Retry,
}

impl Wanted<'_> {
    /// What keeps a run from being a result of this attempt.
    pub fn change_from(&self, run: &Run) -> Option<String> {
        let inputs_digest = run
            .attempt
            .as_ref()
            .map_or("", |attempt| &attempt.inputs_digest);
        let lowered = self.settings.budgets.lowered_from(&run.settings().budgets);
        if run.started.task != self.task {
            Some("the task has changed".to_owned())
        } else if inputs_digest != self.attempt.inputs_digest {
            Some("an input has changed".to_owned())
        } else if let Some(name) = self.settings.first_change(run.settings()) {
            Some(format!("the {name} setting has changed"))
        } else if lowered.exceeded(run.used()).is_some() {
            Some("it used more than the new budget".to_owned())
        } else {
            None
        }
    }

    /// For a run that has no [change](Self::change_from), and this `grade`.
    pub fn plan(&self, run: &Run, grade: Grade) -> Plan {
        let Some(stop) = run.stop() else {
            return Plan::Reuse;
        };
        let old = run.settings();
        let new = self.settings;
        let goes_on = match stop.outcome {
            Outcome::AwaitingConfirm | Outcome::Incomplete(Incomplete::SafetyAbort)
                if old.confirm != new.confirm
                    || old.policy != new.policy
                    || old.operator_policy != new.operator_policy =>
            {
                return Plan::Replace("the policy that stopped it has changed".to_owned());
            }
            Outcome::Cancelled { .. } if self.retries_failure => {
                return Plan::Replace("it was cancelled".to_owned());
            }
            Outcome::AwaitingConfirm | Outcome::Cancelled { .. } => return Plan::Reuse,
            Outcome::Incomplete(Incomplete::MaxTime) if !stop.is_models_doing() => {
                return Plan::Replace("an outage of the model took its time".to_owned());
            }
            Outcome::Incomplete(reason) if self.has_room_after(run, reason) => true,
            _ => !stop.is_models_doing(),
        };
        let is_failure = match grade {
            Grade::Unchecked => stop.outcome != Outcome::Completed,
            grade => grade == Grade::Failed,
        };
        if goes_on && has_lost_its_files(run) {
            Plan::Replace("its files went with its pod".to_owned())
        } else if goes_on {
            Plan::Resume
        } else if grade == Grade::NotScored {
            Plan::Replace("its check gave no result".to_owned())
        } else if is_failure && self.retries_failure {
            Plan::Retry
        } else {
            Plan::Reuse
        }
    }

    /// What the user should know of a run that is kept by this `plan`.
    pub fn warnings(&self, run: &Run, plan: &Plan) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.endpoint_warning(run));
        let has_own_files = run.settings().terminal.sandbox;
        if *plan == Plan::Resume && run.steps > 0 && run.session().is_none() && !has_own_files {
            warnings.push(
                "resumed runs get a new shell, and can see what their check left in the folder, so they may do \
                 otherwise than fresh ones; another --name starts afresh"
                    .to_owned(),
            );
        }
        if matches!(
            run.stop(),
            Some(Stop {
                outcome: Outcome::Cancelled { .. },
                ..
            })
        ) {
            warnings.push(
                "runs that were cancelled are not scored; --retry-failed runs them again"
                    .to_owned(),
            );
        }
        warnings
    }

    fn endpoint_warning(&self, run: &Run) -> Option<String> {
        let (old, new) = match &run.attempt {
            Some(attempt) => (&attempt.endpoint, &self.attempt.endpoint),
            None => (
                &run.settings().model.base_url,
                &self.settings.model.base_url,
            ),
        };
        let [old_name, new_name] =
            [old, new].map(|url| url.as_deref().unwrap_or("the provider's own endpoint"));
        (old != new && run.steps > 0).then(|| {
            format!("earlier runs were made by {old_name}, and not by {new_name}; another --name starts afresh")
        })
    }

    /// Whether the run stopped for a budget, and the new ones let it go further.
    fn has_room_after(&self, run: &Run, reason: Incomplete) -> bool {
        let old = &run.settings().budgets;
        let new = &self.settings.budgets;
        match reason {
            Incomplete::MaxSteps
            | Incomplete::MaxTotalTokens
            | Incomplete::MaxCost
            | Incomplete::MaxTime => old != new && new.spent(run.used()).is_none(),
            Incomplete::ToolTimeout => old.lowered_from(new).command_time.is_some(),
            _ => false,
        }
    }
}

fn has_lost_its_files(run: &Run) -> bool {
    let terminal = &run.settings().terminal;
    run.steps > 0
        && run.session().is_none()
        && terminal.pod_image().is_some()
        && !terminal.has_checkpoints()
}
