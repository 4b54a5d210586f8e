//! Telling the operator's receivers when a run stops, as Standard Webhooks specifies.
//!
//! The journal queues a webhook with the stop itself. Each receiver has a loop of its own here, so one that is dead
//! holds up neither a run nor another receiver. A webhook leaves the queue only once it is delivered or too old.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, ensure};
use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use deckhand_core::{
    event::rfc3339,
    run::{State, Summary},
};
use futures::future::join_all;
use reqwest::{Url, header::CONTENT_TYPE, redirect::Policy};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    journal::{self, DELIVERY_LIFE, Delivery, Journal, Receiver, ago, now_ms},
    overview,
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// After this long, a try that a crash cut off is made again.
const LEASE: Duration = Duration::from_secs(15);

const POLL: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(600);
const SENDS_AT_ONCE: usize = 16;
const MIN_SECRET_BYTES: usize = 24;

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Webhooks")]
pub struct WebhookArgs {
    /// Tell this URL whenever a run, or a run of that team, stops or needs someone.
    #[arg(
        long,
        env = "DECKHAND_WEBHOOK",
        value_name = "[TEAM=]URL",
        value_delimiter = ' ',
        hide_env_values = true
    )]
    webhook: Vec<String>,
    /// Signs them: whsec_ and the output of `openssl rand -base64 32`.
    #[arg(
        long,
        env = "DECKHAND_WEBHOOK_SECRET",
        value_name = "SECRET",
        hide_env_values = true
    )]
    webhook_secret: Option<String>,
}

struct Target {
    url: Url,
    receiver: Receiver,
}

pub struct Webhooks {
    targets: Vec<Target>,
    key: hmac::Key,
    client: reqwest::Client,
    /// Where people reach the console.
    console: Option<Url>,
}

impl FromStr for Target {
    type Err = anyhow::Error;

    /// An error does not quote the URL, which may hold a secret.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (team, url) = match text.split_once('=') {
            Some((team, url)) if !team.contains([':', '/']) => (Some(team.to_owned()), url),
            _ => (None, text),
        };
        let url = Url::parse(url).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("write --webhook as https://HOST/PATH or TEAM=https://HOST/PATH")?;
        let id = blake3::hash(url.as_str().as_bytes()).to_string();
        Ok(Self {
            url,
            receiver: Receiver { id, team },
        })
    }
}

impl Webhooks {
    pub fn new(args: WebhookArgs, console: Option<Url>) -> anyhow::Result<Option<Self>> {
        let given = args.webhook.iter().filter(|text| !text.is_empty());
        let targets: Vec<Target> = given.map(|text| text.parse()).collect::<Result<_, _>>()?;
        if targets.is_empty() {
            return Ok(None);
        }
        let secret = args
            .webhook_secret
            .context("webhooks are signed; pass --webhook-secret or set DECKHAND_WEBHOOK_SECRET")?;
        let client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(Policy::none())
            .build()?;
        Ok(Some(Self {
            targets,
            key: key(&secret)?,
            client,
            console,
        }))
    }

    pub fn receivers(&self) -> Vec<Receiver> {
        let targets = self.targets.iter();
        targets.map(|target| target.receiver.clone()).collect()
    }

    /// It never ends.
    pub async fn keep_delivering(&self, journal: &Journal) {
        let loops = self.targets.iter().map(async |target| {
            loop {
                match self.deliver_due(journal, target).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::warn!("cannot read the webhooks that are due: {error}"),
                }
                sleep(POLL).await;
            }
        });
        join_all(loops).await;
    }

    /// Returns whether any was delivered.
    async fn deliver_due(
        &self,
        journal: &Journal,
        target: &Target,
    ) -> Result<bool, journal::Error> {
        let receiver = &target.receiver.id;
        let due = journal
            .claim_deliveries(receiver, SENDS_AT_ONCE, LEASE)
            .await?;
        let tries = due
            .iter()
            .map(|delivery| self.deliver(journal, target, delivery));
        let results: Result<Vec<_>, _> = join_all(tries).await.into_iter().collect();
        Ok(results?.contains(&true))
    }

    async fn deliver(
        &self,
        journal: &Journal,
        target: &Target,
        delivery: &Delivery,
    ) -> Result<bool, journal::Error> {
        let receiver = &target.receiver.id;
        let Delivery { id, tries, .. } = delivery;
        let Err(error) = self.send(&target.url, delivery).await else {
            journal.remove_delivery(receiver, id).await?;
            return Ok(true);
        };
        let host = target.url.host_str().unwrap_or_default();
        if delivery.created_ms < ago(DELIVERY_LIFE) {
            tracing::error!("gave up the webhook {id} to {host}: {error:#}");
            journal.remove_delivery(receiver, id).await?;
            return Ok(false);
        }
        if *tries == 0 {
            tracing::warn!("the webhook {id} to {host} will be tried again: {error:#}");
        }
        let pause = Duration::from_secs(2_u64.saturating_pow(*tries)).min(MAX_PAUSE);
        journal.postpone_delivery(receiver, id, pause).await?;
        Ok(false)
    }

    async fn send(&self, url: &Url, delivery: &Delivery) -> anyhow::Result<()> {
        let run = overview::read(&delivery.overview)?;
        let body = self.payload(&run, delivery.created_ms).to_string();
        let timestamp = now_ms() / 1000;
        let request = self
            .client
            .post(url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &delivery.id)
            .header("webhook-timestamp", timestamp)
            .header(
                "webhook-signature",
                sign(&self.key, &delivery.id, timestamp, &body),
            )
            .body(body);
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }

    fn payload(&self, run: &Summary, stopped_ms: i64) -> Value {
        let outcome = run.outcome();
        let name = outcome.map_or("stopped", |outcome| outcome.name());
        let detail = match &run.state {
            State::Stopped(stop) => stop.detail.as_str(),
            State::Queued | State::Running => "",
        };
        // Null if the batch is too large for an overview.
        let pending = run
            .pending_commands
            .as_ref()
            .map(|commands| Vec::from_iter(commands.iter().map(|command| &command.keystrokes)));
        let mut data = json!({
            "run_id": run.run_id,
            "team": run.team,
            "started_by": run.created_by,
            "task": run.task,
            "model": run.model,
            "labels": run.labels,
            "run_outcome": name,
            "reason": outcome.and_then(|outcome| outcome.reason()),
            "detail": detail,
            "steps_used": run.steps,
            "cost_usd": run.usage.cost,
            "check_passed": run.checked.as_ref().map(|checked| checked.passed),
            "pending_commands": pending,
        });
        if let Some(console) = &self.console {
            data["url"] = json!(format!("{console}runs/{}", run.run_id));
        }
        json!({
            "type": format!("run.{name}"),
            "timestamp": rfc3339(stopped_ms as u64),
            "data": data,
        })
    }
}

fn key(secret: &str) -> anyhow::Result<hmac::Key> {
    let encoded = secret.trim().trim_start_matches("whsec_");
    let bytes = BASE64_STANDARD.decode(encoded).ok();
    let bytes = bytes.filter(|bytes| bytes.len() >= MIN_SECRET_BYTES);
    let bytes = bytes.with_context(|| {
        format!(
            "--webhook-secret is whsec_ and at least {MIN_SECRET_BYTES} bytes in base64; \
             make them with `openssl rand -base64 32`"
        )
    })?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn sign(key: &hmac::Key, id: &str, timestamp: u64, body: &str) -> String {
    let tag = hmac::sign(key, format!("{id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}
