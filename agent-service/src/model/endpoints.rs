//! Where a run's calls go, and with which key.

use std::str::FromStr;

use deckhand_core::settings::ModelSettings;
use reqwest::Url;

use super::{
    name::{ModelName, NameError, provider_named},
    provider::Provider,
};
use crate::{refusal::Refusal, secrets};

/// Behind a proxy, these choose where the key goes.
const ROUTING_HEADERS: [&str; 3] = ["host", "forwarded", "x-forwarded-host"];

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("write PROVIDER=URL or PROVIDER=URL,key=VARIABLE")]
    Syntax,
    #[error("the base URL must begin with http:// or https://")]
    NotHttp,
    #[error(
        "a base URL is stored with its run, so it may hold no password; use --header 'Name: env:VARIABLE'"
    )]
    PasswordInUrl,
    #[error("{0} is not set")]
    VariableNotSet(String),
    #[error("there is no key; set {variable}, or pass --base-url for a server of your own")]
    NoKey { variable: &'static str },
    #[error("there is no URL for this provider; set {variable}, or pass --base-url")]
    NoUrl { variable: &'static str },
    #[error("{variable} is unusable: {cause}")]
    BadUrlVariable {
        variable: &'static str,
        cause: Box<Self>,
    },
    #[error("the header {header} needs {variable}, which is not set")]
    HeaderVariableNotSet { header: String, variable: String },
    #[error(
        "this service has no {} endpoint{}; its operator can name one with --endpoint, or set the provider's usual variables",
        provider.name,
        url.as_ref().map(|url| format!(" at {url}")).unwrap_or_default(),
    )]
    EndpointNotAllowed {
        provider: &'static Provider,
        url: Option<String>,
    },
    #[error("a shared service reads no variable for a header")]
    HeaderVariableNotAllowed,
    #[error("a shared service does not let a client set the header {0}")]
    HeaderNotAllowed(String),
}

impl From<EndpointError> for Refusal {
    fn from(error: EndpointError) -> Self {
        match error {
            EndpointError::EndpointNotAllowed { .. }
            | EndpointError::HeaderVariableNotAllowed
            | EndpointError::HeaderNotAllowed(_) => Self::NotAllowed(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}

/// `PROVIDER=URL[,key=VARIABLE]`: an endpoint that an operator allows.
#[derive(Clone)]
pub struct Endpoint {
    provider: &'static Provider,
    /// `None` for a cloud's own, which follows from its region.
    url: Option<Url>,
    key: Option<Key>,
}

#[derive(Clone)]
pub struct Key {
    pub variable: String,
    pub value: String,
}

pub enum Endpoints {
    /// The user's own keys go wherever the user says.
    Any,
    Only(Vec<Endpoint>),
}

/// A model at an endpoint, with the secrets that its calls carry.
pub struct Target {
    pub model: ModelName,
    /// `None` for a cloud's own, which follows from its region.
    pub url: Option<Url>,
    /// The vendor whose public host the calls go to, if they go to one.
    pub public_host: Option<&'static Provider>,
    pub key: Option<Key>,
    pub headers: Vec<(String, String)>,
}

impl Target {
    /// Whose models, prices and habits are to be expected there.
    pub fn vendor(&self) -> &'static Provider {
        self.public_host.unwrap_or(self.model.provider)
    }
}

impl Key {
    fn from_variable(variable: &str) -> Option<Self> {
        Some(Self {
            variable: variable.to_owned(),
            value: secrets::from_variable(variable)?,
        })
    }

    fn usual(provider: &Provider) -> Option<Self> {
        let mut variables = provider.key_variables.iter();
        variables.find_map(|variable| Self::from_variable(variable))
    }
}

/// With a final slash, which a call's path follows. People often paste the whole URL of a call.
fn base_url(text: &str) -> Result<Url, EndpointError> {
    let mut url = Url::parse(text).map_err(|_| EndpointError::NotHttp)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(EndpointError::NotHttp);
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(EndpointError::PasswordInUrl);
    }
    let path = url.path().trim_end_matches('/');
    let base = match path.rsplit_once('/') {
        Some((base, "messages" | "responses")) if base.ends_with("/v1") => base,
        _ => path.trim_end_matches("/chat/completions"),
    };
    url.set_path(&format!("{base}/"));
    Ok(url)
}

/// The base URL in the first of the provider's variables that is set.
fn url_from_variable(provider: &'static Provider) -> Result<Option<Url>, EndpointError> {
    let mut variables = provider.url_variables.iter();
    let Some((variable, text)) = variables.find_map(|name| Some((name, secrets::variable(name)?)))
    else {
        return Ok(None);
    };
    let mut url = base_url(&text).map_err(|cause| EndpointError::BadUrlVariable {
        variable,
        cause: Box::new(cause),
    })?;
    // The vendors' own clients add the version to what the variable has.
    if let Some(version) = &provider.version_path {
        let mut path = url.path().trim_end_matches('/');
        for ending in [
            "/messages",
            "/api/chat",
            "/api/generate",
            &format!("/{version}"),
        ] {
            path = path.trim_end_matches(ending);
        }
        url.set_path(&format!("{path}/{version}/"));
    }
    Ok(Some(url))
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        let (provider, rest) = text.split_once('=').ok_or(EndpointError::Syntax)?;
        let (url, key) = match rest.split_once(",key=") {
            Some((url, variable)) => {
                let not_set = || EndpointError::VariableNotSet(variable.to_owned());
                (url, Some(Key::from_variable(variable).ok_or_else(not_set)?))
            }
            None => (rest, None),
        };
        Ok(Self {
            provider: provider_named(provider)?,
            url: Some(base_url(url)?),
            key,
        })
    }
}

impl Endpoint {
    /// The one that the provider's usual variables describe, or else its own.
    fn usual(provider: &'static Provider) -> Result<Self, EndpointError> {
        let key = Key::usual(provider);
        let url = match (url_from_variable(provider)?, &provider.url) {
            (Some(url), _) => Some(url),
            (None, Some(_)) if key.is_none() && !provider.is_self_hosted => {
                let variable = &provider.key_variables[0];
                return Err(EndpointError::NoKey { variable });
            }
            (None, Some(url)) => Some(base_url(url)?),
            (None, None) if provider.needs_url() => {
                let variable = &provider.url_variables[0];
                return Err(EndpointError::NoUrl { variable });
            }
            (None, None) => None,
        };
        Ok(Self { provider, url, key })
    }

    /// Whether an operator has set a variable for it. A machine's identity at a cloud allows nothing by itself.
    fn is_configured(&self) -> bool {
        self.key.is_some() || matches!(url_from_variable(self.provider), Ok(Some(_)))
    }

    fn key_value(&self) -> Option<&str> {
        self.key.as_ref().map(|key| &*key.value)
    }
}

impl Endpoints {
    /// The operator's endpoints, and each that a provider's usual variables describe, unless its key is given to
    /// one of those.
    pub fn only(mut named: Vec<Endpoint>) -> Self {
        let is_claimed = |key: &str| named.iter().any(|named| named.key_value() == Some(key));
        let mut unclaimed = Vec::new();
        for usual in Provider::all().iter().flat_map(Endpoint::usual) {
            if usual.is_configured() && !usual.key_value().is_some_and(is_claimed) {
                unclaimed.push(usual);
            }
        }
        named.extend(unclaimed);
        Self::Only(named)
    }

    pub(super) fn resolve(&self, settings: &ModelSettings) -> Result<Target, EndpointError> {
        let model: ModelName = settings.name.parse()?;
        let wanted_url = settings.base_url.as_deref().map(base_url).transpose()?;
        let Endpoint { mut url, key, .. } = self.endpoint(model.provider, wanted_url)?;
        // Ollama's address is usually written with no path, and it serves no protocol of ours there.
        if let Some(url) = &mut url
            && let Some(version) = &model.provider.version_path
            && model.provider.is_self_hosted
            && url.path() == "/"
        {
            url.set_path(&format!("/{version}/"));
        }
        let mut headers = Vec::new();
        for (name, value) in &settings.headers {
            headers.push((name.clone(), self.header_value(name, value)?));
        }
        let public_host = match &url {
            Some(url) => Provider::serving(url),
            None => Some(model.provider),
        };
        Ok(Target {
            model,
            url,
            public_host,
            key,
            headers,
        })
    }

    fn endpoint(
        &self,
        provider: &'static Provider,
        wanted_url: Option<Url>,
    ) -> Result<Endpoint, EndpointError> {
        match (self, wanted_url) {
            (Self::Any, Some(url)) => Ok(Endpoint {
                provider,
                url: Some(url),
                key: Key::usual(provider),
            }),
            (Self::Any, None) => Endpoint::usual(provider),
            (Self::Only(allowed), wanted_url) => allowed
                .iter()
                .filter(|endpoint| endpoint.provider.name == provider.name)
                .find(|endpoint| wanted_url.is_none() || wanted_url == endpoint.url)
                .cloned()
                .ok_or_else(|| EndpointError::EndpointNotAllowed {
                    provider,
                    url: wanted_url.map(String::from),
                }),
        }
    }

    /// `value` is the header's own, or `env:VARIABLE`.
    fn header_value(&self, name: &str, value: &str) -> Result<String, EndpointError> {
        let is_routing = ROUTING_HEADERS.contains(&name.to_lowercase().as_str());
        match (self, value.strip_prefix("env:")) {
            (Self::Any, Some(variable)) => secrets::header_from_variable(name, variable)
                .ok_or_else(|| EndpointError::HeaderVariableNotSet {
                    header: name.to_owned(),
                    variable: variable.to_owned(),
                }),
            (Self::Only(_), Some(_)) => Err(EndpointError::HeaderVariableNotAllowed),
            (Self::Only(_), None) if is_routing => {
                Err(EndpointError::HeaderNotAllowed(name.to_owned()))
            }
            (_, None) => Ok(value.to_owned()),
        }
    }
}
