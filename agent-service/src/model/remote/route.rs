//! Where a call goes, and what shows that it may.

use reqwest::{
    Method, Url,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};

use crate::model::{
    backend::Request,
    cloud::{Clouds, Credential, aws, azure, google},
    fault::{Fault, FaultKind},
    http,
    plan::Plan,
    provider::{Call, Cloud, Protocol},
};
use crate::secrets;

/// For servers that want no key, some of which still want its header.
const NO_KEY: &str = "none";

const ANTHROPIC_VERSION: &str = "2023-06-01";

pub struct Route {
    pub url: Url,
    pub call: Call,
    /// A cloud's, if there is no key.
    credential: Option<Credential>,
}

impl Route {
    pub async fn find(plan: &Plan, clouds: &Clouds, call: Call) -> Result<Self, Fault> {
        let target = &plan.target;
        let mut url = match (target.model.provider.cloud, &target.url) {
            (Some(Cloud::Aws), _) => Box::pin(aws::url(clouds, plan, call)).await?,
            (Some(Cloud::Google), _) => Box::pin(google::url(clouds, plan, call)).await?,
            (Some(Cloud::Azure), Some(base)) => azure::url(base, plan, call),
            (None, Some(base)) => http::join(base, &call.path(&target.model.name)),
            (_, None) => return Err(Fault::new(FaultKind::BadRequest, "the model has no URL")),
        };
        if call.protocol == Protocol::GenerateContent && call.is_streamed {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        let has_own_header = target
            .headers
            .iter()
            .any(|(name, _)| name == "authorization" || name == "api-key");
        let credential = match target.model.provider.cloud {
            Some(cloud) if target.key.is_none() && !has_own_header => {
                Box::pin(clouds.credential(cloud, plan)).await?
            }
            _ => None,
        };
        Ok(Self {
            url,
            call,
            credential,
        })
    }

    /// The user's headers come after Deckhand's, and replace any of the same name.
    pub fn request(
        &self,
        plan: &Plan,
        asked: &Request,
        body: Vec<u8>,
    ) -> Result<reqwest::Request, Fault> {
        let mut request = reqwest::Request::new(Method::POST, self.url.clone());
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match &self.credential {
            None => insert_key(headers, plan, self.call.protocol)?,
            Some(Credential::Token(token)) => insert_bearer(headers, token)?,
            Some(Credential::Aws(_)) => {}
        }
        if let Some(name) = &plan.target.vendor().cache_header
            && let Some(conversation) = asked.conversation
        {
            insert(headers, name, conversation.cache_key)?;
        }
        for (name, value) in &plan.target.headers {
            insert(headers, name, value)?;
        }
        if let Some(Credential::Aws(signer)) = &self.credential {
            for (name, value) in signer.sign(&self.url, &body)? {
                insert(headers, name, &value)?;
            }
        }
        *request.body_mut() = Some(body.into());
        Ok(request)
    }

    /// A query may hold a key.
    pub fn public_url(&self) -> Url {
        let mut url = self.url.clone();
        url.set_query(None);
        url
    }

    /// Adds what a user needs in order to find the cause.
    pub fn explain(&self, mut fault: Fault, plan: &Plan) -> Fault {
        let variables = &plan.target.model.provider.key_variables;
        let key = match (&plan.target.key, &self.credential, variables.first()) {
            (Some(key), ..) => format!("the key is from {}", key.variable),
            (None, Some(Credential::Token(_)), _) => "with the cloud's credentials".to_owned(),
            (None, Some(Credential::Aws(signer)), _) => {
                format!("signed with the AWS key {}", signer.key_id())
            }
            (None, None, Some(variable)) => format!("{variable} is not set"),
            (None, None, None) => "no credentials were found".to_owned(),
        };
        fault.context = secrets::redact(&format!(" [{}; {key}]", self.public_url())).into_owned();
        fault
    }
}

fn insert_key(headers: &mut HeaderMap, plan: &Plan, protocol: Protocol) -> Result<(), Fault> {
    let key = plan.target.key.as_ref().map_or(NO_KEY, |key| &key.value);
    let is_bearer_token = plan
        .target
        .key
        .as_ref()
        .is_some_and(|key| key.variable == "ANTHROPIC_AUTH_TOKEN");
    match (plan.target.model.provider.cloud, protocol) {
        (Some(Cloud::Azure), _) if plan.target.key.is_none() => Ok(()),
        (Some(Cloud::Azure), _) => insert(headers, "api-key", key),
        (None, Protocol::Messages) => {
            insert(headers, "anthropic-version", ANTHROPIC_VERSION)?;
            if is_bearer_token {
                insert_bearer(headers, key)
            } else {
                insert(headers, "x-api-key", key)
            }
        }
        (None, Protocol::GenerateContent) => insert(headers, "x-goog-api-key", key),
        _ => insert_bearer(headers, key),
    }
}

fn insert_bearer(headers: &mut HeaderMap, token: &str) -> Result<(), Fault> {
    insert(headers, AUTHORIZATION.as_str(), &format!("Bearer {token}"))
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), Fault> {
    let invalid = || {
        let message = format!("the header {name} holds a character that HTTP does not allow");
        Fault::new(FaultKind::BadRequest, &message)
    };
    let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
    value.set_sensitive(true);
    headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
    Ok(())
}
