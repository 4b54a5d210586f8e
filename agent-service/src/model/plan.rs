//! How a run's model is called: its protocol, and the user's settings in the form that the model takes.
//!
//! What the catalog says that the model refuses is left out here. What only the server knows is left out later,
//! by `remote::refusals`.

use deckhand_core::{
    event::rfc3339,
    settings::{Dialect, ModelSettings, Settings},
};
use serde_json::{Map, Value};

use super::{
    catalog::{Facts, Needs, Sampling},
    effort::{Effort, reasoning_effort},
    endpoints::Target,
    name::ModelName,
    provider::{Call, Protocol},
};
use crate::journal::now_ms;

/// Messages has no default of its own. This is for a model that the catalog lacks.
const DEFAULT_MESSAGES_OUTPUT_TOKENS: u32 = 64_000;

/// The fields of `--extra-body` that a model refuses along with the temperature.
const SAMPLING_FIELDS: [&str; 3] = ["temperature", "top_p", "top_k"];

pub struct Plan {
    pub target: Target,
    pub facts: Facts,
    pub parameters: Parameters,
    /// One for each setting that is not sent as the user gave it.
    pub warnings: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Parameters {
    pub protocol: Protocol,
    pub stream: bool,
    pub temperature: Option<f64>,
    pub effort: Option<Effort>,
    /// The user asked for reasoning, whose text is then asked for too.
    pub shows_reasoning: bool,
    pub output_limit: Option<u32>,
    /// The output limit is the model's own, which its provider fits into the window by itself.
    pub is_models_own_limit: bool,
    pub max_completion_tokens: bool,
    pub token_ids: bool,
    pub marks_cache: bool,
    /// The server has refused a signature among the first so many messages, after so many compactions.
    pub refused_signatures: Option<(usize, u32)>,
    pub replies_after_results: bool,
    pub sends_plain_reasoning: bool,
    pub takes_blank_replies: bool,
    pub extra_body: Map<String, Value>,
    /// The fields that the server has refused, wherever they stand in a request.
    pub refused_fields: Vec<&'static str>,
}

impl Parameters {
    pub fn call(&self) -> Call {
        Call {
            protocol: self.protocol,
            is_streamed: self.stream,
        }
    }

    /// No other protocol allows a message with no text.
    pub fn sends_blank_replies(&self) -> bool {
        self.takes_blank_replies && self.protocol == Protocol::ChatCompletions
    }
}

impl Plan {
    pub fn new(target: Target, settings: &Settings) -> Self {
        let ModelName { name, region, .. } = &target.model;
        let find = |name: &str| Facts::find(target.vendor(), name);
        let in_region = region
            .as_ref()
            .and_then(|region| find(&format!("{region}/{name}")));
        let listed = in_region.or_else(|| find(name));
        let mut plan = Self {
            facts: listed.unwrap_or_else(|| Facts::guess(&target.model)),
            target,
            parameters: Parameters::default(),
            warnings: Vec::new(),
        };
        let model = &settings.model;
        let effort = model.reasoning_effort.as_deref().and_then(reasoning_effort);
        let protocol = plan.protocol(settings.dialect, effort);
        plan.parameters = plan.plain_parameters(protocol, model);
        plan.set_effort(model, effort);
        plan.set_sampling(model);
        plan.set_output_limit(model);
        plan.warn_if_shut_down(model);
        plan
    }

    fn protocol(&self, dialect: Dialect, effort: Option<Effort>) -> Protocol {
        let named = self.target.model.protocol;
        // A gateway makes this choice for itself.
        if named != Protocol::ChatCompletions || self.target.vendor().is_gateway {
            return named;
        }
        // Another host may lack Responses, so it is sent there only when the user asks for reasoning.
        let reasons = match effort {
            Some(effort) => effort != Effort::OFF,
            None => self.facts.thinks_by_default && self.target.public_host.is_some(),
        };
        let needs_responses = match self.facts.protocol {
            Some(Needs::Responses) => true,
            Some(Needs::ResponsesForReasoningWithTools) => dialect == Dialect::Tools && reasons,
            None => false,
        };
        if needs_responses {
            Protocol::Responses
        } else {
            named
        }
    }

    fn plain_parameters(&self, protocol: Protocol, model: &ModelSettings) -> Parameters {
        let mut extra_body = model.extra_body.clone();
        let stream = extra_body
            .shift_remove("stream")
            .and_then(|stream| stream.as_bool());
        let is_claude = self.target.model.name.to_lowercase().contains("claude");
        let is_openais = self
            .target
            .public_host
            .is_some_and(|host| host.name == "openai");
        let vendor = self.target.vendor();
        // A trainer needs each prompt to begin with the last one and its reply.
        let may_train = model.token_ids || vendor.is_self_hosted && !vendor.is_gateway;
        Parameters {
            protocol,
            // Servers refuse to stream token ids, or leave some out.
            stream: stream.or(model.stream).unwrap_or(!model.token_ids),
            max_completion_tokens: is_openais
                || self.facts.max_completion_tokens && !vendor.is_gateway,
            token_ids: model.token_ids,
            // Other models cache without being asked.
            marks_cache: is_claude || protocol == Protocol::Messages,
            replies_after_results: vendor.requires_reply_after_results,
            sends_plain_reasoning: true,
            takes_blank_replies: model.send_blank_replies.unwrap_or(may_train),
            extra_body,
            ..Parameters::default()
        }
    }

    fn set_effort(&mut self, model: &ModelSettings, asked: Option<Effort>) {
        let (Some(asked), Some(word)) = (asked, &model.reasoning_effort) else {
            return;
        };
        match asked.for_model(self.parameters.protocol, self.target.vendor(), &self.facts) {
            Ok(told) => {
                self.parameters.effort = told;
                self.parameters.shows_reasoning = asked != Effort::OFF;
                if let (Effort::Level(wanted), Some(Effort::Level(level))) = (asked, told)
                    && wanted != level
                {
                    let name = &model.name;
                    let level = serde_json::json!(level);
                    self.warnings.push(format!(
                        "{name} does not take the reasoning effort {word}, so it is sent {level}"
                    ));
                }
            }
            Err(_) => self.warn_of_dropping(model, &format!("the reasoning effort {word}")),
        }
    }

    fn set_sampling(&mut self, model: &ModelSettings) {
        let reasons = match self.parameters.effort {
            Some(effort) => effort != Effort::OFF,
            None => self.facts.thinks_by_default,
        };
        let when = match self.facts.sampling {
            Sampling::Never => "",
            Sampling::WithoutReasoning if reasons => " while it reasons",
            Sampling::WithoutReasoning | Sampling::Always => {
                self.parameters.temperature = model.temperature;
                return;
            }
        };
        for field in SAMPLING_FIELDS {
            let was_in_body = self.parameters.extra_body.shift_remove(field).is_some();
            if was_in_body || field == "temperature" && model.temperature.is_some() {
                self.warn_of_dropping(model, &format!("{field}{when}"));
            }
        }
    }

    fn set_output_limit(&mut self, model: &ModelSettings) {
        let own = self.facts.output_limit;
        self.parameters.output_limit = match (model.max_output_tokens, own) {
            (Some(asked), Some(own)) if asked > own => {
                let name = &model.name;
                self.warnings.push(format!(
                    "{name} writes at most {own} tokens, so that is its output limit"
                ));
                Some(own)
            }
            (Some(asked), _) => Some(asked),
            (None, _) if self.parameters.protocol == Protocol::Messages => {
                self.parameters.is_models_own_limit = model.context_window.is_none();
                Some(own.unwrap_or(DEFAULT_MESSAGES_OUTPUT_TOKENS))
            }
            (None, _) => None,
        };
    }

    /// Another host may serve the name for as long as it likes.
    fn warn_if_shut_down(&mut self, model: &ModelSettings) {
        if let Some(day) = &self.facts.shutdown
            && self.target.public_host.is_some()
            && *day <= rfc3339(now_ms())
        {
            let name = &model.name;
            self.warnings
                .push(format!("{name} was due to be shut down on {day}"));
        }
    }

    fn warn_of_dropping(&mut self, model: &ModelSettings, what: &str) {
        let name = &model.name;
        self.warnings
            .push(format!("{name} does not take {what}, so it is not sent"));
    }
}
