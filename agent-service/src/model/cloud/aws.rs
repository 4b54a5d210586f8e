//! Bedrock. Claude is called with `InvokeModel`, and other models through its OpenAI-compatible API.

use std::time::{Duration, SystemTime};

use aws_config::{
    Region,
    default_provider::credentials::DefaultCredentialsChain,
    environment::EnvironmentVariableCredentialsProvider,
    meta::{credentials::CredentialsProviderChain, region::ProvideRegion},
    profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider},
    provider_config::ProviderConfig,
    web_identity_token::WebIdentityTokenCredentialsProvider,
};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, error::CredentialsError},
};
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::{Clouds, EXPIRY_MARGIN, regional_url, setting, unusable};
use crate::model::{
    fault::Fault,
    http,
    plan::Plan,
    provider::{Call, Protocol},
};

const REGION_VARIABLES: [&str; 3] = ["AWS_REGION_NAME", "AWS_REGION", "AWS_DEFAULT_REGION"];

/// LiteLLM's.
const DEFAULT_REGION: &str = "us-west-2";

/// Keys in a file have no expiry of their own, and other programs replace them there.
const REREAD_AFTER: Duration = Duration::from_secs(300);

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub struct Signer {
    credentials: Credentials,
    region: String,
}

pub async fn url(clouds: &Clouds, plan: &Plan, call: Call) -> Result<Url, Fault> {
    let own_path = call.path(&plan.target.model.name);
    let base = match &plan.target.url {
        Some(base) => base.clone(),
        None => {
            let region = region(clouds, plan).await;
            regional_url(
                &region,
                &format!("https://bedrock-runtime.{region}.amazonaws.com/"),
            )?
        }
    };
    let model = utf8_percent_encode(&plan.target.model.name, RESERVED);
    let path = match call.protocol {
        Protocol::Messages if call.is_streamed => {
            format!("model/{model}/invoke-with-response-stream")
        }
        Protocol::Messages => format!("model/{model}/invoke"),
        _ if base.path().ends_with("/v1/") => own_path,
        _ => format!("openai/v1/{own_path}"),
    };
    Ok(http::join(&base, &path))
}

/// That of the host, in the model's name, of the variables, or of the profile.
async fn region(clouds: &Clouds, plan: &Plan) -> String {
    let host = plan
        .target
        .url
        .as_ref()
        .and_then(Url::host_str)
        .unwrap_or_default();
    let mut labels = host
        .split('.')
        .skip_while(|label| !label.starts_with("bedrock-"));
    let of_host = labels.nth(1).filter(|_| plan.target.public_host.is_some());
    let arn = plan.target.model.name.strip_prefix("arn:");
    let of_arn = arn.and_then(|arn| arn.split(':').nth(2));
    if let Some(region) = of_host.or(of_arn).or(plan.target.model.region.as_deref()) {
        return region.to_owned();
    }
    let configured = clouds.aws_region.get_or_init(|| async {
        if let Some(region) = setting(&REGION_VARIABLES) {
            return region;
        }
        let of_profile = ProvideRegion::region(&ProfileFileRegionProvider::new()).await;
        of_profile.map_or(DEFAULT_REGION.to_owned(), |region| region.to_string())
    });
    configured.await.clone()
}

pub async fn signer(clouds: &Clouds, plan: &Plan) -> Result<Option<Signer>, Fault> {
    let region = region(clouds, plan).await;
    let fetching = async {
        match Box::pin(fetch(Region::new(region.clone()), clouds.asks_metadata)).await {
            Ok(credentials) => {
                let expiry = credentials
                    .expiry()
                    .unwrap_or(SystemTime::now() + REREAD_AFTER + EXPIRY_MARGIN);
                Ok(Some((credentials, expiry)))
            }
            Err(CredentialsError::CredentialsNotLoaded(_)) => Ok(None),
            Err(error) => Err(unusable("the AWS credentials", &error)),
        }
    };
    let credentials = clouds.aws.get(fetching).await?;
    Ok(credentials.map(|credentials| Signer {
        credentials,
        region,
    }))
}

async fn fetch(region: Region, asks_metadata: bool) -> Result<Credentials, CredentialsError> {
    if asks_metadata {
        let chain = DefaultCredentialsChain::builder()
            .region(region)
            .build()
            .await;
        return chain.provide_credentials().await;
    }
    let config = ProviderConfig::without_region().with_region(Some(region));
    let profile = ProfileFileCredentialsProvider::builder()
        .configure(&config)
        .build();
    let web_identity = WebIdentityTokenCredentialsProvider::builder()
        .configure(&config)
        .build();
    CredentialsProviderChain::first_try(
        "Environment",
        EnvironmentVariableCredentialsProvider::new(),
    )
    .or_else("Profile", profile)
    .or_else("WebIdentityToken", web_identity)
    .provide_credentials()
    .await
}

impl Signer {
    pub fn key_id(&self) -> &str {
        self.credentials.access_key_id()
    }

    /// The headers that sign a POST of JSON.
    pub fn sign(&self, url: &Url, body: &[u8]) -> Result<Vec<(&'static str, String)>, Fault> {
        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("bedrock")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| unusable("the AWS credentials", &error))?;
        let headers = [("content-type", "application/json")].into_iter();
        let signed = SignableRequest::new("POST", url.as_str(), headers, SignableBody::Bytes(body))
            .and_then(|request| sign(request, &parameters.into()))
            .map_err(|error| unusable("the AWS credentials", &error))?;
        let (headers, _) = signed.into_parts().0.into_parts();
        Ok(headers
            .iter()
            .map(|header| (header.name(), header.value().to_owned()))
            .collect())
    }
}
