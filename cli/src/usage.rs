//! Adding up tokens and their cost, and describing the total.

use deckhand_proto::v1;

use crate::text;

/// The start of a sum. Its cost is known, unlike the default's.
pub fn zero() -> v1::Usage {
    v1::Usage {
        cost_usd: Some(0.0),
        ..Default::default()
    }
}

/// One unknown cost makes the total's unknown.
pub fn add(total: &mut v1::Usage, more: Option<v1::Usage>) {
    let more = more.unwrap_or_default();
    total.prompt_tokens += more.prompt_tokens;
    total.completion_tokens += more.completion_tokens;
    total.cost_usd = match (total.cost_usd, more.cost_usd) {
        (Some(so_far), Some(more)) => Some(so_far + more),
        _ => None,
    };
}

/// The tokens, and their cost if it is known.
pub fn describe(usage: &v1::Usage) -> String {
    let tokens = text::counted(usage.prompt_tokens + usage.completion_tokens, "token");
    match usage.cost_usd {
        Some(cost) if cost > 0.0 => format!("{tokens}, {}", dollars(cost)),
        _ => tokens,
    }
}

pub fn dollars(cost: f64) -> String {
    let places = if cost < 1.0 { 4 } else { 2 };
    format!("${cost:.places$}")
}
