//! One call to a provider's API.
//!
//! 1. The provider's protocol encodes the request, and `extra_body` is laid over it.
//! 2. It is posted, and the response is read up to the size limit.
//! 3. An error status, or an error within the body, becomes a [`Fault`].
//! 4. The protocol decodes anything else as an [`Answer`].

use std::collections::BTreeMap;

use deckhand_core::{
    answer::{Answer, Part, is_storable},
    settings::ModelSettings,
};
use futures::{FutureExt, future::BoxFuture};
use reqwest::{
    Client, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};

use super::{
    backend::{Backend, Request},
    effort::reasoning_effort,
    endpoints::Target,
    fault::{Fault, FaultKind},
    http,
    wire::{self, Protocol, Query},
};

/// For servers that want no key, some of which still want its header.
const NO_KEY: &str = "none";

pub struct Remote {
    client: Client,
    protocol: &'static dyn Protocol,
    url: Url,
    target: Target,
    settings: ModelSettings,
}

impl Backend for Remote {
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>> {
        async move {
            let query = Query {
                provider: self.target.provider,
                name: &self.target.name,
                settings: &self.settings,
                effort: self
                    .settings
                    .reasoning_effort
                    .as_deref()
                    .and_then(reasoning_effort),
                request,
            };
            let body = self.post(self.encode(&query)?).await?;
            self.decode(&query, &body)
        }
        .boxed()
    }
}

impl Remote {
    pub fn new(client: Client, target: Target, settings: &ModelSettings) -> Self {
        let protocol = wire::protocol(target.provider);
        let mut url = target.url.clone();
        url.set_path(&format!("{}{}", url.path(), protocol.path(&target.name)));
        Self {
            client,
            protocol,
            url,
            target,
            settings: settings.clone(),
        }
    }

    fn encode(&self, query: &Query) -> Result<Vec<u8>, Fault> {
        self.protocol
            .encode(query)
            .and_then(|body| overlay(body, &self.settings.extra_body))
            .map_err(|error| {
                Fault::new(
                    FaultKind::BadRequest,
                    &format!("cannot write the request: {error}"),
                )
            })
    }

    /// The user's headers come last, and replace any of the same name.
    fn headers(&self) -> Result<HeaderMap, Fault> {
        let key = self.target.key.as_deref().unwrap_or(NO_KEY);
        let protocols = self.protocol.headers(key);
        let protocols = protocols.iter().map(|(name, value)| (*name, value));
        let users = self
            .target
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value));

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in protocols.chain(users) {
            let invalid = || {
                let message =
                    format!("the header {name} holds a character that HTTP does not allow");
                Fault::new(FaultKind::BadRequest, &message)
            };
            let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
        }
        Ok(headers)
    }

    /// Returns the body of a response whose status is a success.
    async fn post(&self, body: Vec<u8>) -> Result<String, Fault> {
        let request = self
            .client
            .post(self.url.clone())
            .headers(self.headers()?)
            .body(body);
        let sent = request.send().await;
        let response = sent.map_err(|error| http::call_failed(&self.url, &error))?;
        let status = response.status();
        if status.is_success() {
            return http::read_body(response).await;
        }
        let headers = response.headers().clone();
        let body = http::read_body(response).await?;
        Err(Fault::of_response(status.as_u16(), &headers, &body))
    }

    fn decode(&self, query: &Query, body: &str) -> Result<Answer, Fault> {
        wire::check_for_error(body)?;
        let mut answer = self.protocol.decode(query, body).map_err(|error| {
            let message = format!("the model's answer cannot be read: {error}");
            Fault::new(FaultKind::Unavailable, &message)
        })?;
        if answer.model.is_empty() {
            answer.model.clone_from(&self.target.name);
        }
        answer.parts = answer.parts.into_iter().filter_map(storable).collect();
        Ok(answer)
    }
}

/// Each of the user's fields replaces the request's own whole. The history is not parsed for it, only copied.
fn overlay(body: Vec<u8>, extra_body: &Map<String, Value>) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Merged<'a> {
        #[serde(flatten)]
        own: BTreeMap<&'a str, &'a RawValue>,
        #[serde(flatten)]
        extra_body: &'a Map<String, Value>,
    }

    if extra_body.is_empty() {
        return Ok(body);
    }
    let mut own: BTreeMap<&str, &RawValue> = serde_json::from_slice(&body)?;
    own.retain(|name, _| !extra_body.contains_key(*name));
    serde_json::to_vec(&Merged { own, extra_body })
}

/// JSON that is nested too deeply could not be read back from the journal.
fn storable(part: Part) -> Option<Part> {
    match part {
        Part::Call(mut call) if !is_storable(&call.arguments) => {
            call.arguments = call.arguments.to_string().into();
            Some(Part::Call(call))
        }
        Part::Opaque(block) if !is_storable(&block) => None,
        part => Some(part),
    }
}
