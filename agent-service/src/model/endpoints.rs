//! Where a run's calls go, and with which key.

use std::str::FromStr;

use reqwest::Url;

use super::Provider;
use crate::{refusal::Refusal, secrets};
use deckhand_core::settings::ModelSettings;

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

pub struct Target {
    pub provider: Provider,
    pub name: String,
    pub url: Url,
    pub key: Option<String>,
    pub headers: Vec<(String, String)>,
}

/// With a final slash, without which the last segment would be replaced by the call's path.
fn base_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("the base URL must begin with http:// or https://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a base URL is stored with its run, so it may hold no password; use --header 'Name: env:VARIABLE'".into());
    }
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (provider, rest) = text
            .split_once('=')
            .ok_or("write PROVIDER=URL or PROVIDER=URL,key=VARIABLE")?;
        let (url, variable) = rest
            .split_once(",key=")
            .map_or((rest, None), |(url, name)| (url, Some(name)));
        let key = variable
            .map(|name| secrets::from_variable(name).ok_or_else(|| format!("{name} is not set")));
        Ok(Self {
            provider: provider.parse()?,
            url: base_url(url)?,
            key: key.transpose()?,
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

    pub(super) fn resolve(&self, settings: &ModelSettings) -> Result<Target, Refusal> {
        let (provider, name) = Provider::split(&settings.name)?;
        if provider == Provider::Gemini
            && (name.contains(['?', '#', '%', '\\']) || name.contains(".."))
        {
            return Err(format!("{name:?} cannot be the name of a Gemini model").into());
        }
        let (facts, wanted) = (
            provider.facts(),
            settings.base_url.as_deref().map(base_url).transpose()?,
        );
        let Endpoint { url, key, .. } = match (self, wanted) {
            (Self::Any, Some(url)) => Endpoint {
                provider,
                url,
                key: secrets::from_variable(facts.key_variable),
            },
            (Self::Any, None) => Endpoint::official(provider).ok_or_else(|| {
                format!(
                    "there is no key; set {}, or pass --base-url for a server of your own",
                    facts.key_variable
                )
            })?,
            (Self::Only(allowed), wanted) => {
                let fits = |endpoint: &&Endpoint| {
                    endpoint.provider == provider
                        && wanted.as_ref().is_none_or(|url| *url == endpoint.url)
                };
                allowed.iter().find(fits).cloned().ok_or_else(|| {
                    let at = wanted
                        .as_ref()
                        .map(|url| format!(" at {url}"))
                        .unwrap_or_default();
                    let cure = format!(
                        "its operator can name one with --endpoint, or set {}",
                        facts.key_variable
                    );
                    Refusal::NotAllowed(format!(
                        "this service has no {} endpoint{at}; {cure}",
                        facts.name
                    ))
                })?
            }
        };
        let headers = settings
            .headers
            .iter()
            .map(|(name, value)| Ok((name.clone(), self.header(name, value)?)));
        Ok(Target {
            provider,
            name: name.to_owned(),
            url,
            key,
            headers: headers.collect::<Result<_, Refusal>>()?,
        })
    }

    fn header(&self, name: &str, value: &str) -> Result<String, Refusal> {
        match (self, value.strip_prefix("env:")) {
            (Self::Any, Some(variable)) => Ok(secrets::from_variable(variable)
                .ok_or_else(|| format!("the header {name} needs {variable}, which is not set"))?),
            (Self::Only(_), Some(_)) => Err(Refusal::NotAllowed(
                "a shared service reads no variable for a header".into(),
            )),
            // Behind a proxy, these choose where the key goes.
            (Self::Only(_), None)
                if ["host", "forwarded", "x-forwarded-host"]
                    .contains(&name.to_lowercase().as_str()) =>
            {
                Err(Refusal::NotAllowed(format!(
                    "a shared service does not let a client set the header {name}"
                )))
            }
            _ => Ok(value.to_owned()),
        }
    }
}
