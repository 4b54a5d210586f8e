//! What a Claude model takes, as far as its name tells.

use serde::Serialize;

use crate::model::effort::Effort;

/// For a model whose name tells nothing.
const DEFAULT_OUTPUT_TOKENS: u32 = 64_000;

/// Asks for the prompt up to here to be cached.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum CacheControl {
    Ephemeral,
}

/// How a model is told to think, from the oldest way to the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Control {
    /// A number of tokens.
    Budget,
    /// An effort up to `high`, or a number of tokens.
    Effort,
    /// Adaptive thinking, with any effort but `xhigh`.
    Adaptive,
    AdaptiveWithExtraHigh,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Thinking {
    Disabled,
    Enabled {
        budget_tokens: u32,
    },
    Adaptive {
        #[serde(skip_serializing_if = "Option::is_none")]
        budget_tokens: Option<u32>,
        display: &'static str,
    },
}

pub struct Claude {
    /// The most that it can write in one reply. Messages has no default for it.
    pub max_output_tokens: u32,
    control: Control,
    /// It thinks unless it is told not to, and it can be told so.
    thinks_by_default: bool,
}

impl Claude {
    pub fn named(name: &str) -> Self {
        let opus = version(name, "claude-opus-");
        let sonnet = version(name, "claude-sonnet-");
        let is_new_haiku = version(name, "claude-haiku-") >= (5, 0);
        let always_thinks = name.contains("fable") || name.contains("mythos");

        let control = if opus >= (4, 7) || sonnet.0 == 5 || is_new_haiku || always_thinks {
            Control::AdaptiveWithExtraHigh
        } else if opus == (4, 6) || sonnet == (4, 6) {
            Control::Adaptive
        } else if opus == (4, 5) {
            Control::Effort
        } else {
            Control::Budget
        };
        let max_output_tokens = if opus >= (4, 8) || is_new_haiku || always_thinks {
            128_000
        } else if ((4, 0)..(4, 5)).contains(&opus) {
            32_000
        } else if name.contains("claude-3-5") {
            8192
        } else if name.contains("3-opus") || name.contains("3-haiku") || opus.0 == 3 {
            4096
        } else {
            DEFAULT_OUTPUT_TOKENS
        };
        Self {
            max_output_tokens,
            control,
            thinks_by_default: opus.0 == 5 || sonnet.0 == 5 || is_new_haiku,
        }
    }

    /// The request's `output_config.effort`.
    pub fn effort_name(&self, effort: Effort) -> Option<&'static str> {
        if self.control == Control::Budget {
            return None;
        }
        match effort {
            Effort::Off | Effort::Tokens(_) => None,
            Effort::Minimal | Effort::Low => Some("low"),
            Effort::Medium => Some("medium"),
            Effort::ExtraHigh if self.control == Control::AdaptiveWithExtraHigh => Some("xhigh"),
            Effort::Max if self.control >= Control::Adaptive => Some("max"),
            Effort::High | Effort::ExtraHigh | Effort::Max => Some("high"),
        }
    }

    /// The request's `thinking`.
    pub fn thinking(&self, effort: Effort) -> Option<Thinking> {
        let adaptive = |budget_tokens| Thinking::Adaptive {
            budget_tokens,
            display: "summarized",
        };
        let enabled = |budget_tokens| Some(Thinking::Enabled { budget_tokens });
        let is_adaptive = self.control >= Control::Adaptive;
        match effort {
            Effort::Off => self.thinks_by_default.then_some(Thinking::Disabled),
            Effort::Tokens(tokens) if is_adaptive => Some(adaptive(Some(tokens))),
            Effort::Tokens(tokens) => enabled(tokens),
            _ if is_adaptive => Some(adaptive(None)),
            _ if self.control == Control::Effort => None,
            Effort::Minimal | Effort::Low => enabled(1024),
            Effort::Medium => enabled(8000),
            Effort::High | Effort::ExtraHigh | Effort::Max => enabled(24_000),
        }
    }
}

/// The major and minor version after `family`, wherever that is in the name. (0, 0) for another family.
fn version(name: &str, family: &str) -> (u32, u32) {
    let Some((_, rest)) = name.split_once(family) else {
        return (0, 0);
    };
    // A longer number is a date, as in claude-opus-4-20250514.
    let mut numbers = rest.split('-').map_while(|word| {
        let digits = word.bytes().take_while(u8::is_ascii_digit).count();
        word[..digits].parse().ok().filter(|_| digits <= 2)
    });
    let major = numbers.next().unwrap_or(0);
    let minor = numbers.next().unwrap_or(0);
    (major, minor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_output_limit_and_the_way_to_ask_for_thinking() {
        for (name, output_tokens, control) in [
            ("claude-3-haiku-20240307", 4096, Control::Budget),
            ("claude-3-5-sonnet-latest", 8192, Control::Budget),
            ("claude-opus-4-20250514", 32_000, Control::Budget),
            ("claude-sonnet-4-5", 64_000, Control::Budget),
            ("claude-opus-4-5-20251101", 64_000, Control::Effort),
            ("claude-sonnet-4-6", 64_000, Control::Adaptive),
            (
                "us.anthropic.claude-opus-4-8-v1",
                128_000,
                Control::AdaptiveWithExtraHigh,
            ),
            ("qwen3-max", 64_000, Control::Budget),
        ] {
            let claude = Claude::named(name);
            assert_eq!(claude.max_output_tokens, output_tokens, "{name}");
            assert_eq!(claude.control, control, "{name}");
        }
    }

    #[test]
    fn only_a_model_that_thinks_by_default_is_told_not_to() {
        let off = |name| Claude::named(name).thinking(Effort::Off);
        assert_eq!(off("claude-sonnet-5"), Some(Thinking::Disabled));
        assert_eq!(off("claude-opus-4-8"), None);
    }
}
