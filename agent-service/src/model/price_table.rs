//! The genai-prices table, of which only the providers in use are decoded: all of it would take 9 MiB.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// `make prices` writes it.
const TABLE: &str = include_str!("../../prices/providers.jsonl");

/// A provider without its models.
#[derive(Deserialize, Serialize)]
struct Heading {
    id: String,
    name: String,
    api_pattern: String,
    fallback_model_providers: Vec<String>,
}

impl Heading {
    /// The crate matches a URL only within a calculator, so one is made of this heading alone.
    fn serves(&self, url: &str) -> bool {
        let alone = serde_json::to_vec(&[self])
            .ok()
            .and_then(|json| Calculator::from_json(json).ok());
        alone.is_some_and(|alone| matches!(alone.find_provider(None, Some(url)), Ok(Some(_))))
    }
}

/// Each with its line of the table.
static PROVIDERS: LazyLock<Vec<(Heading, &str)>> = LazyLock::new(|| {
    TABLE
        .lines()
        .filter_map(|line| Some((serde_json::from_str(line).ok()?, line)))
        .collect()
});

/// The id of the provider whose server this is.
fn host_of(url: &str) -> Option<&'static str> {
    static KNOWN: Mutex<BTreeMap<String, Option<&str>>> = Mutex::new(BTreeMap::new());
    let find = || {
        PROVIDERS
            .iter()
            .find(|(heading, _)| heading.serves(url))
            .map(|(heading, _)| &*heading.id)
    };
    *KNOWN.lock().entry(url.to_owned()).or_insert_with(find)
}

/// One provider's prices, and those of the providers whose models it resells.
pub struct PriceList {
    provider: String,
    calculator: Calculator,
}

impl PriceList {
    /// The prices of the provider `id`, unless `url` is another company's server that speaks its protocol.
    /// The first call for each takes some milliseconds.
    pub fn of(id: &str, url: Option<&str>) -> Option<Arc<Self>> {
        static DECODED: Mutex<BTreeMap<String, Option<Arc<PriceList>>>> =
            Mutex::new(BTreeMap::new());
        let id = url.and_then(host_of).unwrap_or(id);
        DECODED
            .lock()
            .entry(id.to_owned())
            .or_insert_with(|| Self::decode(id).map(Arc::new))
            .clone()
    }

    fn decode(id: &str) -> Option<Self> {
        let named = |id: &str| PROVIDERS.iter().find(|(heading, _)| heading.id == id);
        let (heading, own_line) = named(id)?;
        let resold = heading
            .fallback_model_providers
            .iter()
            .filter_map(|id| named(id));
        let mut lines = vec![*own_line];
        lines.extend(resold.map(|(_, line)| *line));
        let calculator = Calculator::from_json(format!("[{}]", lines.join(","))).ok()?;
        Some(Self {
            provider: heading.id.clone(),
            calculator,
        })
    }

    pub fn price(&self, model: &str, usage: &Usage) -> Option<PriceCalculation> {
        self.calculator
            .calculate(&PriceRequest::new(model, usage).with_provider_id(&self.provider))
            .ok()
    }

    pub fn window(&self, model: &str) -> Option<u64> {
        let id = self.price(model, &Usage::new())?.model_id;
        let mut models = self
            .calculator
            .providers()
            .flat_map(|provider| provider.models());
        models.find(|model| model.id() == id)?.context_window()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_provider_of_the_table_decodes() {
        assert_eq!(PROVIDERS.len(), TABLE.lines().count());
        for (Heading { id, .. }, _) in PROVIDERS.iter() {
            assert!(PriceList::decode(id).is_some(), "{id}");
        }
    }

    #[test]
    fn a_known_host_sets_the_prices_and_has_the_models_that_it_resells() {
        let at = |url| PriceList::of("openai", Some(url)).unwrap();
        assert_eq!(at("http://localhost:8000/v1").provider, "openai");
        assert_eq!(at("https://api.deepseek.com/v1").provider, "deepseek");
        let azure = at("https://ours.openai.azure.com/openai/v1");
        let anthropic = PriceList::of("anthropic", None).unwrap();
        assert_eq!(
            azure.window("claude-sonnet-4-5").unwrap(),
            anthropic.window("claude-sonnet-4-5").unwrap()
        );
    }
}
