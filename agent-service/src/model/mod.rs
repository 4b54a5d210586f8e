//! Models: one call with its retries, its price and its span.
//!
//! [`Models`] is the service's, and knows where keys may go. It makes a [`Model`] for each run.
//! [`Model::ask`] then:
//!
//! 1. waits for a permit from the `throttle` that the runs share;
//! 2. calls a backend: a `remote` provider in its `wire` format, or a `replay` of a recording;
//! 3. after a `fault` that may pass, pauses and goes back to 1;
//! 4. gives the answer its `price`, and records it in the `span` and the metrics.

mod backend;
mod effort;
mod endpoints;
mod fault;
mod http;
mod price;
mod price_table;
mod provider;
mod remote;
mod replay;
mod span;
mod throttle;
mod wire;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use deckhand_core::{
    answer::{Answer, Usage},
    reply::Command,
    settings::{ModelSettings, REPLAY},
    text::estimate,
};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use self::{
    backend::Backend,
    http::Clients,
    price::Pricing,
    remote::Remote,
    replay::Replay,
    span::ChatSpan,
    throttle::{Throttle, Throttles},
};
pub use self::{
    backend::Request,
    effort::reasoning_effort,
    endpoints::{Endpoint, Endpoints},
    fault::{Fault, FaultKind},
};
use crate::{metrics, refusal::Refusal};

const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Asked to wait longer than this, a run stops instead, and can be resumed.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);

/// Up to this share is added to a `Retry-After`, so that the runs which got it do not return at one instant.
const RETRY_AFTER_JITTER: f64 = 0.2;

pub struct Models {
    endpoints: Endpoints,
    clients: Clients,
    throttles: Throttles,
    traces_content: bool,
}

impl Models {
    /// At most `max_calls` go to one endpoint at once.
    pub fn new(endpoints: Endpoints, max_calls: usize, traces_content: bool) -> Self {
        Self {
            endpoints,
            clients: Clients::default(),
            throttles: Throttles::new(max_calls),
            traces_content,
        }
    }

    /// Refuses settings with which no call could be made.
    pub fn check(&self, settings: &ModelSettings) -> Result<(), Refusal> {
        if settings.name != REPLAY {
            self.endpoints.resolve(settings)?;
        }
        Ok(())
    }

    /// `recording` is what the model `replay` answers with.
    pub fn model(
        &self,
        settings: &ModelSettings,
        recording: &[Vec<Command>],
    ) -> Result<Model, Refusal> {
        let backend: Box<dyn Backend>;
        let throttle;
        if settings.name == REPLAY {
            throttle = self.throttles.get(REPLAY, REPLAY, REPLAY);
            backend = Box::new(Replay(recording.to_vec()));
        } else {
            let target = self.endpoints.resolve(settings)?;
            let url = &target.url;
            let client = self.clients.for_url(url).map_err(|error| {
                Refusal::Invalid(format!(
                    "cannot make an HTTP client: {}",
                    http::root_cause(error)
                ))
            })?;
            throttle = self
                .throttles
                .get(url.as_str(), url.authority(), &settings.name);
            backend = Box::new(Remote::new(client.clone(), target, settings));
        }
        Ok(Model {
            settings: settings.clone(),
            backend,
            pricing: Pricing::find(settings),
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
    /// The context window, in tokens.
    pub fn window(&self) -> Option<u64> {
        let users = self.settings.context_window.map(u64::from);
        users.or(self.pricing.window)
    }

    /// `estimated_tokens` is the request's size, which stands in if the server counts none.
    pub async fn ask(&self, request: &Request<'_>, estimated_tokens: u64) -> Result<Answer, Fault> {
        let span = ChatSpan::new(&self.settings.name, request, self.traces_content);
        let asking = self.ask_with_retries(request).instrument(span.span());
        match asking.await {
            Ok(mut answer) => {
                answer.usage = self.usage(&answer, estimated_tokens);
                metrics::model_answered(&self.settings.name, &answer.usage);
                span.answered(&answer);
                Ok(answer)
            }
            Err(fault) => {
                span.failed(&fault);
                Err(fault)
            }
        }
    }

    async fn ask_with_retries(&self, request: &Request<'_>) -> Result<Answer, Fault> {
        let mut back_offs = ExponentialBuilder::new()
            .with_min_delay(FIRST_BACK_OFF)
            .with_max_delay(LONGEST_BACK_OFF)
            .with_jitter()
            .with_max_times(self.settings.retries as usize)
            .build();
        let mut refusals = 0;
        loop {
            let permit = self.throttle.acquire(refusals).await;
            let fault = match self.call(request).await {
                Ok(answer) => {
                    permit.answered();
                    return Ok(answer);
                }
                Err(fault) => fault,
            };
            let refused = if fault.kind == FaultKind::Busy {
                refusals += 1;
                Some(permit.refused())
            } else {
                drop(permit);
                None
            };
            let Some(pause) = back_offs
                .next()
                .and_then(|back_off| pause(&fault, back_off))
            else {
                return Err(fault);
            };
            tracing::warn!(
                "{}; trying again in {:.1} s",
                fault.message,
                pause.as_secs_f64()
            );
            match refused {
                Some(refused) => refused.pause(pause).await,
                None => sleep(pause).await,
            }
        }
    }

    async fn call(&self, request: &Request<'_>) -> Result<Answer, Fault> {
        let limit = self.settings.timeout;
        let result = timeout(limit, self.backend.call(request)).await;
        result.unwrap_or_else(|_| Err(Fault::timeout(limit)))
    }

    /// What the server reported, with estimates and prices in place of what it did not.
    fn usage(&self, answer: &Answer, estimated_tokens: u64) -> Usage {
        let mut usage = answer.usage;
        if usage.total_tokens() == 0 && self.settings.name != REPLAY {
            let written = serde_json::to_string(&answer.parts).unwrap_or_default();
            usage.prompt = estimated_tokens;
            usage.completion = estimate(&written);
        }
        // The user's own price overrides a cost that the server reported.
        if usage.cost.is_none() || self.settings.price.is_some() {
            usage.cost = self.pricing.cost(&usage);
        }
        usage
    }
}

/// How long to wait before the next try, or `None` if there should be none.
fn pause(fault: &Fault, back_off: Duration) -> Option<Duration> {
    let retry_after = fault.retry_after.unwrap_or_default();
    if !fault.is_retryable || retry_after > LONGEST_RETRY_AFTER {
        return None;
    }
    let jitter = retry_after.mul_f64(fastrand::f64() * RETRY_AFTER_JITTER);
    Some(back_off.max(retry_after + jitter))
}
