//! The access file: its form, and the checks that it must pass.

use std::{
    collections::{BTreeMap, HashMap},
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use deckhand_core::{
    policy::Policy,
    settings::{Confirm, OperatorPolicy, Price},
};
use deckhand_proto::flags;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::{Caller, Role};
use crate::model;

const MAX_TEAM_NAME_BYTES: usize = 40;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    teams: BTreeMap<String, Team>,
    #[serde(default)]
    ceilings: Ceilings,
    policy: Option<toml::Table>,
    #[serde(default)]
    prices: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Team {
    viewers: Vec<String>,
    runners: Vec<String>,
    approvers: Vec<String>,
    admins: Vec<String>,
    max_runs: Option<u32>,
    #[serde(deserialize_with = "dollars")]
    max_monthly_cost: Option<f64>,
}

/// The most that a run's budgets may be.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    pub max_steps: Option<NonZeroU32>,
    pub max_total_tokens: Option<NonZeroU64>,
    #[serde(deserialize_with = "dollars")]
    pub max_cost: Option<f64>,
    #[serde(deserialize_with = "time")]
    pub max_time: Option<Duration>,
    #[serde(deserialize_with = "time")]
    pub max_command_time: Option<Duration>,
}

#[derive(Clone, Copy, Default)]
pub struct Quota {
    /// At once.
    pub runs: Option<u32>,
    /// US dollars in a calendar month.
    pub monthly_cost: Option<f64>,
}

pub struct Rules {
    /// By the names of their tokens.
    callers: HashMap<String, Caller>,
    quotas: HashMap<String, Quota>,
    pub ceilings: Ceilings,
    pub policy: Option<OperatorPolicy>,
    /// By model.
    pub prices: HashMap<String, Price>,
}

impl Rules {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let file: File = toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text[..offset].matches('\n').count() + 1;
            let quoted = text.lines().nth(line - 1).unwrap_or_default().trim();
            anyhow!("line {line}, {quoted:.80}: {}", error.message().trim())
        })?;
        ensure!(
            !file.teams.is_empty(),
            "it has no team, so nobody could call; add [teams.NAME]"
        );
        let mut rules = Self {
            callers: HashMap::new(),
            quotas: HashMap::new(),
            ceilings: file.ceilings,
            policy: file.policy.map(policy).transpose()?,
            prices: HashMap::new(),
        };
        for (name, team) in file.teams {
            rules.add_team(name, team)?;
        }
        for (name, text) in file.prices {
            let price = Price::parse(&text)
                .with_context(|| format!("write the price of {name:?} as \"input=3,output=15\""))?;
            rules.prices.insert(model::full_name(&name), price);
        }
        Ok(rules)
    }

    pub fn caller(&self, name: &str) -> Option<Caller> {
        self.callers.get(name).cloned()
    }

    pub fn has_team(&self, team: &str) -> bool {
        self.quotas.contains_key(team)
    }

    pub fn quota(&self, team: &str) -> Quota {
        self.quotas.get(team).copied().unwrap_or_default()
    }

    fn add_team(&mut self, name: String, team: Team) -> anyhow::Result<()> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        ensure!(
            (1..=MAX_TEAM_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_plain),
            "a team's name has up to {MAX_TEAM_NAME_BYTES} letters, digits, - and _, unlike {name:.60?}"
        );
        let members = [
            (Role::Viewer, team.viewers),
            (Role::Runner, team.runners),
            (Role::Approver, team.approvers),
            (Role::Admin, team.admins),
        ];
        for (role, tokens) in members {
            for token in tokens {
                let caller = Caller {
                    name: token.clone(),
                    team: Some(name.clone()),
                    role,
                };
                if self.callers.insert(token.clone(), caller).is_some() {
                    bail!(
                        "the token {token:?} is named twice; it has one team and one role, which includes those below it"
                    );
                }
            }
        }
        let quota = Quota {
            runs: team.max_runs,
            monthly_cost: team.max_monthly_cost,
        };
        self.quotas.insert(name, quota);
        Ok(())
    }
}

/// It has the form of a user's policy file, and `confirm` besides.
fn policy(mut table: toml::Table) -> anyhow::Result<OperatorPolicy> {
    let confirm = match table.remove("confirm") {
        Some(value) => value
            .try_into()
            .ok()
            .context("confirm in [policy] is \"risky\", \"always\", \"deny\" or \"never\"")?,
        None => Confirm::Risky,
    };
    let rules = table.to_string();
    Policy::new(confirm, Some(&rules))
        .map_err(|error| anyhow!("in [policy]: {}", error.message))?;
    Ok(OperatorPolicy { confirm, rules })
}

fn dollars<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    let dollars = f64::deserialize(from)?;
    if !(0.0..=1e9).contains(&dollars) {
        let message = format!("dollars are from 0 to 1e9, not {dollars}");
        return Err(D::Error::custom(message));
    }
    Ok(Some(dollars))
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        seconds => seconds.to_string(),
    };
    let time = flags::duration(&text).map_err(D::Error::custom)?;
    if time.is_zero() {
        return Err(D::Error::custom("a time must be above 0"));
    }
    Ok(Some(time))
}
