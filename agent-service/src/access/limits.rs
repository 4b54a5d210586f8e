//! Laying the operator's policy, ceilings and prices over the settings that a client has asked for.

use std::{fmt::Debug, num::NonZero};

use deckhand_core::{
    policy::Policy,
    settings::{Budgets, REPLAY, Settings},
};

use super::Rules;
use crate::refusal::Refusal;

impl Rules {
    /// `old` are the settings that the client's were laid over.
    pub fn limit(
        &self,
        team: &str,
        settings: &mut Settings,
        old: &Settings,
    ) -> Result<(), Refusal> {
        let asks_a_model = settings.model.name != REPLAY;
        self.limit_budgets(&mut settings.budgets, &old.budgets, asks_a_model)?;
        if asks_a_model {
            self.set_price(team, settings, old)?;
        }
        settings.operator_policy = self.policy.clone();
        check_scripts(settings)
    }

    pub fn limits_cost(&self, team: &str) -> bool {
        self.ceilings.max_cost.is_some() || self.quota(team).monthly_cost.is_some()
    }

    fn limit_budgets(
        &self,
        new: &mut Budgets,
        old: &Budgets,
        has_cost: bool,
    ) -> Result<(), Refusal> {
        let most = self.ceilings;
        let max_steps = most.max_steps.map(NonZero::get);
        let steps = within("max-steps", Some(new.steps), Some(old.steps), max_steps)?;
        new.steps = steps.unwrap_or(new.steps);
        let max_tokens = most.max_total_tokens.map(NonZero::get);
        new.tokens = within("max-total-tokens", new.tokens, old.tokens, max_tokens)?;
        let max_cost = most.max_cost.filter(|_| has_cost);
        new.cost = within("max-cost", new.cost, old.cost, max_cost)?;
        new.time = within("max-time", new.time, old.time, most.max_time)?;
        new.command_time = within(
            "max-command-time",
            new.command_time,
            old.command_time,
            most.max_command_time,
        )?;
        Ok(())
    }

    /// A client that could name the price, or another model than the one that is priced, could spend without end.
    fn set_price(
        &self,
        team: &str,
        settings: &mut Settings,
        old: &Settings,
    ) -> Result<(), Refusal> {
        let model = &mut settings.model;
        let listed = self.prices.get(&model.name).copied();
        if !self.limits_cost(team) {
            model.price = model.price.or(listed);
            return Ok(());
        }
        let is_clients = model.price.is_some() && model.price != old.model.price;
        if is_clients && model.price != listed {
            return Err(Refusal::NotAllowed(
                "the operator limits what is spent, and so sets the prices; leave out --price"
                    .to_owned(),
            ));
        }
        if let Some(field) = ["model", "models"]
            .into_iter()
            .find(|field| model.extra_body.contains_key(*field))
        {
            return Err(Refusal::NotAllowed(format!(
                "the operator limits what is spent, so --extra-body cannot set {field:?}; use --model"
            )));
        }
        model.price = listed;
        Ok(())
    }
}

/// A budget that the client has not changed is lowered to the ceiling. One that it asks for is refused above that.
fn within<T: Copy + PartialOrd + Debug>(
    flag: &str,
    new: Option<T>,
    old: Option<T>,
    ceiling: Option<T>,
) -> Result<Option<T>, Refusal> {
    let Some(most) = ceiling else {
        return Ok(new);
    };
    match new {
        Some(asked) if asked <= most => Ok(new),
        Some(asked) if new != old => Err(Refusal::NotAllowed(format!(
            "--{flag} {asked:?} is over the operator's ceiling of {most:?}"
        ))),
        _ => Ok(ceiling),
    }
}

/// Nobody is asked before a script runs, so one that the operator's rules would hold cannot be given.
fn check_scripts(settings: &Settings) -> Result<(), Refusal> {
    let policy = Policy::of(settings).map_err(|error| error.to_string())?;
    let terminal = &settings.terminal;
    for (flag, script) in [("--setup", &terminal.setup), ("--check", &terminal.check)] {
        if let Some(script) = script
            && let Some(rule) = policy.objection_to(script)
        {
            return Err(Refusal::NotAllowed(format!(
                "the operator's policy does not let {flag} run unasked: {rule}"
            )));
        }
    }
    Ok(())
}
