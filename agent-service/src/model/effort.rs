//! How much a model is asked to reason, from the user's word to the form that the model takes.
//!
//! Levels and numbers of tokens stand for each other as they do in Terminus-2's client, so that scores can be
//! compared.

use serde::{Deserialize, Serialize};

use super::{
    catalog::{Facts, Thinking},
    provider::{Protocol, Provider},
};

/// Claude takes no smaller budget.
pub const MIN_CLAUDE_BUDGET: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// No reasoning, which is not the same as leaving it to the provider.
    #[serde(rename = "none", alias = "zero")]
    Off,
    Minimal,
    Low,
    Medium,
    High,
    #[serde(rename = "xhigh")]
    ExtraHigh,
    Max,
}

/// Each level that reasons, from the least, with its tokens.
const BUDGETS: [(Level, u32); 6] = [
    (Level::Minimal, 512),
    (Level::Low, 1024),
    (Level::Medium, 2048),
    (Level::High, 4096),
    (Level::ExtraHigh, 8192),
    (Level::Max, 16_384),
];

/// What a user asks for, or a model is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    Level(Level),
    Tokens(u32),
}

/// The model takes nothing like the effort that was asked for.
pub struct Refused;

/// Reads the setting `reasoning_effort`.
pub fn reasoning_effort(text: &str) -> Option<Effort> {
    match text.parse() {
        Ok(0) => Some(Effort::OFF),
        Ok(tokens) => Some(Effort::Tokens(tokens)),
        Err(_) => serde_json::from_value(text.into()).ok().map(Effort::Level),
    }
}

impl Effort {
    pub const OFF: Self = Self::Level(Level::Off);

    /// What the model is told, which is nothing if it does as was asked by itself.
    pub fn for_model(
        self,
        protocol: Protocol,
        vendor: &Provider,
        facts: &Facts,
    ) -> Result<Option<Self>, Refused> {
        let is_off = self == Self::OFF;
        let Some(thinking) = facts.thinking else {
            return if is_off { Ok(None) } else { Err(Refused) };
        };
        let is_refused = |level| facts.refused_efforts.contains(&level);
        let told = match (protocol, thinking, self) {
            (Protocol::GenerateContent, Thinking::Effort, _) => facts.nearest(self.level()),
            (Protocol::Messages, ..) if is_off && facts.thinks_between_tools => self,
            _ if is_off && is_refused(Level::Off) => return Err(Refused),
            (Protocol::GenerateContent, ..) => Self::Tokens(self.tokens()),

            (Protocol::Messages, ..) if is_off => {
                return Ok(facts.thinks_by_default.then_some(self));
            }
            (Protocol::Messages, Thinking::Adaptive, _)
            | (Protocol::Messages, Thinking::AdaptiveOrBudget, Self::Level(_)) => {
                facts.nearest(self.level().max(Level::Low))
            }
            (Protocol::Messages, ..) => Self::Tokens(self.tokens().max(MIN_CLAUDE_BUDGET)),

            (Protocol::ChatCompletions, _, Self::Tokens(_)) if vendor.takes_reasoning_budget => {
                self
            }
            (.., Self::Tokens(_)) => facts.nearest(self.level().min(Level::High)),
            (.., Self::Level(level)) if is_refused(level) => return Err(Refused),
            (.., Self::Level(_)) => self,
        };
        Ok(Some(told))
    }

    pub fn level(self) -> Level {
        match self {
            Self::Level(level) => level,
            Self::Tokens(tokens) => {
                let reached = BUDGETS.iter().rfind(|(_, budget)| *budget <= tokens);
                let level = reached.map_or(Level::Low, |(level, _)| *level);
                level.clamp(Level::Low, Level::ExtraHigh)
            }
        }
    }

    fn tokens(self) -> u32 {
        match self {
            Self::Tokens(tokens) => tokens,
            Self::Level(own) => {
                let listed = BUDGETS.iter().find(|(level, _)| *level == own);
                listed.map_or(0, |(_, tokens)| *tokens)
            }
        }
    }
}

impl Facts {
    /// The level that the model takes and is closest to `wanted`; the lower of two that are as close.
    fn nearest(&self, wanted: Level) -> Effort {
        let taken = BUDGETS
            .iter()
            .map(|(level, _)| *level)
            .filter(|level| !self.refused_efforts.contains(level));
        let nearest = taken.min_by_key(|level| (*level as u8).abs_diff(wanted as u8));
        Effort::Level(nearest.unwrap_or(wanted))
    }
}
