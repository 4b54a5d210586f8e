//! How much a model is asked to reason.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// No reasoning, which is not the same as leaving it to the provider.
    Off,
    Minimal,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
    Tokens(u32),
}

/// Reads the setting `reasoning_effort`.
pub fn reasoning_effort(text: &str) -> Option<Effort> {
    Some(match text {
        "none" | "zero" => Effort::Off,
        "minimal" => Effort::Minimal,
        "low" => Effort::Low,
        "medium" => Effort::Medium,
        "high" => Effort::High,
        "xhigh" => Effort::ExtraHigh,
        "max" => Effort::Max,
        number => Effort::Tokens(number.parse().ok()?),
    })
}

impl Effort {
    /// Its name in OpenAI's protocols, which take no number.
    pub fn openai_name(self) -> Option<&'static str> {
        match self {
            Self::Off => Some("none"),
            Self::Minimal => Some("minimal"),
            Self::Low => Some("low"),
            Self::Medium => Some("medium"),
            Self::High => Some("high"),
            Self::ExtraHigh => Some("xhigh"),
            Self::Max => Some("max"),
            Self::Tokens(_) => None,
        }
    }
}
