//! What a call costs: by the user's price, else as the server reported, else by the catalog.

use std::time::{SystemTime, UNIX_EPOCH};

use deckhand_core::{answer::Usage, settings::Price};
use serde::Deserialize;

use super::catalog::Facts;

/// A [`Price`] is for this many.
const TOKENS_PER_PRICE: f64 = 1e6;

const MINUTES_A_DAY: u64 = 24 * 60;

/// The label of a call to one of Vertex AI's regions.
pub const REGIONAL: &str = "regional";

/// Writing to Claude's cache for an hour costs this many times the input price.
const HOUR_CACHE_FACTOR: f64 = 2.0;

/// What a response says, besides its tokens, that changes its price.
#[derive(Debug, Default, PartialEq)]
pub struct Terms {
    /// Such as `priority`, `fast` and `us`, in lower case.
    pub labels: Vec<String>,
    /// Those of the tokens written to the cache that stay for an hour.
    pub hour_cache_write: u64,
}

impl Terms {
    pub fn labelled(labels: &[&str]) -> Self {
        let given = labels.iter().filter(|label| !label.is_empty());
        Self {
            labels: given.map(|label| label.to_lowercase()).collect(),
            hour_cache_write: 0,
        }
    }
}

/// A price in the catalog, and when it holds. A model's last rate that holds is the one that is billed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rate {
    /// Only for a prompt of more tokens.
    above: u64,
    service_tier: Option<String>,
    /// Only within these ranges of minutes since Monday at midnight UTC, if there are any.
    minutes: Vec<(u64, u64)>,
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

impl Rate {
    fn holds(&self, usage: &Usage, terms: &Terms, at: SystemTime) -> bool {
        let minute = minute_of_the_week(at);
        let is_within = |&(start, end): &(u64, u64)| (start..end).contains(&minute);
        (self.above == 0 || usage.prompt > self.above)
            && self
                .service_tier
                .as_ref()
                .is_none_or(|own| terms.labels.contains(own))
            && (self.minutes.is_empty() || self.minutes.iter().any(is_within))
    }

    fn price(&self) -> Price {
        Price {
            input: self.input,
            output: self.output,
            cache_read: self.cache_read.unwrap_or(self.input),
            cache_write: self.cache_write.unwrap_or(self.input),
        }
    }
}

impl Facts {
    /// Of a short prompt, at the usual tier and hours.
    pub fn list_price(&self) -> Option<Price> {
        self.rates.first().map(Rate::price)
    }

    /// In US dollars.
    pub fn cost(&self, usage: &Usage, terms: &Terms, at: SystemTime) -> Option<f64> {
        let mut rates = self.rates.iter();
        let price = rates.rfind(|rate| rate.holds(usage, terms, at))?.price();
        let hour_surcharge = price.input * HOUR_CACHE_FACTOR - price.cache_write;
        let surcharge = terms.hour_cache_write as f64 * hour_surcharge / TOKENS_PER_PRICE;
        let factors = terms
            .labels
            .iter()
            .filter_map(|label| self.factors.get(label));
        Some((cost(price, usage) + surcharge) * factors.product::<f64>())
    }
}

/// In US dollars.
pub fn cost(price: Price, usage: &Usage) -> f64 {
    let uncached_tokens = usage
        .prompt
        .saturating_sub(usage.cached + usage.cache_write);
    let total = uncached_tokens as f64 * price.input
        + usage.completion as f64 * price.output
        + usage.cached as f64 * price.cache_read
        + usage.cache_write as f64 * price.cache_write;
    total / TOKENS_PER_PRICE
}

fn minute_of_the_week(at: SystemTime) -> u64 {
    let minutes = at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 60;
    // The epoch was a Thursday.
    (minutes + 3 * MINUTES_A_DAY) % (7 * MINUTES_A_DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_prompts_size_the_tier_and_the_hour() {
        let facts: Facts = serde_json::from_str(
            r#"{"rates": [
                {"input": 1, "output": 0},
                {"input": 2, "output": 0, "above": 1000000},
                {"input": 4, "output": 0, "service_tier": "priority"},
                {"input": 0.5, "output": 0, "minutes": [[1440, 1500]]}
            ]}"#,
        )
        .unwrap();
        let cost = |prompt, tier, time| {
            let usage = Usage {
                prompt,
                ..Usage::default()
            };
            facts.cost(
                &usage,
                &Terms::labelled(&[tier]),
                humantime::parse_rfc3339(time).unwrap(),
            )
        };
        let monday = "2026-12-28T00:30:00Z";
        assert_eq!(cost(1_000_000, "default", monday), Some(1.0));
        assert_eq!(cost(2_000_000, "default", monday), Some(4.0));
        assert_eq!(cost(1_000_000, "priority", monday), Some(4.0));
        assert_eq!(cost(1_000_000, "", "2026-12-29T00:30:00Z"), Some(0.5));
        assert_eq!(cost(1_000_000, "", "2026-12-29T01:00:00Z"), Some(1.0));
    }
}
