//! What a call costs, and how large a model's window is: as the user says, or from the genai-prices table.

use std::sync::Arc;

use deckhand_core::{
    answer::Usage,
    settings::{ModelSettings, Price},
};
use genai_prices::UsageKey;

use super::{price_table::PriceList, provider::Provider};

/// A [`Price`] is for this many.
const TOKENS_PER_PRICE: f64 = 1e6;

#[derive(Default)]
pub struct Pricing {
    own: Option<Price>,
    /// The provider's prices, and the model's name among them.
    listed: Option<(Arc<PriceList>, String)>,
    pub window: Option<u64>,
}

impl Pricing {
    pub fn find(settings: &ModelSettings) -> Self {
        let listed = Self::look_up(&settings.name, settings.base_url.as_deref());
        Self {
            own: settings.price,
            ..listed.unwrap_or_default()
        }
    }

    fn look_up(model: &str, url: Option<&str>) -> Option<Self> {
        let (provider, name) = Provider::split(model).ok()?;
        let list = PriceList::of(provider.facts().prices, url)?;
        Some(Self {
            own: None,
            window: list.window(name),
            listed: Some((list, name.to_owned())),
        })
    }

    /// In US dollars, if the price is known.
    pub fn cost(&self, usage: &Usage) -> Option<f64> {
        let cache_tokens = usage.cached + usage.cache_write;
        if let Some(price) = self.own {
            let uncached_tokens = usage.prompt.saturating_sub(cache_tokens);
            let total = uncached_tokens as f64 * price.input
                + usage.completion as f64 * price.output
                + usage.cached as f64 * price.cache_read
                + usage.cache_write as f64 * price.cache_write;
            return Some(total / TOKENS_PER_PRICE);
        }
        let (list, name) = self.listed.as_ref()?;
        let tokens = genai_prices::Usage::from([
            (
                UsageKey::INPUT_TOKENS,
                usage.prompt.max(cache_tokens) as f64,
            ),
            (UsageKey::OUTPUT_TOKENS, usage.completion as f64),
            (UsageKey::CACHE_READ_TOKENS, usage.cached as f64),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write as f64),
        ]);
        list.price(name, &tokens).map(|price| price.total_price)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: Usage = Usage {
        prompt: 10_000,
        completion: 1000,
        cached: 6000,
        cache_write: 2000,
        cost: None,
    };

    #[test]
    fn the_table_and_a_users_price_count_cached_tokens_alike() {
        let listed = Pricing::look_up("anthropic/claude-sonnet-4-5", None).unwrap();
        let own = Pricing {
            own: Some(Price {
                input: 3.0,
                output: 15.0,
                cache_read: 0.3,
                cache_write: 3.75,
            }),
            ..Pricing::default()
        };
        for pricing in [&listed, &own] {
            assert!((pricing.cost(&USAGE).unwrap() - 0.0303).abs() < 1e-9);
        }
        assert!(listed.window.unwrap() >= 200_000);
    }

    #[test]
    fn an_unknown_price_is_not_zero() {
        let unknown =
            Pricing::look_up("openai/my-own-model", Some("http://localhost:1/v1")).unwrap();
        assert_eq!(unknown.cost(&USAGE), None);
        assert_eq!(unknown.window, None);
    }
}
