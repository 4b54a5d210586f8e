//! Bedrock, Azure and Vertex AI: their paths, and their credentials through the vendors' crates.

pub mod aws;
pub mod azure;
pub mod google;

use std::{
    error::Error,
    io::{self, ErrorKind},
    sync::Arc,
    time::{Duration, SystemTime},
};

use reqwest::Url;
use tokio::{
    sync::{Mutex, OnceCell},
    time::timeout,
};

use super::{
    fault::{Fault, FaultKind},
    plan::Plan,
    provider::Cloud,
};
use crate::secrets;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

/// Away from a cloud, nothing answers at its metadata service's address.
const METADATA_TIMEOUT: Duration = Duration::from_secs(10);

/// A credential is renewed this long before it expires.
const EXPIRY_MARGIN: Duration = Duration::from_secs(300);

/// The credentials that all of a service's runs share.
#[derive(Default)]
pub struct Clouds {
    /// Whether the machine's own identity may be used. It is for the clouds' own hosts alone.
    asks_metadata: bool,
    /// The clouds whose credentials have worked.
    proven: parking_lot::Mutex<Vec<Cloud>>,
    aws_region: OnceCell<String>,
    aws: Expiring<aws_credential_types::Credentials>,
    azure: Expiring<String>,
    google: Mutex<Option<Arc<dyn gcp_auth::TokenProvider>>>,
}

pub enum Credential {
    Token(String),
    Aws(aws::Signer),
}

impl Clouds {
    pub fn new(asks_metadata: bool) -> Self {
        Self {
            asks_metadata,
            ..Self::default()
        }
    }

    /// `None` if there is none, and the host is not the cloud's own and so may need none.
    pub async fn credential(&self, cloud: Cloud, plan: &Plan) -> Result<Option<Credential>, Fault> {
        let looking = async {
            Ok::<_, Fault>(match cloud {
                Cloud::Aws => aws::signer(self, plan).await?.map(Credential::Aws),
                Cloud::Azure => azure::token(self).await?.map(Credential::Token),
                Cloud::Google => google::token(self).await?.map(Credential::Token),
            })
        };
        let found = timeout(LOOKUP_TIMEOUT, looking).await.map_err(|_| {
            Fault::new(
                FaultKind::Timeout,
                "the cloud's credentials did not come in a minute",
            )
        })?;
        let mut proven = self.proven.lock();
        match found {
            Ok(Some(credential)) => {
                if let Credential::Token(token) = &credential {
                    secrets::remember_token(token);
                }
                if !proven.contains(&cloud) {
                    proven.push(cloud);
                }
                Ok(Some(credential))
            }
            Ok(None) if !self.asks_metadata => Ok(None),
            // The crates do not tell an outage from a refusal. These credentials have worked, so it is taken for an outage.
            failed if proven.contains(&cloud) => {
                let fault = failed.err().unwrap_or_else(|| no_credentials(cloud));
                Err(Fault::new(FaultKind::Unavailable, &fault.message))
            }
            Ok(None) => Err(no_credentials(cloud)),
            Err(fault) => Err(fault),
        }
    }
}

/// Has the secrets that a cloud's credentials may be made from hidden, as a key is.
pub fn hide_secrets(cloud: Cloud) {
    let variables: &[&str] = match cloud {
        Cloud::Aws => &["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"],
        Cloud::Azure => &[
            "AZURE_CLIENT_SECRET",
            "AZURE_AD_TOKEN",
            "AZURE_OPENAI_AD_TOKEN",
        ],
        Cloud::Google if google::inline_credentials().is_some() => &[google::CREDENTIALS_VARIABLE],
        Cloud::Google => &[],
    };
    for variable in variables {
        secrets::from_variable(variable);
    }
}

fn no_credentials(cloud: Cloud) -> Fault {
    let cure = match cloud {
        Cloud::Aws => {
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK"
        }
        Cloud::Azure => "set AZURE_API_KEY, or run `az login`",
        Cloud::Google => {
            "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
        }
    };
    Fault::new(
        FaultKind::KeyRefused,
        &format!("no credentials were found; {cure}"),
    )
}

/// Of credentials that exist, and gave no token. Only a failure of the network may pass.
fn unusable(source: &str, error: &(dyn Error + 'static)) -> Fault {
    let mut message = format!("{source} cannot be used");
    let mut kind = FaultKind::KeyRefused;
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        message.push_str(&format!(": {cause}"));
        let is_of_network = cause.downcast_ref::<io::Error>().is_some_and(|error| {
            use ErrorKind::{InvalidData, IsADirectory, NotFound, Other, PermissionDenied};
            !matches!(
                error.kind(),
                InvalidData | IsADirectory | NotFound | Other | PermissionDenied
            )
        });
        if is_of_network {
            kind = FaultKind::Unavailable;
        }
    }
    Fault::new(kind, &message)
}

/// The first of these variables that is set.
fn setting(variables: &[&str]) -> Option<String> {
    variables.iter().find_map(|name| secrets::variable(name))
}

/// A cloud's own base URL. A region becomes part of its host, so it must not be able to name another.
fn regional_url(region: &str, url: &str) -> Result<Url, Fault> {
    let is_plain = region
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-');
    let parsed = Url::parse(url).ok().filter(|_| is_plain);
    parsed.ok_or_else(|| Fault::new(FaultKind::BadRequest, &format!("{region:?} is no region")))
}

/// A credential that one caller fetches while the others wait.
struct Expiring<T>(Mutex<Option<(T, SystemTime)>>);

impl<T> Default for Expiring<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Expiring<T> {
    /// `fetch` gives a credential with the time at which it expires, if it finds one.
    async fn get(
        &self,
        fetch: impl Future<Output = Result<Option<(T, SystemTime)>, Fault>>,
    ) -> Result<Option<T>, Fault> {
        let mut held = self.0.lock().await;
        let soon = SystemTime::now() + EXPIRY_MARGIN;
        let is_fresh = held.as_ref().is_some_and(|(_, expiry)| *expiry > soon);
        if !is_fresh {
            *held = fetch.await?;
        }
        Ok(held.as_ref().map(|(credential, _)| credential.clone()))
    }
}
