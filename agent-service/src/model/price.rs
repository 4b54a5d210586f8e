//! What a call costs, and how large a model's window is: as the user says, or from the genai-prices table.

use genai_prices::{Calculator, PriceRequest, UsageKey};

use tokio::sync::OnceCell;

use super::{Provider, Usage};
use crate::settings::{ModelSettings, Price};

#[derive(Default)]
pub struct Pricing {
    own: Option<Price>,
    /// The table's ids of the provider and the model.
    listed: Option<(String, String)>,
    pub window: Option<u64>,
}

/// The table takes tens of milliseconds to decode.
async fn load() {
    static LOADED: OnceCell<()> = OnceCell::const_new();
    let decode = || {
        let _ = Calculator::bundled();
        #[cfg(target_env = "gnu")]
        malloc_trim(0);
    };
    LOADED.get_or_init(async || drop(tokio::task::spawn_blocking(decode).await)).await;
}

#[cfg(target_env = "gnu")]
#[allow(
    unsafe_code,
    reason = "decoding frees 9 MiB, which glibc keeps unless it is told; the call takes any number"
)]
unsafe extern "C" {
    safe fn malloc_trim(keep_bytes: usize) -> std::ffi::c_int;
}

/// Lets that time pass while the terminal opens.
pub fn preload() {
    tokio::spawn(load());
}

impl Pricing {
    pub async fn find(settings: &ModelSettings) -> Self {
        load().await;
        Self {
            own: settings.price,
            ..Self::look_up(&settings.name, settings.base_url.as_deref()).unwrap_or_default()
        }
    }

    fn look_up(model: &str, url: Option<&str>) -> Option<Self> {
        let ((provider, name), table) = (Provider::split(model).ok()?, Calculator::bundled());
        // Another company's server may speak this provider's protocol, at prices of its own.
        let host = url.and_then(|url| table.find_provider(None, Some(url)).ok()?);
        let (id, none) = (host.map_or(provider.facts().prices, |host| host.id()), genai_prices::Usage::new());
        let found = table.calculate(&PriceRequest::new(name, &none).with_provider_id(id)).ok()?;
        let mut models = table
            .providers()
            .filter(|provider| provider.id() == found.provider_id)
            .flat_map(|provider| provider.models());
        let window =
            models.find(|model| model.id() == found.model_id).and_then(|model| model.context_window());
        Some(Self { own: None, listed: Some((id.to_owned(), name.to_owned())), window })
    }

    pub fn cost(&self, usage: &Usage) -> Option<f64> {
        let [prompt, completion, read, written] =
            [usage.prompt, usage.completion, usage.cached, usage.cache_write].map(|tokens| tokens as f64);
        if let Some(Price { input, output, cache_read, cache_write }) = self.own {
            let fresh = (prompt - read - written).max(0.0);
            return Some(
                (fresh * input + completion * output + read * cache_read + written * cache_write) / 1e6,
            );
        }
        let (provider, name) = self.listed.as_ref()?;
        let tokens = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, prompt.max(read + written)),
            (UsageKey::OUTPUT_TOKENS, completion),
            (UsageKey::CACHE_READ_TOKENS, read),
            (UsageKey::CACHE_WRITE_TOKENS, written),
        ]);
        let priced = genai_prices::calculate(&PriceRequest::new(name, &tokens).with_provider_id(provider));
        priced.ok().map(|price| price.total_price)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: Usage =
        Usage { prompt: 10_000, completion: 1000, cached: 6000, cache_write: 2000, cost: None };

    #[test]
    fn the_table_and_a_users_price_count_cached_tokens_alike() {
        let listed = Pricing::look_up("anthropic/claude-sonnet-4-5", None).unwrap();
        let own = Pricing {
            own: Some(Price { input: 3.0, output: 15.0, cache_read: 0.3, cache_write: 3.75 }),
            ..Pricing::default()
        };
        for pricing in [&listed, &own] {
            assert!((pricing.cost(&USAGE).unwrap() - 0.0303).abs() < 1e-9);
        }
        assert!(listed.window.unwrap() >= 200_000);
    }

    #[test]
    fn an_unknown_price_is_not_zero() {
        assert!(Pricing::look_up("openai/my-own-model", Some("http://localhost:1/v1")).is_none());
        assert_eq!(Pricing::default().cost(&USAGE), None);
    }
}
