//! The providers, and the facts about each.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    OpenAi,
    OpenAiResponses,
    Anthropic,
    Gemini,
    OpenRouter,
}

#[derive(Debug, thiserror::Error)]
pub enum NameError {
    #[error("write the model with its provider, as in openai/gpt-5, not {0:?}")]
    NoProvider(String),
    #[error("{0:?} is no provider; use one of {all}", all = Provider::names())]
    UnknownProvider(String),
}

pub struct Facts {
    pub name: &'static str,
    pub url: &'static str,
    pub key_variable: &'static str,
    /// Its id in the price table.
    pub prices: &'static str,
    /// Its `gen_ai.provider.name`.
    pub telemetry: &'static str,
}

impl Provider {
    pub const ALL: [Self; 5] = [
        Self::OpenAi,
        Self::OpenAiResponses,
        Self::Anthropic,
        Self::Gemini,
        Self::OpenRouter,
    ];

    pub fn facts(self) -> Facts {
        match self {
            Self::OpenAi => Facts {
                name: "openai",
                url: "https://api.openai.com/v1/",
                key_variable: "OPENAI_API_KEY",
                prices: "openai",
                telemetry: "openai",
            },
            Self::OpenAiResponses => Facts {
                name: "openai-responses",
                ..Self::OpenAi.facts()
            },
            Self::Anthropic => Facts {
                name: "anthropic",
                url: "https://api.anthropic.com/v1/",
                key_variable: "ANTHROPIC_API_KEY",
                prices: "anthropic",
                telemetry: "anthropic",
            },
            Self::Gemini => Facts {
                name: "gemini",
                url: "https://generativelanguage.googleapis.com/v1beta/",
                key_variable: "GEMINI_API_KEY",
                prices: "google",
                telemetry: "gcp.gemini",
            },
            Self::OpenRouter => Facts {
                name: "openrouter",
                url: "https://openrouter.ai/api/v1/",
                key_variable: "OPENROUTER_API_KEY",
                prices: "openrouter",
                telemetry: "openrouter",
            },
        }
    }

    /// Splits `PROVIDER/NAME`.
    pub fn split(model: &str) -> Result<(Self, &str), NameError> {
        match model.split_once('/') {
            Some((provider, name)) if !name.is_empty() => Ok((provider.parse()?, name)),
            _ => Err(NameError::NoProvider(model.to_owned())),
        }
    }

    fn names() -> String {
        Self::ALL.map(|provider| provider.facts().name).join(", ")
    }
}

impl FromStr for Provider {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        Self::ALL
            .into_iter()
            .find(|provider| provider.facts().name == name)
            .ok_or_else(|| NameError::UnknownProvider(name.to_owned()))
    }
}
