//! What a call costs, and how large a model's window is: as the user says, or from the genai-prices table.

use std::sync::Arc;

use genai_prices::UsageKey;

use super::{Provider, price_table::PriceList};
use deckhand_core::{
    answer::Usage,
    settings::{ModelSettings, Price},
};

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

    pub fn cost(&self, usage: &Usage) -> Option<f64> {
        let [prompt, completion, read, written] = [
            usage.prompt,
            usage.completion,
            usage.cached,
            usage.cache_write,
        ]
        .map(|tokens| tokens as f64);
        if let Some(Price {
            input,
            output,
            cache_read,
            cache_write,
        }) = self.own
        {
            let fresh = (prompt - read - written).max(0.0);
            return Some(
                (fresh * input + completion * output + read * cache_read + written * cache_write)
                    / 1e6,
            );
        }
        let (list, name) = self.listed.as_ref()?;
        let tokens = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, prompt.max(read + written)),
            (UsageKey::OUTPUT_TOKENS, completion),
            (UsageKey::CACHE_READ_TOKENS, read),
            (UsageKey::CACHE_WRITE_TOKENS, written),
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
        assert_eq!((unknown.cost(&USAGE), unknown.window), (None, None));
    }
}
