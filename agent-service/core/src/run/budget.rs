//! The one place where budgets are checked.

use std::{cmp::Ordering, time::Duration};

use crate::{
    answer::Usage,
    outcome::{Incomplete, Stop},
    settings::Budgets,
};

/// What a run has used over its life.
#[derive(Clone, Copy)]
pub struct Used {
    pub steps: u32,
    pub usage: Usage,
    pub time: Duration,
}

impl Budgets {
    /// A budget that leaves nothing for another call to the model.
    pub fn spent(&self, used: Used) -> Option<Stop> {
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

    fn find(&self, used: Used, is_over: fn(Ordering) -> bool) -> Option<Stop> {
        let (tokens, cost) = (used.usage.total_tokens(), used.usage.cost.unwrap_or(0.0));
        if is_over(used.steps.cmp(&self.steps)) {
            Some(
                Incomplete::MaxSteps
                    .because(format!("used {} of {} steps", used.steps, self.steps)),
            )
        } else if let Some(budget) = self.tokens.filter(|budget| is_over(tokens.cmp(budget))) {
            Some(Incomplete::MaxTotalTokens.because(format!("used {tokens} of {budget} tokens")))
        } else if let Some(budget) = self.cost.filter(|budget| is_over(cost.total_cmp(budget))) {
            Some(Incomplete::MaxCost.because(format!("used ${cost:.4} of ${budget}")))
        } else {
            self.time
                .filter(|budget| is_over(used.time.cmp(budget)))
                .map(time_is_spent)
        }
    }
}

fn time_is_spent(budget: Duration) -> Stop {
    Incomplete::MaxTime.because(format!(
        "ran for all of its {}",
        humantime::format_duration(budget)
    ))
}
