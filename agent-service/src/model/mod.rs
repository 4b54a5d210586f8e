//! Models: one call with its retries, its price and its span.
//!
//! [`Models`] is the service's, and knows where keys may go. It makes a [`Model`] for each run, which calls a
//! [`Backend`]: a provider through genai, or a recording.

mod endpoints;
mod fault;
mod price;
mod price_table;
mod provider;
mod replay;
mod request;
mod response;
mod throttle;

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tracing::{Instrument, Span, field::Empty};

pub use self::{
    endpoints::{Endpoint, Endpoints},
    fault::{Fault, FaultKind},
    provider::Provider,
    request::reasoning_effort,
};
use self::{price::Pricing, replay::Replay, request::Remote, throttle::Throttle};
use crate::{metrics, refusal::Refusal, secrets};
use deckhand_core::{
    answer::{Answer, Message, Usage},
    reply::Command,
    settings::{ModelSettings, REPLAY},
    text::estimate,
};

const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Asked to wait longer than this, a run stops instead, and can be resumed.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Request<'a> {
    pub messages: &'a [Message<'a>],
    pub offers_tools: bool,
    /// The same for requests that share a prefix, so that a provider can route them to one cache.
    pub cache_key: &'a str,
}

/// One try at one answer.
trait Backend: Send + Sync {
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>>;
}

pub struct Models {
    endpoints: Endpoints,
    clients: request::Clients,
    throttles: Mutex<HashMap<String, Arc<Throttle>>>,
    max_calls: usize,
    traces_content: bool,
}

impl Models {
    /// At most `max_calls` go to one endpoint at once.
    pub fn new(endpoints: Endpoints, max_calls: usize, traces_content: bool) -> Self {
        Self {
            endpoints,
            clients: Default::default(),
            throttles: Mutex::default(),
            max_calls,
            traces_content,
        }
    }

    /// Refuses settings with which no call could be made.
    pub fn check(&self, settings: &ModelSettings) -> Result<(), Refusal> {
        if settings.name == REPLAY {
            Ok(())
        } else {
            self.endpoints.resolve(settings).map(drop)
        }
    }

    pub fn model(
        &self,
        settings: &ModelSettings,
        recording: &[Vec<Command>],
    ) -> Result<Model, Refusal> {
        let (backend, url): (Box<dyn Backend>, _) = if settings.name == REPLAY {
            (Box::new(Replay(recording.to_vec())), String::new())
        } else {
            let target = self.endpoints.resolve(settings)?;
            let url = target.url.to_string();
            (Box::new(Remote::new(&self.clients, target, settings)?), url)
        };
        let pricing = Pricing::find(settings);
        let throttle = self
            .throttles
            .lock()
            .entry(url)
            .or_insert_with(|| Throttle::new(self.max_calls))
            .clone();
        Ok(Model {
            settings: settings.clone(),
            backend,
            pricing,
            throttle,
            traces_content: self.traces_content,
        })
    }
}

pub fn has_price(settings: &ModelSettings) -> bool {
    Pricing::find(settings).cost(&Usage::default()).is_some()
}

pub struct Model {
    settings: ModelSettings,
    backend: Box<dyn Backend>,
    pricing: Pricing,
    throttle: Arc<Throttle>,
    traces_content: bool,
}

impl Model {
    pub fn window(&self) -> Option<u64> {
        self.settings
            .context_window
            .map(u64::from)
            .or(self.pricing.window)
    }

    /// `size` is the request's estimated tokens, which stands in if the server counts none.
    pub async fn ask(&self, request: &Request<'_>, size: u64) -> Result<Answer, Fault> {
        let span = self.span(request);
        let mut answer = self
            .ask_until_answered(request)
            .instrument(span.clone())
            .await
            .inspect_err(|fault| {
                span.record("error.type", fault.kind.name())
                    .record("otel.status_code", "error");
            })?;
        let usage = &mut answer.usage;
        if usage.total_tokens() == 0 && self.settings.name != REPLAY {
            (usage.prompt, usage.completion) =
                (size, estimate(&serde_json::json!(answer.parts).to_string()));
        }
        usage.cost = usage
            .cost
            .filter(|_| self.settings.price.is_none())
            .or_else(|| self.pricing.cost(usage));
        metrics::model_answered(&self.settings.name, usage);
        span.record("gen_ai.usage.input_tokens", usage.prompt as i64)
            .record("gen_ai.usage.output_tokens", usage.completion as i64)
            .record("gen_ai.response.model", &answer.model);
        if self.traces_content {
            span.record(
                "gen_ai.output.messages",
                content("assistant", &answer.text()),
            );
        }
        Ok(answer)
    }

    async fn ask_until_answered(&self, request: &Request<'_>) -> Result<Answer, Fault> {
        let ModelSettings {
            timeout, retries, ..
        } = self.settings;
        let back_off = ExponentialBuilder::new()
            .with_min_delay(FIRST_BACK_OFF)
            .with_max_delay(LONGEST_BACK_OFF);
        let mut pauses = back_off
            .with_jitter()
            .with_max_times(retries as usize)
            .build();
        loop {
            // Held through the pause, so that other runs do not rush into the place of one that was refused.
            let turn = self.throttle.turn().await;
            let tried = tokio::time::timeout(timeout, self.backend.call(request)).await;
            let fault = match tried.unwrap_or_else(|_| Err(Fault::timeout(timeout))) {
                Ok(answer) => {
                    turn.was_served();
                    return Ok(answer);
                }
                Err(fault) => fault,
            };
            if fault.kind == FaultKind::Busy {
                turn.was_refused();
            }
            let asked = fault.retry_after.unwrap_or_default();
            let Some(pause) = pauses
                .next()
                .filter(|_| fault.kind.is_transient() && asked <= LONGEST_RETRY_AFTER)
            else {
                return Err(fault);
            };
            let pause = pause.max(asked.mul_f64(1.0 + fastrand::f64() / 5.0));
            tracing::warn!(
                "{}; trying again in {:.1} s",
                fault.words,
                pause.as_secs_f64()
            );
            tokio::time::sleep(pause).await;
        }
    }

    /// By OpenTelemetry's GenAI conventions.
    fn span(&self, request: &Request) -> Span {
        let (provider, name) = Provider::split(&self.settings.name)
            .map_or((REPLAY, REPLAY), |(provider, name)| {
                (provider.facts().telemetry, name)
            });
        let span = tracing::info_span!(
            "chat",
            otel.name = format!("chat {name}"),
            otel.kind = "client",
            otel.status_code = Empty,
            "error.type" = Empty,
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider,
            gen_ai.request.model = name,
            gen_ai.response.model = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.input.messages = Empty,
            gen_ai.output.messages = Empty,
        );
        // The rest of the history is in the spans before this one.
        match request.messages.last().filter(|_| self.traces_content) {
            Some(Message::User(text)) => {
                span.record("gen_ai.input.messages", content("user", text))
            }
            Some(Message::Results(results)) => span.record(
                "gen_ai.input.messages",
                results.last().map(|(_, text)| content("tool", text)),
            ),
            _ => &span,
        };
        span
    }
}

fn content(role: &str, text: &str) -> String {
    serde_json::json!([{"role": role, "parts": [{"type": "text", "content": secrets::redact(text)}]}])
        .to_string()
}
