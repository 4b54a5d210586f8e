//! Where a run's calls go, and with which key.

use std::str::FromStr;

use deckhand_core::settings::ModelSettings;
use reqwest::Url;

use super::provider::{NameError, Provider};
use crate::{refusal::Refusal, secrets};

/// Behind a proxy, these choose where the key goes.
const ROUTING_HEADERS: [&str; 3] = ["host", "forwarded", "x-forwarded-host"];

#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("{0:?} cannot be the name of a Gemini model")]
    GeminiName(String),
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
    #[error("the header {header} needs {variable}, which is not set")]
    HeaderVariableNotSet { header: String, variable: String },
    #[error(
        "this service has no {} endpoint{}; its operator can name one with --endpoint, or set {}",
        provider.facts().name,
        url.as_ref().map(|url| format!(" at {url}")).unwrap_or_default(),
        provider.facts().key_variable
    )]
    EndpointNotAllowed {
        provider: Provider,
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
    provider: Provider,
    url: Url,
    key: Option<String>,
}

pub enum Endpoints {
    /// The user's own keys go wherever the user says.
    Any,
    Only(Vec<Endpoint>),
}

/// A model at an endpoint, with the secrets that its calls carry.
pub struct Target {
    pub provider: Provider,
    /// The model's name without its provider.
    pub name: String,
    pub url: Url,
    pub key: Option<String>,
    pub headers: Vec<(String, String)>,
}

/// With a final slash, which a call's path follows.
fn base_url(text: &str) -> Result<Url, EndpointError> {
    let mut url = Url::parse(text).map_err(|_| EndpointError::NotHttp)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(EndpointError::NotHttp);
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(EndpointError::PasswordInUrl);
    }
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        let (provider, rest) = text.split_once('=').ok_or(EndpointError::Syntax)?;
        let (url, key) = match rest.split_once(",key=") {
            Some((url, variable)) => {
                let not_set = || EndpointError::VariableNotSet(variable.to_owned());
                let key = secrets::from_variable(variable).ok_or_else(not_set)?;
                (url, Some(key))
            }
            None => (rest, None),
        };
        Ok(Self {
            provider: provider.parse()?,
            url: base_url(url)?,
            key,
        })
    }
}

impl Endpoint {
    /// The provider's own, if its key is set.
    fn official(provider: Provider) -> Option<Self> {
        let facts = provider.facts();
        Some(Self {
            provider,
            url: base_url(facts.url).ok()?,
            key: Some(secrets::from_variable(facts.key_variable)?),
        })
    }
}

impl Endpoints {
    /// The operator's endpoints, and the provider's own for each key that is set and not given to one of those.
    pub fn only(mut named: Vec<Endpoint>) -> Self {
        let official = Provider::ALL.into_iter().filter_map(Endpoint::official);
        let unclaimed: Vec<_> = official
            .filter(|official| named.iter().all(|named| named.key != official.key))
            .collect();
        named.extend(unclaimed);
        Self::Only(named)
    }

    pub(super) fn resolve(&self, settings: &ModelSettings) -> Result<Target, EndpointError> {
        let (provider, name) = Provider::split(&settings.name)?;
        // Gemini's URL holds the name, which must not lead to another path.
        let leaves_path = name.contains(['?', '#', '%', '\\']) || name.contains("..");
        if provider == Provider::Gemini && leaves_path {
            return Err(EndpointError::GeminiName(name.to_owned()));
        }
        let wanted_url = settings.base_url.as_deref().map(base_url).transpose()?;
        let endpoint = self.endpoint(provider, wanted_url)?;
        let mut headers = Vec::new();
        for (name, value) in &settings.headers {
            headers.push((name.clone(), self.header_value(name, value)?));
        }
        Ok(Target {
            provider,
            name: name.to_owned(),
            url: endpoint.url,
            key: endpoint.key,
            headers,
        })
    }

    fn endpoint(
        &self,
        provider: Provider,
        wanted_url: Option<Url>,
    ) -> Result<Endpoint, EndpointError> {
        let variable = provider.facts().key_variable;
        match (self, wanted_url) {
            (Self::Any, Some(url)) => Ok(Endpoint {
                provider,
                url,
                key: secrets::from_variable(variable),
            }),
            (Self::Any, None) => {
                Endpoint::official(provider).ok_or(EndpointError::NoKey { variable })
            }
            (Self::Only(allowed), wanted_url) => allowed
                .iter()
                .filter(|endpoint| endpoint.provider == provider)
                .find(|endpoint| wanted_url.as_ref().is_none_or(|url| *url == endpoint.url))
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
