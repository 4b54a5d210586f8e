//! Vertex AI, which serves Gemini and Claude in their own protocols, and other models in Chat Completions.

use std::sync::Arc;

use gcp_auth::{
    ConfigDefaultCredentials, CustomServiceAccount, GCloudAuthorizedUser, MetadataServiceAccount,
    TokenProvider,
};
use reqwest::Url;
use tokio::time::timeout;

use super::{Clouds, METADATA_TIMEOUT, no_credentials, regional_url, setting, unusable};
use crate::model::{
    fault::{Fault, FaultKind},
    http,
    name::is_mistrals,
    plan::Plan,
    provider::{Call, Cloud, Protocol},
};

const SCOPE: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];

/// A service account's key, or the path of its file.
pub const CREDENTIALS_VARIABLE: &str = "VERTEXAI_CREDENTIALS";

/// The newest models are served nowhere else.
const GLOBAL: &str = "global";

fn location() -> String {
    let given = setting(&[
        "VERTEXAI_LOCATION",
        "VERTEX_LOCATION",
        "GOOGLE_CLOUD_LOCATION",
    ]);
    given.unwrap_or_else(|| GLOBAL.to_owned())
}

pub fn is_regional() -> bool {
    location() != GLOBAL
}

pub fn inline_credentials() -> Option<String> {
    setting(&[CREDENTIALS_VARIABLE]).filter(|text| text.starts_with('{'))
}

pub async fn url(clouds: &Clouds, plan: &Plan, call: Call) -> Result<Url, Fault> {
    let own_path = call.path(&plan.target.model.name);
    let location = location();
    let host = match location.as_str() {
        GLOBAL => "aiplatform.googleapis.com".to_owned(),
        "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
        _ => format!("{location}-aiplatform.googleapis.com"),
    };
    let own = regional_url(&location, &format!("https://{host}/"))?;
    let base = plan.target.url.as_ref().unwrap_or(&own);
    let mut path = String::new();
    if base.path() == "/" {
        path.push_str("v1/");
    }
    if !base.path().contains("/projects/") {
        let project = project(clouds).await?;
        path.push_str(&format!("projects/{project}/locations/{location}/"));
    }
    let name = &plan.target.model.name;
    let raw_predict = if call.is_streamed {
        "streamRawPredict"
    } else {
        "rawPredict"
    };
    path.push_str(&match call.protocol {
        Protocol::GenerateContent => format!("publishers/google/{own_path}"),
        Protocol::Messages => format!("publishers/anthropic/models/{name}:{raw_predict}"),
        _ if is_mistrals(name) => format!("publishers/mistralai/models/{name}:{raw_predict}"),
        Protocol::ChatCompletions | Protocol::Responses => format!("endpoints/openapi/{own_path}"),
    });
    Ok(http::join(base, &path))
}

async fn project(clouds: &Clouds) -> Result<String, Fault> {
    if let Some(project) = setting(&["VERTEXAI_PROJECT", "VERTEX_PROJECT", "GOOGLE_CLOUD_PROJECT"])
    {
        return Ok(project);
    }
    let provider = provider(clouds)
        .await?
        .ok_or_else(|| no_credentials(Cloud::Google))?;
    let project = provider.project_id().await.map_err(|_| {
        Fault::new(
            FaultKind::BadRequest,
            "the Google credentials name no project; set VERTEXAI_PROJECT",
        )
    })?;
    Ok(project.to_string())
}

pub async fn token(clouds: &Clouds) -> Result<Option<String>, Fault> {
    let Some(provider) = provider(clouds).await? else {
        return Ok(None);
    };
    let token = provider.token(&SCOPE).await;
    let token = token.map_err(|error| unusable("the Google credentials", &error))?;
    Ok(Some(token.as_str().to_owned()))
}

/// It keeps and renews its own tokens. That none was found is not kept, since a user may log in meanwhile.
async fn provider(clouds: &Clouds) -> Result<Option<Arc<dyn TokenProvider>>, Fault> {
    let mut provider = clouds.google.lock().await;
    if provider.is_none() {
        let found = Box::pin(find(clouds.asks_metadata)).await;
        *provider = found.map_err(|error| unusable("the Google service account's key", &error))?;
    }
    Ok(provider.clone())
}

/// What the variables name must work. The user's login and the machine are only tried.
async fn find(asks_metadata: bool) -> Result<Option<Arc<dyn TokenProvider>>, gcp_auth::Error> {
    if let Some(json) = inline_credentials() {
        return Ok(Some(Arc::new(CustomServiceAccount::from_json(&json)?)));
    }
    if let Some(path) = setting(&[CREDENTIALS_VARIABLE, "GOOGLE_APPLICATION_CREDENTIALS"]) {
        return Ok(Some(Arc::new(CustomServiceAccount::from_file(path)?)));
    }
    if let Ok(user) = ConfigDefaultCredentials::new().await {
        return Ok(Some(Arc::new(user)));
    }
    let is_turned_off =
        setting(&["NO_GCE_CHECK"]).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if asks_metadata
        && !is_turned_off
        && let Ok(Ok(machine)) = timeout(METADATA_TIMEOUT, MetadataServiceAccount::new()).await
    {
        return Ok(Some(Arc::new(machine)));
    }
    match GCloudAuthorizedUser::new().await {
        Ok(user) => Ok(Some(Arc::new(user))),
        Err(_) => Ok(None),
    }
}
