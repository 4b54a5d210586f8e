//! The one place where budgets are checked.

use std::{cmp::Ordering, time::Duration};

use crate::{
    answer::Usage,
    outcome::{Incomplete, Stop},
    settings::Budgets,
    terminal::{Interruption, Status},
};

/// What a run has used over its life.
#[derive(Clone, Copy)]
pub struct Used {
    pub steps: u32,
    pub usage: Usage,
    pub time: Duration,
}

/// US dollars that several runs spend together: a batch's cap, or a team's quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SharedBudget {
    pub spent: f64,
    pub cap: f64,
}

impl SharedBudget {
    pub fn is_over(self) -> bool {
        self.spent >= self.cap
    }

    /// Why a run of the batch, with this `usage` of its own, may make no other call.
    pub(super) fn stop_for_batch(self, usage: Usage) -> Option<Stop> {
        let detail = match usage.cost {
            None => "the server did not report a call's cost, so the batch's cap cannot be kept; \
                     run the batch with --price"
                .to_owned(),
            Some(_) if self.is_over() => {
                format!("its batch has used ${:.4} of ${}", self.spent, self.cap)
            }
            Some(_) => return None,
        };
        Some(Incomplete::MaxBatchCost.because(detail))
    }

    /// Likewise, for a run of the team.
    pub(super) fn stop_for_team(self, usage: Usage) -> Option<Stop> {
        let detail = match usage.cost {
            None => "the cost of a call is unknown, so the team's quota cannot be kept; \
                     the operator must give the model a price"
                .to_owned(),
            Some(_) if self.is_over() => {
                format!(
                    "its team has used ${:.4} of ${} this month",
                    self.spent, self.cap
                )
            }
            Some(_) => return None,
        };
        Some(Incomplete::MaxTeamCost.because(detail))
    }
}

impl Budgets {
    /// Those of these budgets that are smaller than the `old` ones. The others have no limit.
    pub fn lowered_from(&self, old: &Self) -> Self {
        fn lowered<T: PartialOrd + Copy>(new: Option<T>, old: Option<T>) -> Option<T> {
            new.filter(|new| old.is_none_or(|old| *new < old))
        }
        Self {
            steps: lowered(Some(self.steps), Some(old.steps)).unwrap_or(u32::MAX),
            tokens: lowered(self.tokens, old.tokens),
            cost: lowered(self.cost, old.cost),
            time: lowered(self.time, old.time),
            command_time: lowered(self.command_time, old.command_time),
        }
    }

    /// A budget that leaves nothing for another call to the model.
    pub fn spent(&self, used: Used) -> Option<Stop> {
        if self.cost.is_some() && used.usage.cost.is_none() {
            let detail = "the server did not report a call's cost, so the cost budget cannot be kept; \
                          start again with --price";
            return Some(Incomplete::MaxCost.because(detail));
        }
        self.find(used, Ordering::is_ge)
    }

    /// A budget that the run went past, so that it cannot be said to have completed within it.
    pub fn exceeded(&self, used: Used) -> Option<Stop> {
        self.find(used, Ordering::is_gt)
    }

    /// Time alone can run out in the middle of a step.
    pub fn out_of_time(&self, time: Duration) -> Option<Stop> {
        self.time
            .filter(|budget| time >= *budget)
            .map(time_is_spent)
    }

    /// A foreground command that has run for as long as one may.
    pub fn overrun(&self, status: &Status) -> Option<Interruption> {
        let limit = self.command_time?.as_secs_f64();
        match status {
            Status::Running {
                program, seconds, ..
            } if *seconds >= limit => Some(Interruption::Overran {
                program: program.clone(),
                seconds: *seconds as u64,
            }),
            _ => None,
        }
    }

    fn find(&self, used: Used, is_over: fn(Ordering) -> bool) -> Option<Stop> {
        if is_over(used.steps.cmp(&self.steps)) {
            let detail = format!("used {} of {} steps", used.steps, self.steps);
            return Some(Incomplete::MaxSteps.because(detail));
        }
        let tokens = used.usage.total_tokens();
        if let Some(budget) = self.tokens
            && is_over(tokens.cmp(&budget))
        {
            let detail = format!("used {tokens} of {budget} tokens");
            return Some(Incomplete::MaxTotalTokens.because(detail));
        }
        if let Some(budget) = self.cost
            && let Some(cost) = used.usage.cost
            && is_over(cost.total_cmp(&budget))
        {
            let detail = format!("used ${cost:.4} of ${budget}");
            return Some(Incomplete::MaxCost.because(detail));
        }
        self.time
            .filter(|budget| is_over(used.time.cmp(budget)))
            .map(time_is_spent)
    }
}

fn time_is_spent(budget: Duration) -> Stop {
    Incomplete::MaxTime.because(format!(
        "ran for all of its {}",
        humantime::format_duration(budget)
    ))
}
