//! A provider's API, through genai. The same history always makes the same bytes, so that caches hit.

use std::{sync::OnceLock, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use genai::{
    Client, ModelIden, ServiceTarget,
    chat::{
        CacheControl, ChatMessage, ChatOptions, ChatRequest, ContentPart, MessageContent,
        ReasoningEffort, Tool, ToolCall, ToolResponse,
    },
    resolver::{AuthData, Endpoint},
};
use serde_json::{Map, Value, json};

use super::{Backend, Fault, Provider, Request, endpoints::Target, response};
use crate::refusal::Refusal;
use deckhand_core::{
    answer::{Answer, Call, Message, Part},
    prompt,
    settings::ModelSettings,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// For servers that want no key, since genai insists on one.
const NO_KEY: &str = "none";

/// Providers refuse a message with no text.
const NO_TEXT: &str = "(no reply)";

/// Reading the system's certificates takes tens of milliseconds, so plain HTTP has a client without them.
#[derive(Default)]
pub struct Clients {
    plain: OnceLock<Result<Client, String>>,
    secure: OnceLock<Result<Client, String>>,
}

impl Clients {
    fn get(&self, is_secure: bool) -> Result<Client, String> {
        let build = || -> anyhow::Result<Client> {
            // A redirect would take the key to a host that nobody named.
            let http = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT);
            let http = if is_secure {
                http
            } else {
                http.tls_certs_only([])
            };
            Ok(Client::builder().with_reqwest(http.build()?).build()?)
        };
        let client = if is_secure { &self.secure } else { &self.plain };
        client
            .get_or_init(|| {
                build().map_err(|error| format!("cannot make an HTTP client: {error:#}"))
            })
            .clone()
    }
}

pub fn reasoning_effort(text: &str) -> Option<ReasoningEffort> {
    ReasoningEffort::from_keyword(text).or_else(|| text.parse().ok().map(ReasoningEffort::Budget))
}

pub struct Remote {
    client: Client,
    target: Target,
    settings: ModelSettings,
}

impl Remote {
    pub fn new(
        clients: &Clients,
        target: Target,
        settings: &ModelSettings,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            client: clients.get(target.url.scheme() == "https")?,
            target,
            settings: settings.clone(),
        })
    }

    fn service(&self) -> ServiceTarget {
        let Target {
            provider,
            name,
            url,
            key,
            ..
        } = &self.target;
        // genai would take an ending such as `-max` for an effort. The body has the true name, and a URL decodes this.
        let name = match ReasoningEffort::from_model_name(name) {
            (Some(_), stem) => format!("{stem}%2D{}", &name[stem.len() + 1..]),
            (None, _) => name.clone(),
        };
        ServiceTarget {
            endpoint: Endpoint::from_owned(url.as_str()),
            auth: AuthData::from_single(key.as_deref().unwrap_or(NO_KEY)),
            model: ModelIden::new(provider.facts().adapter, name),
        }
    }

    fn options(&self, request: &Request) -> ChatOptions {
        let (
            Target {
                provider,
                name,
                headers,
                ..
            },
            settings,
        ) = (&self.target, &self.settings);
        let effort = settings
            .reasoning_effort
            .as_deref()
            .and_then(reasoning_effort);
        let is_openais = matches!(provider, Provider::OpenAi | Provider::OpenAiResponses)
            && settings.base_url.is_none();
        let mut body = Map::new();
        let mut set = |field: &str, value: Value| body.insert(field.to_owned(), value);
        if *provider != Provider::Gemini {
            set("model", json!(name));
        }
        if settings.token_ids && provider.speaks_chat_completions() {
            set("logprobs", json!(true));
            set("return_token_ids", json!(true));
        }
        match (provider, &effort) {
            (Provider::OpenRouter, Some(ReasoningEffort::Budget(tokens))) => {
                set("reasoning", json!({"max_tokens": tokens}))
            }
            (Provider::OpenAiResponses, _) if !name.starts_with("gpt-4") => {
                set("include", json!(["reasoning.encrypted_content"]))
            }
            _ => None,
        };
        if *provider == Provider::OpenRouter && name.starts_with("anthropic/") {
            set("cache_control", json!({"type": "ephemeral"}));
        }
        body.extend(settings.extra_body.clone());
        ChatOptions {
            temperature: settings.temperature,
            max_tokens: settings.max_output_tokens,
            capture_raw_body: Some(true),
            capture_reasoning_content: Some(
                effort
                    .as_ref()
                    .is_some_and(|effort| !matches!(effort, ReasoningEffort::Zero)),
            ),
            reasoning_effort: effort,
            prompt_cache_key: is_openais.then(|| request.cache_key.to_owned()),
            extra_headers: Some(headers.clone().into()),
            extra_body: Some(body.into()),
            ..ChatOptions::default()
        }
    }

    fn chat(&self, request: &Request) -> ChatRequest {
        let mut messages: Vec<_> = request
            .messages
            .iter()
            .map(|message| self.message(message))
            .collect();
        if let (Provider::Anthropic, Some(last)) = (self.target.provider, messages.last_mut()) {
            last.options = Some(CacheControl::Ephemeral.into());
        }
        let tool = |tool: &prompt::Tool| {
            Tool::new(&tool.name)
                .with_description(&tool.description)
                .with_schema(tool.parameters.clone())
                .with_strict(false)
        };
        let tools = request
            .offers_tools
            .then(|| prompt::TOOLS.iter().map(tool).collect());
        ChatRequest {
            tools,
            ..ChatRequest::new(messages)
        }
    }

    fn message(&self, message: &Message) -> ChatMessage {
        match message {
            // As a block, since a plain string would change its shape while it carries the cache mark.
            Message::User(text) if self.target.provider == Provider::Anthropic => {
                ChatMessage::user(vec![ContentPart::from_custom(
                    json!({"type": "text", "text": text}),
                    None,
                )])
            }
            Message::User(text) => ChatMessage::user(text.as_ref()),
            Message::Assistant { asked, answer } => {
                ChatMessage::assistant(self.parts(answer, *asked == self.settings.name))
            }
            Message::Results(results) => {
                let result = |(call, text): &(&Call, &str)| {
                    ToolResponse::new(self.call_id(call), *text)
                        .with_fn_name(&call.name)
                        .into()
                };
                ChatMessage::tool(MessageContent::from_parts(
                    results.iter().map(result).collect::<Vec<ContentPart>>(),
                ))
            }
        }
    }

    fn parts(&self, answer: &Answer, is_own: bool) -> Vec<ContentPart> {
        let parts = answer.parts.iter().filter_map(|part| match part {
            Part::Text(text) => (!text.trim().is_empty()).then(|| ContentPart::Text(text.clone())),
            Part::Call(call) => Some(ContentPart::ToolCall(ToolCall {
                call_id: self.call_id(call),
                fn_name: call.name.clone(),
                fn_arguments: call
                    .arguments
                    .as_object()
                    .cloned()
                    .unwrap_or_default()
                    .into(),
                thought_signatures: None,
            })),
            _ if !is_own => None,
            Part::Reasoning(text) => Some(ContentPart::ReasoningContent(text.clone())),
            Part::Signature(signature) => Some(ContentPart::ThoughtSignature(signature.clone())),
            Part::Opaque(block) => Some(ContentPart::from_custom(
                block.clone(),
                Some(self.service().model),
            )),
        });
        let mut parts: Vec<_> = parts.collect();
        if !parts
            .iter()
            .any(|part| matches!(part, ContentPart::Text(_) | ContentPart::ToolCall(_)))
        {
            parts.push(ContentPart::Text(NO_TEXT.to_owned()));
        }
        parts
    }

    /// Anthropic refuses some characters that other providers put in their ids.
    fn call_id(&self, call: &Call) -> String {
        let is_refused = |c: char| {
            self.target.provider == Provider::Anthropic && !c.is_ascii_alphanumeric() && c != '-'
        };
        call.id.replace(is_refused, "_")
    }
}

impl Backend for Remote {
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>> {
        async {
            let result = self
                .client
                .exec_chat(
                    self.service(),
                    self.chat(request),
                    Some(&self.options(request)),
                )
                .await;
            response::read(&self.target, self.settings.token_ids, result)
        }
        .boxed()
    }
}
