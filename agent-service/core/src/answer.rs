//! What is said to a model and by it, whatever its provider. These types are journaled.

use std::{borrow::Cow, ops::AddAssign};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const MAX_JSON_DEPTH: u32 = 64;

pub enum Message<'a> {
    User(Cow<'a, str>),
    /// `asked` is the `PROVIDER/NAME` that gave the answer, to which alone its signed parts mean anything.
    Assistant {
        asked: &'a str,
        answer: &'a Answer,
    },
    Results(Vec<(&'a Call, &'a str)>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The model's name as it answered.
    pub model: String,
    /// What is sent back in later requests.
    pub parts: Vec<Part>,
    /// Reasoning that is only recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aside: Option<String>,
    pub usage: Usage,
    /// The output limit, or a content filter, ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_off: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenIds>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Call(Call),
    Reasoning(String),
    Signature(String),
    /// A provider's own block, such as redacted thinking.
    Opaque(Value),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// A string, if the model wrote no valid JSON.
    pub arguments: Value,
}

/// Whether a value is shallow enough to be read back from within a journal's entry.
pub fn is_storable(value: &Value) -> bool {
    fn fits(value: &Value, levels: u32) -> bool {
        let inner = value.as_array().into_iter().flatten();
        levels > 0
            && inner
                .chain(value.as_object().into_iter().flat_map(Map::values))
                .all(|inner| fits(inner, levels - 1))
    }
    fits(value, MAX_JSON_DEPTH)
}

impl Answer {
    pub fn of(text: &str) -> Self {
        Self {
            parts: vec![Part::Text(text.to_owned())],
            ..Self::default()
        }
    }

    pub fn text(&self) -> String {
        self.parts
            .iter()
            .filter_map(|part| {
                if let Part::Text(text) = part {
                    Some(text.as_str())
                } else {
                    None
                }
            })
            .collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.parts.iter().filter_map(|part| {
            if let Part::Call(call) = part {
                Some(call)
            } else {
                None
            }
        })
    }

    pub fn reasoning(&self) -> String {
        let sent_back = self.parts.iter().filter_map(|part| {
            if let Part::Reasoning(text) = part {
                Some(text)
            } else {
                None
            }
        });
        sent_back
            .chain(&self.aside)
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Cached tokens included.
    pub prompt: u64,
    /// Reasoning included.
    pub completion: u64,
    pub cached: u64,
    pub cache_write: u64,
    /// In US dollars, if the price is known.
    pub cost: Option<f64>,
}

impl Usage {
    pub fn total_tokens(&self) -> u64 {
        self.prompt + self.completion
    }
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            prompt: 0,
            completion: 0,
            cached: 0,
            cache_write: 0,
            cost: Some(0.0),
        }
    }
}

impl AddAssign for Usage {
    /// A total with an unknown part is unknown.
    fn add_assign(&mut self, more: Self) {
        self.prompt += more.prompt;
        self.completion += more.completion;
        self.cached += more.cached;
        self.cache_write += more.cache_write;
        self.cost = self.cost.zip(more.cost).map(|(so_far, more)| so_far + more);
    }
}

/// A prompt mostly repeats the prompt and completion before it, so only the rest is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenIds {
    /// How many of the previous call's ids begin this prompt.
    pub shared: usize,
    pub prompt: Vec<u32>,
    pub completion: Vec<u32>,
    pub logprobs: Vec<f64>,
}

impl TokenIds {
    pub fn drop_shared_prefix(&mut self, previous: &[u32]) {
        self.shared = previous
            .iter()
            .zip(&self.prompt)
            .take_while(|(a, b)| a == b)
            .count();
        self.prompt.drain(..self.shared);
    }

    /// Turns the previous call's ids into this call's: its prompt's, then its completion's.
    pub fn extend(&self, ids: &mut Vec<u32>) {
        ids.truncate(self.shared);
        ids.extend(self.prompt.iter().chain(&self.completion));
    }
}
