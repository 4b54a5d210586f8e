//! Azure OpenAI, where a model's name is that of its deployment.

use std::time::SystemTime;

use azure_core::credentials::{AccessToken, TokenCredential};
use azure_identity::{
    ClientSecretCredential, DeveloperToolsCredential, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
};
use reqwest::Url;
use tokio::time::timeout;

use super::{Clouds, METADATA_TIMEOUT, setting, unusable};
use crate::model::{
    fault::Fault,
    http,
    plan::Plan,
    provider::{Call, Protocol},
};

const SCOPE: [&str; 1] = ["https://cognitiveservices.azure.com/.default"];

/// LiteLLM's.
const DEFAULT_API_VERSION: &str = "2025-02-01-preview";

/// Takes the resource's address, or any longer one that Azure's portal shows.
pub fn url(base: &Url, plan: &Plan, call: Call) -> Url {
    let own_path = call.path(&plan.target.model.name);
    let in_query = base.query_pairs().find(|(name, _)| name == "api-version");
    let version = in_query
        .map(|(_, version)| version.into_owned())
        .or_else(|| setting(&["AZURE_API_VERSION", "AZURE_OPENAI_API_VERSION"]));
    let (prefix, rest) = base
        .path()
        .split_once("/openai/")
        .unwrap_or((base.path(), ""));
    let mut root = base.clone();
    root.set_path(&format!("{}/openai/", prefix.trim_end_matches('/')));
    root.set_query(None);
    for (name, value) in base.query_pairs().filter(|(name, _)| name != "api-version") {
        root.query_pairs_mut().append_pair(&name, &value);
    }

    let is_undated = matches!(version.as_deref(), Some("v1" | "preview" | "latest"));
    if call.protocol == Protocol::Responses || rest.starts_with("v1/") || is_undated {
        return http::join(&root, &format!("v1/{own_path}"));
    }
    let in_path = rest
        .strip_prefix("deployments/")
        .and_then(|rest| rest.split_once('/'));
    let deployment = in_path.map_or(&*plan.target.model.name, |(name, _)| name);
    let mut url = http::join(&root, &format!("deployments/{deployment}/{own_path}"));
    let version = version.as_deref().unwrap_or(DEFAULT_API_VERSION);
    url.query_pairs_mut().append_pair("api-version", version);
    url
}

/// From Microsoft Entra ID.
pub async fn token(clouds: &Clouds) -> Result<Option<String>, Fault> {
    if let Some(token) = setting(&["AZURE_AD_TOKEN", "AZURE_OPENAI_AD_TOKEN"]) {
        return Ok(Some(token));
    }
    let fetching = async {
        let fetched = Box::pin(fetch(clouds.asks_metadata)).await;
        let token = fetched.map_err(|error| unusable("the Azure credentials", &error))?;
        Ok(token.map(|token| {
            (
                token.token.secret().to_owned(),
                SystemTime::from(token.expires_on),
            )
        }))
    };
    clouds.azure.get(fetching).await
}

/// What the variables describe must work. The command-line tools and the machine are only tried.
async fn fetch(asks_metadata: bool) -> azure_core::Result<Option<AccessToken>> {
    let client_id = setting(&["AZURE_CLIENT_ID"]);
    if let Some(tenant) = setting(&["AZURE_TENANT_ID"])
        && let Some(client_id) = client_id.clone()
        && let Some(secret) = setting(&["AZURE_CLIENT_SECRET"])
    {
        let credential = ClientSecretCredential::new(&tenant, client_id, secret.into(), None)?;
        return credential.get_token(&SCOPE, None).await.map(Some);
    }
    if setting(&["AZURE_FEDERATED_TOKEN_FILE"]).is_some() {
        let credential = WorkloadIdentityCredential::new(None)?;
        return credential.get_token(&SCOPE, None).await.map(Some);
    }
    if let Ok(token) = DeveloperToolsCredential::new(None)?
        .get_token(&SCOPE, None)
        .await
    {
        return Ok(Some(token));
    }
    if !asks_metadata || setting(&["AZURE_TOKEN_CREDENTIALS"]).as_deref() == Some("dev") {
        return Ok(None);
    }
    let credential = ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
        user_assigned_id: client_id.map(UserAssignedId::ClientId),
        ..Default::default()
    }))?;
    let fetched = timeout(METADATA_TIMEOUT, credential.get_token(&SCOPE, None)).await;
    Ok(fetched.ok().and_then(Result::ok))
}
