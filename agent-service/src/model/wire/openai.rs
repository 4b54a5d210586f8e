//! What OpenAI's two protocols have in common.

use deckhand_core::{
    answer::{Call, Usage},
    prompt,
};
use serde::{Deserialize, Serialize};

use super::{
    encode::{Query, arguments},
    lenient::{Count, Lenient},
};

/// xAI reports a cost in these.
const TICKS_PER_DOLLAR: f64 = 1e10;

#[derive(Serialize)]
pub struct Function {
    #[serde(flatten)]
    tool: &'static prompt::Tool,
    strict: bool,
}

impl Function {
    pub fn new(tool: &'static prompt::Tool) -> Self {
        Self {
            tool,
            strict: false,
        }
    }
}

/// Only the vendor's own server is sure to take the field. Without it, caching is still on.
pub fn prompt_cache_key<'a>(query: &Query<'a>) -> Option<&'a str> {
    let host = query.plan.target.public_host?;
    let conversation = query.request.conversation?;
    host.takes_cache_key.then_some(conversation.cache_key)
}

/// Both protocols carry a call's arguments as JSON within a string.
pub fn encode_arguments(call: &Call) -> serde_json::Result<String> {
    serde_json::to_string(arguments(call))
}

/// A response's `usage`, under either protocol's names and with the vendors' additions.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Counts {
    prompt_tokens: Count,
    input_tokens: Count,
    completion_tokens: Count,
    output_tokens: Count,
    total_tokens: Count,
    prompt_tokens_details: Lenient<Details>,
    input_tokens_details: Lenient<Details>,
    completion_tokens_details: Lenient<Details>,
    output_tokens_details: Lenient<Details>,

    /// DeepSeek's.
    prompt_cache_hit_tokens: Count,
    /// Moonshot's and Together's.
    cached_tokens: Count,
    /// Mistral's.
    num_cached_tokens: Count,
    /// Of gateways to Claude.
    cache_read_input_tokens: Count,
    cache_creation_input_tokens: Count,

    /// What a gateway charges, in US dollars.
    cost: Lenient<Option<f64>>,
    /// The user's own key at the upstream provider pays for the call, and `cost` is only a fee.
    is_byok: Lenient<Option<bool>>,
    cost_details: Lenient<CostDetails>,
    cost_in_usd_ticks: Lenient<Option<u64>>,
    /// DeepInfra's, in US dollars.
    estimated_cost: Lenient<Option<f64>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    cached_tokens: Count,
    cache_write_tokens: Count,
    /// DashScope's word for that.
    cache_creation_input_tokens: Count,
    reasoning_tokens: Count,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CostDetails {
    upstream_inference_cost: Lenient<f64>,
}

/// Servers give one figure under several names.
fn any_of<const N: usize>(counts: [&Count; N]) -> u64 {
    counts.into_iter().map(Count::tokens).max().unwrap_or(0)
}

impl Counts {
    pub fn usage(&self) -> Usage {
        let cached = any_of([
            &self.prompt_tokens_details.0.cached_tokens,
            &self.input_tokens_details.0.cached_tokens,
            &self.prompt_cache_hit_tokens,
            &self.cached_tokens,
            &self.num_cached_tokens,
            &self.cache_read_input_tokens,
        ]);
        let cache_write = any_of([
            &self.prompt_tokens_details.0.cache_write_tokens,
            &self.input_tokens_details.0.cache_write_tokens,
            &self.prompt_tokens_details.0.cache_creation_input_tokens,
            &self.cache_creation_input_tokens,
        ]);
        let reasoning = any_of([
            &self.completion_tokens_details.0.reasoning_tokens,
            &self.output_tokens_details.0.reasoning_tokens,
        ]);
        let mut prompt = any_of([&self.prompt_tokens, &self.input_tokens]);
        let mut completion = any_of([&self.completion_tokens, &self.output_tokens]);

        // Some servers leave the cache out of the prompt, and some the reasoning out of the completion.
        let cache = cached + cache_write;
        let total = self.total_tokens.tokens();
        let uncounted = total.saturating_sub(prompt + completion);
        if cache > prompt || uncounted == cache && uncounted != reasoning {
            prompt += cache;
        }
        if reasoning > completion {
            completion += reasoning;
        }
        if prompt > 0 {
            completion = completion.max(total.saturating_sub(prompt));
        }
        Usage {
            prompt,
            completion,
            cached,
            cache_write,
            cost: self.cost().filter(|cost| *cost >= 0.0),
        }
    }

    fn cost(&self) -> Option<f64> {
        if let Some(ticks) = self.cost_in_usd_ticks.0 {
            return Some(ticks as f64 / TICKS_PER_DOLLAR);
        }
        let upstream = self.cost_details.0.upstream_inference_cost.0;
        let Some(cost) = self.cost.0.or(self.estimated_cost.0) else {
            return (upstream > 0.0).then_some(upstream);
        };
        // Without the flag, a gateway that charges less than it would have to pay is not the one that pays.
        let is_byok = self.is_byok.0.unwrap_or(cost < upstream / 2.0);
        Some(if is_byok { cost + upstream } else { cost })
    }
}
