//! The providers, and the facts about each.

use std::str::FromStr;

use genai::adapter::AdapterKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    OpenAi,
    OpenAiResponses,
    Anthropic,
    Gemini,
    OpenRouter,
}

pub struct Facts {
    pub name: &'static str,
    pub url: &'static str,
    pub key_variable: &'static str,
    pub adapter: AdapterKind,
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
                adapter: AdapterKind::OpenAI,
                prices: "openai",
                telemetry: "openai",
            },
            Self::OpenAiResponses => Facts {
                name: "openai-responses",
                adapter: AdapterKind::OpenAIResp,
                ..Self::OpenAi.facts()
            },
            Self::Anthropic => Facts {
                name: "anthropic",
                url: "https://api.anthropic.com/v1/",
                key_variable: "ANTHROPIC_API_KEY",
                adapter: AdapterKind::Anthropic,
                prices: "anthropic",
                telemetry: "anthropic",
            },
            Self::Gemini => Facts {
                name: "gemini",
                url: "https://generativelanguage.googleapis.com/v1beta/",
                key_variable: "GEMINI_API_KEY",
                adapter: AdapterKind::Gemini,
                prices: "google",
                telemetry: "gcp.gemini",
            },
            Self::OpenRouter => Facts {
                name: "openrouter",
                url: "https://openrouter.ai/api/v1/",
                key_variable: "OPENROUTER_API_KEY",
                adapter: AdapterKind::OpenRouter,
                prices: "openrouter",
                telemetry: "openrouter",
            },
        }
    }

    /// Splits `PROVIDER/NAME`.
    pub fn split(model: &str) -> Result<(Self, &str), String> {
        let parts = model.split_once('/').filter(|(_, name)| !name.is_empty());
        let (provider, name) = parts.ok_or_else(|| {
            format!("write the model with its provider, as in openai/gpt-5, not {model:?}")
        })?;
        Ok((provider.parse()?, name))
    }

    pub fn speaks_chat_completions(self) -> bool {
        matches!(self, Self::OpenAi | Self::OpenRouter)
    }
}

impl FromStr for Provider {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|provider| provider.facts().name == name)
            .ok_or_else(|| {
                format!(
                    "{name:?} is no provider; use one of {}",
                    Self::ALL.map(|provider| provider.facts().name).join(", ")
                )
            })
    }
}
