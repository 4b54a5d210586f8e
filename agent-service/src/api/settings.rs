//! Laying a request's settings over a run's own, with every check on a single value.

use std::{fmt::Display, ops::RangeInclusive, time::Duration};

use deckhand_core::{
    answer,
    policy::Policy,
    settings::{
        Budgets, Confirm, Dialect, ModelSettings, Network, Price, Profile, Settings,
        TerminalSettings,
    },
};
use deckhand_proto::{MAX_READ_BYTES, address::Address, flags, v1};
use prost::Message;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use crate::{model, refusal::Refusal, runs::Overrides, secrets};

const LONGEST_TIME: Duration = Duration::from_secs(365 * 86_400);
const SHORTEST_TIME: Duration = Duration::from_millis(1);
const MAX_SCRIPT_BYTES: usize = 100 << 10;

/// Headers that always hold a secret.
const SECRET_HEADERS: [&str; 6] = [
    "authorization",
    "proxy-authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "cookie",
];

impl Overrides for v1::RunSettings {
    fn size_in_bytes(&self) -> usize {
        self.encoded_len()
    }

    fn sets_workdir(&self) -> bool {
        self.workdir.is_some()
    }

    fn apply(mut self, mut own: Settings) -> Result<Settings, Refusal> {
        overlay_model(&mut own.model, &mut self)?;
        overlay_terminal(&mut own.terminal, &mut self)?;
        overlay_workspace(&mut own.terminal, &mut self)?;
        overlay_budgets(&mut own.budgets, &self)?;
        set(&mut own.dialect, self.dialect.map(dialect).transpose()?);
        set(&mut own.profile, self.profile.map(profile).transpose()?);
        set(
            &mut own.compaction,
            self.compaction.map(compaction).transpose()?,
        );
        set(&mut own.confirm, self.confirm.map(confirm).transpose()?);
        own.compaction_reserve = self.compaction_reserve.or(own.compaction_reserve);
        set(&mut own.max_unusable_replies, self.max_unusable_replies);
        set(&mut own.raw_content, self.raw_content);
        set_text(&mut own.policy, self.policy);
        Policy::new(own.confirm, own.policy.as_deref()).map_err(invalid)?;
        if let Some(template) = self.prompt_template {
            if !template.contains("{instruction}") {
                return Err(invalid(
                    "the prompt template has no {instruction}, so the model would never see its task",
                ));
            }
            own.prompt_template = Some(template);
        }
        Ok(own)
    }
}

fn overlay_budgets(own: &mut Budgets, new: &v1::RunSettings) -> Result<(), Refusal> {
    let steps = within("max-steps", new.max_steps, 1..=u32::MAX)?;
    let tokens = within("max-total-tokens", new.max_total_tokens, 1..=u64::MAX)?;
    let cost = within("max-cost", new.max_cost, 1e-9..=1e9)?;
    let total_time = time("max-time", new.max_time_seconds, SHORTEST_TIME)?;
    let command_time = time(
        "max-command-time",
        new.max_command_time_seconds,
        SHORTEST_TIME,
    )?;
    set(&mut own.steps, steps);
    own.tokens = tokens.or(own.tokens);
    own.cost = cost.or(own.cost);
    own.time = total_time.or(own.time);
    own.command_time = command_time.or(own.command_time);
    Ok(())
}

fn overlay_model(own: &mut ModelSettings, new: &mut v1::RunSettings) -> Result<(), Refusal> {
    if let Some(name) = new.model.take() {
        change_model(own, model::full_name(&name));
    }
    if own.name.is_empty() {
        return Err(invalid(
            "no model is named; pass --model PROVIDER/NAME or set DECKHAND_MODEL",
        ));
    }
    set_text(&mut own.base_url, new.base_url.take());
    set_text(&mut own.reasoning_effort, new.reasoning_effort.take());
    if let Some(effort) = &own.reasoning_effort
        && model::reasoning_effort(effort).is_none()
    {
        return Err(invalid(format!(
            "{effort:?} is no reasoning effort; use none, minimal, low, medium, high, xhigh, max or a number"
        )));
    }
    let temperature = within("temperature", new.temperature, 0.0..=100.0)?;
    let max_output_tokens = within("max-output-tokens", new.max_output_tokens, 1..=u32::MAX)?;
    let context_window = within("context-window", new.context_window, 1..=u32::MAX)?;
    let timeout = time("llm-timeout", new.llm_timeout_seconds, SHORTEST_TIME)?;
    let retries = within("llm-retries", new.llm_retries, 0..=1000)?;
    let outage = time("llm-outage", new.llm_outage_seconds, Duration::ZERO)?;
    own.temperature = temperature.or(own.temperature);
    own.max_output_tokens = max_output_tokens.or(own.max_output_tokens);
    own.context_window = context_window.or(own.context_window);
    set(&mut own.timeout, timeout);
    set(&mut own.retries, retries);
    own.outage = if retries.is_some() {
        None
    } else {
        outage.or(own.outage)
    };
    set(&mut own.vision, new.vision.map(vision).transpose()?);
    own.stream = new.stream.or(own.stream);
    own.send_blank_replies = new.send_blank_replies.or(own.send_blank_replies);
    set(&mut own.token_ids, new.token_ids);
    set(&mut own.interleaved_thinking, new.interleaved_thinking);
    if let Some(text) = &new.price {
        let malformed = || {
            invalid(
                "write --price in dollars for a million tokens, \
                 as input=3,output=15[,cache_read=0.3,cache_write=3.75]",
            )
        };
        own.price = Some(Price::parse(text).ok_or_else(malformed)?);
    }
    if let Some(text) = &new.extra_body {
        own.extra_body = extra_body(text)?;
    }
    for line in &new.header {
        let (name, value) = header(line)?;
        own.headers.insert(name, value);
    }
    Ok(())
}

/// What was said of one model, or of one provider's server, does not hold for another.
fn change_model(own: &mut ModelSettings, name: String) {
    if name != own.name {
        own.context_window = None;
        own.price = None;
        own.vision = None;
    }
    if name.split('/').next() != own.name.split('/').next() {
        own.base_url = None;
        own.headers.clear();
        own.extra_body.clear();
    }
    own.name = name;
}

fn extra_body(text: &str) -> Result<Map<String, Value>, Refusal> {
    let body: Map<_, _> = serde_json::from_str(text)
        .map_err(|error| invalid(format!("--extra-body must be a JSON object: {error}")))?;
    if !body.values().all(answer::is_storable) {
        return Err(invalid(format!(
            "--extra-body is nested past the limit of {} levels",
            answer::MAX_JSON_DEPTH
        )));
    }
    if body
        .get("stream")
        .is_some_and(|stream| !stream.is_boolean())
    {
        return Err(invalid("the stream in --extra-body must be true or false"));
    }
    Ok(body)
}

fn header(line: &str) -> Result<(String, String), Refusal> {
    let malformed = || invalid("write a header on one line, as 'Name: value'");
    let (name, value) = line.split_once(':').ok_or_else(malformed)?;
    let name = name.trim().to_lowercase();
    let value = value.trim();
    if HeaderName::try_from(&name).is_err() || HeaderValue::try_from(value).is_err() {
        return Err(malformed());
    }
    let is_secret = SECRET_HEADERS.contains(&name.as_str()) || secrets::are_in(value);
    if is_secret && !value.starts_with("env:") {
        return Err(invalid(format!(
            "a header is stored with its run; put the secret in a variable, and write '{name}: env:VARIABLE'"
        )));
    }
    Ok((name, value.to_owned()))
}

fn overlay_terminal(own: &mut TerminalSettings, new: &mut v1::RunSettings) -> Result<(), Refusal> {
    set_text(&mut own.executor, new.executor.take());
    if let Some(address) = &own.executor {
        address.parse::<Address>().map_err(invalid)?;
    }
    for line in &new.env {
        let (name, value) = variable(line)?;
        own.env.insert(name.to_owned(), value.to_owned());
    }
    for script in new.setup.iter().chain(&new.check) {
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(invalid(format!(
                "a script of {} bytes is over the limit of {MAX_SCRIPT_BYTES}",
                script.len()
            )));
        }
    }
    let columns = within("columns", new.columns, 20..=1000)?;
    let rows = within("rows", new.rows, 5..=500)?;
    let output_limit = within(
        "output-limit",
        new.output_limit,
        100..=MAX_READ_BYTES as u32,
    )?;
    let call_timeout = time("call-timeout", new.call_timeout_seconds, SHORTEST_TIME)?;
    let grace = time("grace", new.grace_seconds, Duration::ZERO)?;
    set(&mut own.columns, columns);
    set(&mut own.rows, rows);
    set(&mut own.output_limit, output_limit);
    set(&mut own.call_timeout, call_timeout);
    own.grace = grace.or(own.grace);
    set(&mut own.workdir, new.workdir.take());
    set(&mut own.user, new.user.take());
    set(&mut own.keep, new.keep);
    set(&mut own.release, new.release_terminal);
    set(&mut own.login, new.login);
    set(&mut own.send_batches, new.send_batches);
    set(&mut own.leave_running, new.leave_running);
    set_text(&mut own.setup, new.setup.take());
    set_text(&mut own.check, new.check.take());
    set_text(&mut own.image, new.image.take());
    set_text(&mut own.cpu, new.cpu.take());
    set_text(&mut own.memory, new.memory.take());
    Ok(())
}

fn overlay_workspace(own: &mut TerminalSettings, new: &mut v1::RunSettings) -> Result<(), Refusal> {
    set(&mut own.sandbox, new.sandbox);
    set(&mut own.network, new.network.map(network).transpose()?);
    set(
        &mut own.checkpoint,
        new.checkpoint.map(checkpoint).transpose()?,
    );
    for mount in new.mount.drain(..) {
        if !own.mounts.contains(&mount) {
            own.mounts.push(mount);
        }
    }
    if let Some(text) = &new.checkpoint_limit {
        let bytes =
            flags::bytes(text).map_err(|error| invalid(format!("--checkpoint-limit: {error}")))?;
        own.checkpoint_limit = Some(bytes);
    }
    Ok(())
}

fn variable(line: &str) -> Result<(&str, &str), Refusal> {
    match line.split_once('=') {
        Some((name, value)) if !name.is_empty() && !line.contains('\0') => Ok((name, value)),
        _ => {
            let line = secrets::redact(line);
            Err(invalid(format!(
                "write --env as NAME=VALUE, not {line:.60?}"
            )))
        }
    }
}

fn dialect(number: i32) -> Result<Dialect, Refusal> {
    match number.try_into() {
        Ok(v1::Dialect::Json) => Ok(Dialect::Json),
        Ok(v1::Dialect::Xml) => Ok(Dialect::Xml),
        Ok(v1::Dialect::Tools) => Ok(Dialect::Tools),
        Ok(v1::Dialect::Unspecified) | Err(_) => Err(unknown("dialect", number)),
    }
}

fn profile(number: i32) -> Result<Profile, Refusal> {
    match number.try_into() {
        Ok(v1::Profile::Default) => Ok(Profile::Default),
        Ok(v1::Profile::Terminus2) => Ok(Profile::Terminus2),
        Ok(v1::Profile::Unspecified) | Err(_) => Err(unknown("profile", number)),
    }
}

fn compaction(number: i32) -> Result<bool, Refusal> {
    match number.try_into() {
        Ok(v1::Compaction::On) => Ok(true),
        Ok(v1::Compaction::Off) => Ok(false),
        Ok(v1::Compaction::Unspecified) | Err(_) => Err(unknown("compaction", number)),
    }
}

fn vision(number: i32) -> Result<Option<bool>, Refusal> {
    match number.try_into() {
        Ok(v1::Vision::Auto) => Ok(None),
        Ok(v1::Vision::On) => Ok(Some(true)),
        Ok(v1::Vision::Off) => Ok(Some(false)),
        Ok(v1::Vision::Unspecified) | Err(_) => Err(unknown("vision", number)),
    }
}

fn network(number: i32) -> Result<Network, Refusal> {
    match number.try_into() {
        Ok(v1::Network::None) => Ok(Network::None),
        Ok(v1::Network::Private) => Ok(Network::Private),
        Ok(v1::Network::Host) => Ok(Network::Host),
        Ok(v1::Network::Unspecified) | Err(_) => Err(unknown("network", number)),
    }
}

fn checkpoint(number: i32) -> Result<bool, Refusal> {
    match number.try_into() {
        Ok(v1::Checkpoint::On) => Ok(true),
        Ok(v1::Checkpoint::Off) => Ok(false),
        Ok(v1::Checkpoint::Unspecified) | Err(_) => Err(unknown("checkpoint", number)),
    }
}

fn confirm(number: i32) -> Result<Confirm, Refusal> {
    match number.try_into() {
        Ok(v1::Confirm::Never) => Ok(Confirm::Never),
        Ok(v1::Confirm::Risky) => Ok(Confirm::Risky),
        Ok(v1::Confirm::Always) => Ok(Confirm::Always),
        Ok(v1::Confirm::Deny) => Ok(Confirm::Deny),
        Ok(v1::Confirm::Unspecified) | Err(_) => Err(unknown("confirm", number)),
    }
}

fn unknown(name: &str, number: i32) -> Refusal {
    invalid(format!("{number} is not a known value of {name}"))
}

fn invalid(message: impl Display) -> Refusal {
    Refusal::Invalid(message.to_string())
}

fn set<T>(own: &mut T, new: Option<T>) {
    if let Some(new) = new {
        *own = new;
    }
}

/// An empty text unsets.
fn set_text(own: &mut Option<String>, new: Option<String>) {
    if let Some(text) = new {
        *own = Some(text).filter(|text| !text.is_empty());
    }
}

fn within<T: PartialOrd + Display>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, Refusal> {
    match value {
        Some(value) if !range.contains(&value) => Err(invalid(format!(
            "--{name} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        ))),
        value => Ok(value),
    }
}

fn time(name: &str, seconds: Option<f64>, least: Duration) -> Result<Option<Duration>, Refusal> {
    let range = least.as_secs_f64()..=LONGEST_TIME.as_secs_f64();
    match within(name, seconds, range) {
        Ok(seconds) => Ok(seconds.map(Duration::from_secs_f64)),
        Err(refusal) => Err(invalid(format!("{refusal} seconds"))),
    }
}
