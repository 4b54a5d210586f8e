//! The providers, which are rows of data in `catalog/providers.toml`.

use std::sync::LazyLock;

use regex::Regex;
use reqwest::Url;
use serde::{Deserialize, Serialize};

/// A region's endpoint, or a VPC's. Anyone may have a load balancer or a bucket whose name begins like these.
static BEDROCK_HOST: LazyLock<Regex> = LazyLock::new(|| {
    let service = r"(^|\.)bedrock-(runtime|mantle)(-fips)?";
    let region = r"[a-z]+(-[a-z]+)+-[0-9]+";
    let domain = r"(vpce\.)?(amazonaws\.com(\.cn)?|api\.aws)$";
    Regex::new(&[service, region, domain].join(r"\.")).expect("the tests use it")
});

const AZURE_DOMAINS: [&str; 6] = [
    "openai.azure.com",
    "openai.azure.us",
    "openai.azure.cn",
    "cognitiveservices.azure.com",
    "services.ai.azure.com",
    "api.cognitive.microsoft.com",
];

static PROVIDERS: LazyLock<Vec<Provider>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Table {
        provider: Vec<Provider>,
    }

    let table: Table = toml::from_str(include_str!("../../catalog/providers.toml"))
        .expect("the tests read the table");
    table.provider
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    ChatCompletions,
    Responses,
    Messages,
    GenerateContent,
}

/// What decides the path of a call.
#[derive(Clone, Copy)]
pub struct Call {
    pub protocol: Protocol,
    pub is_streamed: bool,
}

impl Call {
    /// After the base URL of the protocol's own vendor.
    pub fn path(self, model: &str) -> String {
        match self.protocol {
            Protocol::ChatCompletions => "chat/completions".to_owned(),
            Protocol::Responses => "responses".to_owned(),
            Protocol::Messages => "messages".to_owned(),
            Protocol::GenerateContent if self.is_streamed => {
                format!("models/{model}:streamGenerateContent")
            }
            Protocol::GenerateContent => format!("models/{model}:generateContent"),
        }
    }
}

/// A provider with credentials and paths of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cloud {
    Aws,
    Azure,
    Google,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub name: String,
    /// Its other names, in LiteLLM or at gateways.
    aliases: Vec<String>,
    /// A model whose name begins with one of these needs no provider before it.
    pub bare_prefixes: Vec<String>,
    /// Goes before a model's name that has no slash.
    pub name_prefix: String,
    /// LiteLLM takes these before a model's name as hints, which Deckhand does not need.
    pub ignored_prefixes: Vec<String>,
    pub protocol: Protocol,
    pub cloud: Option<Cloud>,

    /// The base URL, unless one of `url_variables` is set.
    pub url: Option<String>,
    pub url_variables: Vec<String>,
    /// The last segment of a base URL, which those variables may leave out.
    pub version_path: Option<String>,
    /// The first that is set holds the key.
    pub key_variables: Vec<String>,
    /// The user runs the server, so it may need no key.
    pub is_self_hosted: bool,

    /// Its models are other providers', under their names.
    pub is_gateway: bool,
    /// The provider whose models in the catalog are its own, if that has another name.
    catalog: Option<String>,
    /// Its `gen_ai.provider.name`, if that is not its name.
    telemetry: Option<String>,

    /// Each answer says what it cost.
    pub reports_cost: bool,
    /// It takes `prompt_cache_key`.
    pub takes_cache_key: bool,
    /// The header that routes a run's calls to one cache.
    pub cache_header: Option<String>,
    /// It takes a number of tokens as `reasoning.max_tokens`.
    pub takes_reasoning_budget: bool,
    /// Reasoning is turned on and off with `thinking.type`.
    pub has_thinking_switch: bool,
    /// With tools, it refuses an earlier reply that has no `reasoning_content`.
    pub requires_reasoning: bool,
    /// It refuses a user's message straight after the results of calls.
    pub requires_reply_after_results: bool,
    /// Signatures go back to it in `reasoning_details`.
    pub has_reasoning_details: bool,
    /// It ends each stream with the usage unasked, and refuses to be asked.
    pub refuses_stream_options: bool,
}

impl Provider {
    pub fn all() -> &'static [Self] {
        &PROVIDERS
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|provider| {
            provider.name == name || provider.aliases.iter().any(|alias| alias == name)
        })
    }

    /// Whether its answers may show what they cost. Only a call tells if a gateway's do, or which model is behind a
    /// deployment on Azure.
    pub fn may_report_cost(&self) -> bool {
        self.reports_cost || self.is_gateway || self.cloud == Some(Cloud::Azure)
    }

    /// The vendor whose public host `url` is at.
    pub fn serving(url: &Url) -> Option<&'static Self> {
        Self::all().iter().find(|provider| provider.serves(url))
    }

    fn serves(&self, url: &Url) -> bool {
        let Some(host) = url.host_str() else {
            return false;
        };
        // Anyone may run a server under a cloud's other names.
        let is_under = |domain: &str| {
            host.strip_suffix(domain)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        match self.cloud {
            Some(Cloud::Aws) => host.contains("bedrock-") && BEDROCK_HOST.is_match(host),
            Some(Cloud::Azure) => AZURE_DOMAINS.into_iter().any(is_under),
            Some(Cloud::Google) => host.contains("aiplatform") && is_under("googleapis.com"),
            None => !self.is_self_hosted && self.host().is_some_and(is_under),
        }
    }

    fn host(&self) -> Option<&str> {
        self.url.as_deref()?.split('/').nth(2)
    }

    /// It has no URL of its own, and none that follows from a region.
    pub fn needs_url(&self) -> bool {
        self.url.is_none() && !matches!(self.cloud, Some(Cloud::Aws | Cloud::Google))
    }

    pub fn catalog_name(&self) -> &str {
        self.catalog.as_deref().unwrap_or(&self.name)
    }

    pub fn telemetry_name(&self) -> &str {
        self.telemetry.as_deref().unwrap_or(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_leads_to_its_own_row() {
        for provider in Provider::all() {
            for name in [&provider.name].into_iter().chain(&provider.aliases) {
                assert_eq!(Provider::named(name), Some(provider));
            }
            assert!(!provider.url_variables.is_empty(), "{}", provider.name);
        }
    }

    #[test]
    fn a_host_is_a_vendors_only_by_its_whole_name() {
        let at = |url: &str| Provider::serving(&url.parse().unwrap()).map(|found| &*found.name);
        assert_eq!(at("https://api.deepseek.com/anthropic"), Some("deepseek"));
        assert_eq!(at("https://ours.openai.azure.com/openai/v1"), Some("azure"));
        assert_eq!(
            at("https://us-east5-aiplatform.googleapis.com"),
            Some("vertex_ai")
        );
        assert_eq!(at("https://api.openai.com.example.org/v1"), None);
        assert_eq!(at("https://eu.api.openai.com/v1"), Some("openai"));
        assert_eq!(at("https://ours.execute-api.us-east-1.amazonaws.com"), None);
        for (host, vendor) in [
            ("bedrock-runtime.us-east-1.amazonaws.com", Some("bedrock")),
            (
                "bedrock-runtime-fips.us-gov-west-1.amazonaws.com",
                Some("bedrock"),
            ),
            ("bedrock-mantle.eu-west-2.api.aws", Some("bedrock")),
            (
                "vpce-0a1-b2.bedrock-runtime.us-east-1.vpce.amazonaws.com",
                Some("bedrock"),
            ),
            ("bedrock-proxy-123.us-east-1.elb.amazonaws.com", None),
            ("bedrock-runtime.s3.us-east-1.amazonaws.com", None),
            ("bedrock-runtime.s3-us-west-2.amazonaws.com", None),
        ] {
            assert_eq!(at(&format!("https://{host}")), vendor, "{host}");
        }
        assert_eq!(at("https://ours.westus.cloudapp.azure.com"), None);
        assert_eq!(at("http://localhost:11434/v1"), None);
    }
}
