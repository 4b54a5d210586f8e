//! Models: one call with its retries, its cost and its span.
//!
//! [`Models`] is the service's, and knows where keys may go (`endpoints`). For each run it resolves the model's
//! `name` to a `provider`, makes a `plan` from the `catalog`, and gives a [`Model`]. [`Model::ask`] then:
//!
//! 1. waits for a permit from the `throttle` that the runs share;
//! 2. calls a backend: a `remote` provider in its `wire` format, or a `replay` of a recording;
//! 3. after a `fault` that may pass, pauses as `retry` says, and goes back to 1;
//! 4. records the answer in the `span` and the metrics.

mod backend;
mod catalog;
mod cloud;
mod draft;
mod effort;
mod endpoints;
mod fault;
mod http;
mod inspect;
mod name;
mod plan;
mod price;
mod provider;
mod remote;
mod replay;
mod retry;
mod span;
mod throttle;
mod wire;

use std::sync::Arc;

use deckhand_core::{
    answer::{Answer, Usage},
    reply::Command,
    settings::{ModelSettings, Profile, REPLAY, Settings},
};
use reqwest::Url;
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use self::{
    backend::Backend,
    cloud::Clouds,
    http::Clients,
    plan::Plan,
    remote::Remote,
    replay::Replay,
    retry::{Pause, Retries},
    span::ChatSpan,
    throttle::{Throttle, Throttles},
};
pub use self::{
    backend::{Conversation, ImageData, Request},
    draft::{Draft, Drafts, Retry},
    effort::reasoning_effort,
    endpoints::{Endpoint, Endpoints},
    fault::{Fault, FaultKind},
    inspect::ModelReport,
    name::{Resolution, full_name, resolve},
};
use crate::{metrics::ModelMetrics, refusal::Refusal};

/// The target of the log's lines about calls that are tried again, which a client may show in its own way.
pub const RETRY_LOG: &str = "deckhand_agent::retries";

pub struct Models {
    endpoints: Endpoints,
    clients: Clients,
    throttles: Throttles,
    /// The credentials for the clouds' own hosts, and those for any other.
    own_hosts: Arc<Clouds>,
    other_hosts: Arc<Clouds>,
    traces_content: bool,
}

/// What is known of a run's model before any call.
#[derive(Default)]
pub struct Checked {
    /// Each call's cost is known, or may be reported. The run stops if it turns out not to be.
    pub has_cost: bool,
    /// Its server, if that has one address.
    pub endpoint: Option<String>,
    pub warnings: Vec<String>,
}

impl Models {
    /// At most `max_calls` go to one endpoint at once.
    pub fn new(endpoints: Endpoints, max_calls: usize, traces_content: bool) -> Self {
        Self {
            endpoints,
            clients: Clients::default(),
            throttles: Throttles::new(max_calls),
            own_hosts: Arc::new(Clouds::new(true)),
            other_hosts: Arc::new(Clouds::new(false)),
            traces_content,
        }
    }

    /// Refuses settings with which no call could be made.
    pub fn check(&self, settings: &Settings) -> Result<Checked, Refusal> {
        if settings.model.name == REPLAY {
            return Ok(Checked::default());
        }
        let plan = self.plan(settings)?;
        let has_price = settings.model.price.is_some() || plan.facts.list_price().is_some();
        Ok(Checked {
            has_cost: has_price || plan.target.vendor().may_report_cost(),
            endpoint: plan
                .target
                .url
                .as_ref()
                .map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path())),
            warnings: plan.warnings,
        })
    }

    /// `recording` is what the model `replay` answers with.
    pub fn model(&self, settings: &Settings, recording: &[Vec<Command>]) -> Result<Model, Refusal> {
        let model = &settings.model;
        let mut window = model.context_window.map(u64::from);
        let mut may_truncate = false;
        let mut can_see = false;
        let backend: Box<dyn Backend>;
        let throttle;
        let metrics;
        let (telemetry_provider, telemetry_model) = name::telemetry_names(&model.name);
        if model.name == REPLAY {
            throttle = self.throttles.get(REPLAY, REPLAY, REPLAY);
            metrics = ModelMetrics::new(telemetry_provider, telemetry_model, None);
            backend = Box::new(Replay(recording.to_vec()));
        } else {
            let plan = self.plan(settings)?;
            let url = plan.target.url.as_ref();
            let provider = plan.target.model.provider.name.as_str();
            let endpoint = url.map_or(provider, Url::as_str);
            let server = url.map_or(provider, Url::authority);
            throttle = self.throttles.get(endpoint, server, &model.name);
            let host = url.and_then(|url| url.host_str().zip(url.port_or_known_default()));
            metrics = ModelMetrics::new(telemetry_provider, telemetry_model, host);
            window = window.or(plan.facts.window);
            can_see =
                settings.profile == Profile::Default && model.vision.unwrap_or(plan.facts.vision);
            // Vendors refuse what is too long, and a public gateway's counts differ from one upstream to the next.
            let vendor = plan.target.vendor();
            let is_public_gateway = vendor.is_gateway && !vendor.is_self_hosted;
            may_truncate = plan.target.public_host.is_none() && !is_public_gateway;
            backend = Box::new(self.remote(plan, model)?);
        }
        Ok(Model {
            settings: model.clone(),
            backend,
            window,
            may_truncate,
            can_see,
            throttle,
            metrics,
            traces_content: self.traces_content,
        })
    }

    /// This also reads the model's secrets, which are hidden from then on.
    fn plan(&self, settings: &Settings) -> Result<Plan, Refusal> {
        let target = self.endpoints.resolve(&settings.model)?;
        if let Some(cloud) = target.model.provider.cloud {
            cloud::hide_secrets(cloud);
        }
        Ok(Plan::new(target, settings))
    }

    fn remote(&self, plan: Plan, settings: &ModelSettings) -> Result<Remote, Refusal> {
        let target = &plan.target;
        let is_secure = target
            .url
            .as_ref()
            .is_none_or(|url| url.scheme() == "https");
        let client = self.clients.get(is_secure).map_err(|error| {
            let cause = http::root_cause(error);
            Refusal::Invalid(format!("cannot make an HTTP client: {cause}"))
        })?;
        let is_own_host = is_secure && target.public_host == Some(target.model.provider);
        let clouds = if is_own_host {
            &self.own_hosts
        } else {
            &self.other_hosts
        };
        Ok(Remote::new(client.clone(), clouds.clone(), plan, settings))
    }
}

pub struct Model {
    settings: ModelSettings,
    backend: Box<dyn Backend>,
    window: Option<u64>,
    may_truncate: bool,
    can_see: bool,
    throttle: Arc<Throttle>,
    metrics: ModelMetrics,
    traces_content: bool,
}

/// What came of asking, over all its tries.
pub struct Asked {
    pub result: Result<Answer, Fault>,
    pub failed_tries: FailedTries,
}

#[derive(Default)]
pub struct FailedTries {
    /// What the failed tries are billed for.
    pub discarded: Option<Usage>,
    pub warnings: Vec<String>,
}

impl FailedTries {
    /// Whether the failed tries have cost all that a request may.
    pub fn has_spent(&self, request: &Request) -> bool {
        let cost = self.discarded.and_then(|usage| usage.cost);
        cost.zip(request.cost_left)
            .is_some_and(|(cost, left)| cost >= left)
    }
}

impl Model {
    /// The context window, in tokens.
    pub fn window(&self) -> Option<u64> {
        self.window
    }

    pub fn can_see(&self) -> bool {
        self.can_see
    }

    pub fn may_truncate(&self) -> bool {
        self.may_truncate
    }

    pub async fn ask(&self, request: &Request<'_>) -> Asked {
        let span = ChatSpan::new(&self.settings.name, request, self.traces_content);
        let mut failed_tries = FailedTries::default();
        let asking = self.ask_with_retries(request, &mut failed_tries);
        let result = asking.instrument(span.span()).await;
        match &result {
            Ok(answer) => span.answered(answer),
            Err(fault) => span.failed(fault),
        }
        Asked {
            result,
            failed_tries,
        }
    }

    async fn ask_with_retries(
        &self,
        request: &Request<'_>,
        failed_tries: &mut FailedTries,
    ) -> Result<Answer, Fault> {
        let mut retries = Retries::new(&self.settings);
        let mut refusals = 0;
        loop {
            let permit = self.throttle.acquire(refusals).await;
            request.drafts.begin();
            let began = Instant::now();
            let fault = match self.backend.call(request).await {
                Ok(answer) => {
                    permit.answered();
                    self.metrics
                        .answered(began.elapsed(), &answer.model, &answer.usage);
                    return Ok(answer);
                }
                Err(fault) => fault,
            };
            let billed = fault.usage.as_deref();
            self.metrics
                .failed(began.elapsed(), fault.kind.name(), billed);
            if let Some(usage) = billed {
                *failed_tries.discarded.get_or_insert_default() += *usage;
            }
            if let Some(warning) = self.backend.adapt(request, &fault) {
                failed_tries.warnings.push(warning);
                continue;
            }
            let refused = if fault.kind == FaultKind::Busy {
                refusals += 1;
                Some(permit.refused())
            } else {
                drop(permit);
                None
            };
            let pause = retries.after(&fault, began.elapsed());
            let Some(pause) = pause.filter(|_| !failed_tries.has_spent(request)) else {
                return Err(fault);
            };
            announce(request, &fault, &pause);
            match refused {
                Some(refused) => refused.pause(pause.length).await,
                None => sleep(pause.length).await,
            }
        }
    }
}

fn announce(request: &Request, fault: &Fault, pause: &Pause) {
    request
        .drafts
        .retry(&fault.message, pause.length, pause.outage_left);
    let seconds = pause.length.as_secs_f64();
    let countdown = match pause.outage_left {
        Some(left) => format!(", and for {:.0} s more", left.as_secs_f64()),
        None => String::new(),
    };
    tracing::warn!(
        target: RETRY_LOG,
        "{}; trying again in {seconds:.1} s{countdown}",
        fault.message
    );
}
