//! Laying a request's settings over a run's own, with every check on a single value.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, time::Duration};

use deckhand_proto::{MAX_READ_BYTES, address::Address, v1};
use reqwest::header::{HeaderName, HeaderValue};

use crate::{model, secrets};
use deckhand_core::{
    answer,
    policy::Policy,
    settings::{Confirm, Dialect, ModelSettings, Price, Profile, Settings, TerminalSettings},
};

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

fn set<T>(own: &mut T, new: Option<T>) {
    if let Some(new) = new {
        *own = new;
    }
}

/// An empty text unsets.
fn set_text(own: &mut Option<String>, new: Option<String>) {
    set(
        own,
        new.map(|text| Some(text).filter(|text| !text.is_empty())),
    );
}

fn within<T: PartialOrd + Display>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, String> {
    match value {
        Some(value) if !range.contains(&value) => Err(format!(
            "--{name} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        )),
        value => Ok(value),
    }
}

fn time(name: &str, seconds: Option<f64>, least: Duration) -> Result<Option<Duration>, String> {
    let seconds = within(
        name,
        seconds,
        least.as_secs_f64()..=LONGEST_TIME.as_secs_f64(),
    )
    .map_err(|words| words + " seconds")?;
    Ok(seconds.map(Duration::from_secs_f64))
}

/// `values` are those of a proto enum from 1 on.
fn choice<T: Copy>(name: &str, number: Option<i32>, values: &[T]) -> Result<Option<T>, String> {
    let value = |number: i32| {
        values
            .get(usize::try_from(number).ok()?.checked_sub(1)?)
            .copied()
    };
    number
        .map(|number| {
            value(number).ok_or_else(|| format!("{number} is not a known value of {name}"))
        })
        .transpose()
}

pub fn overlay(mut own: Settings, mut new: v1::RunSettings) -> Result<Settings, String> {
    overlay_model(&mut own.model, &mut new)?;
    overlay_terminal(&mut own.terminal, &mut new)?;
    set(
        &mut own.dialect,
        choice(
            "dialect",
            new.dialect,
            &[Dialect::Json, Dialect::Xml, Dialect::Tools],
        )?,
    );
    set(
        &mut own.profile,
        choice(
            "profile",
            new.profile,
            &[Profile::Default, Profile::Terminus2],
        )?,
    );
    set(
        &mut own.compaction,
        choice("compaction", new.compaction, &[true, false])?,
    );
    set(
        &mut own.confirm,
        choice(
            "confirm",
            new.confirm,
            &[Confirm::Never, Confirm::Risky, Confirm::Always],
        )?,
    );
    set(&mut own.raw_content, new.raw_content);
    set_text(&mut own.policy, new.policy);
    Policy::new(own.confirm, own.policy.as_deref()).map_err(|error| error.to_string())?;
    set(&mut own.prompt_template, new.prompt_template.map(Some));
    if own
        .prompt_template
        .as_ref()
        .is_some_and(|template| !template.contains("{instruction}"))
    {
        return Err(
            "the prompt template has no {instruction}, so the model would never see its task"
                .to_owned(),
        );
    }

    let budgets = &mut own.budgets;
    set(
        &mut budgets.steps,
        within("max-steps", new.max_steps, 1..=u32::MAX)?,
    );
    budgets.tokens =
        within("max-total-tokens", new.max_total_tokens, 1..=u64::MAX)?.or(budgets.tokens);
    budgets.cost = within("max-cost", new.max_cost, 1e-9..=1e9)?.or(budgets.cost);
    budgets.time = time("max-time", new.max_time_seconds, SHORTEST_TIME)?.or(budgets.time);
    budgets.command_time = time(
        "max-command-time",
        new.max_command_time_seconds,
        SHORTEST_TIME,
    )?
    .or(budgets.command_time);
    Ok(own)
}

fn overlay_model(own: &mut ModelSettings, new: &mut v1::RunSettings) -> Result<(), String> {
    if let Some(name) = new.model.take().filter(|name| *name != own.name) {
        // What was said of one model, or of one provider's server, does not hold for another.
        (own.context_window, own.price) = (None, None);
        if name.split('/').next() != own.name.split('/').next() {
            (own.base_url, own.headers, own.extra_body) = Default::default();
        }
        own.name = name;
    }
    if own.name.is_empty() {
        return Err(
            "no model is named; pass --model PROVIDER/NAME or set DECKHAND_MODEL".to_owned(),
        );
    }
    set_text(&mut own.base_url, new.base_url.take());
    set_text(&mut own.reasoning_effort, new.reasoning_effort.take());
    if let Some(effort) = own
        .reasoning_effort
        .as_ref()
        .filter(|effort| model::reasoning_effort(effort).is_none())
    {
        return Err(format!(
            "{effort:?} is no reasoning effort; use none, minimal, low, medium, high, xhigh, max or a number"
        ));
    }
    own.temperature = within("temperature", new.temperature, 0.0..=100.0)?.or(own.temperature);
    own.max_output_tokens =
        within("max-output-tokens", new.max_output_tokens, 1..=u32::MAX)?.or(own.max_output_tokens);
    own.context_window =
        within("context-window", new.context_window, 1..=u32::MAX)?.or(own.context_window);
    own.price = new.price.as_deref().map(price).transpose()?.or(own.price);
    set(&mut own.token_ids, new.token_ids);
    set(
        &mut own.timeout,
        time("llm-timeout", new.llm_timeout_seconds, SHORTEST_TIME)?,
    );
    set(
        &mut own.retries,
        within("llm-retries", new.llm_retries, 0..=1000)?,
    );
    let body = new
        .extra_body
        .as_deref()
        .map(serde_json::from_str)
        .transpose();
    set(
        &mut own.extra_body,
        body.map_err(|error| format!("--extra-body must be a JSON object: {error}"))?,
    );
    if !own.extra_body.values().all(answer::is_storable) {
        return Err(format!(
            "--extra-body is nested past the limit of {} levels",
            answer::MAX_JSON_DEPTH
        ));
    }
    if own
        .extra_body
        .get("stream")
        .is_some_and(|stream| *stream != false)
    {
        return Err("--extra-body cannot ask for a stream".to_owned());
    }
    own.headers.extend(
        new.header
            .iter()
            .map(|line| header(line))
            .collect::<Result<Vec<_>, _>>()?,
    );
    Ok(())
}

fn header(line: &str) -> Result<(String, String), String> {
    let parts = line
        .split_once(':')
        .map(|(name, value)| (name.trim().to_lowercase(), value.trim().to_owned()));
    let parts = parts.filter(|(name, value)| {
        HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
    });
    let (name, value) = parts.ok_or("write a header on one line, as 'Name: value'")?;
    if !value.starts_with("env:")
        && (SECRET_HEADERS.contains(&name.as_str()) || secrets::are_in(&value))
    {
        return Err(format!(
            "a header is stored with its run; put the secret in a variable, and write '{name}: env:VARIABLE'"
        ));
    }
    Ok((name, value))
}

fn price(text: &str) -> Result<Price, String> {
    let read = || {
        let pairs = text.split(',').map(|pair| {
            let (name, dollars) = pair.split_once('=')?;
            Some((
                name.trim(),
                dollars
                    .trim()
                    .parse()
                    .ok()
                    .filter(|dollars| (0.0..1e9).contains(dollars))?,
            ))
        });
        let mut given: BTreeMap<_, f64> = pairs.collect::<Option<_>>()?;
        let (input, output) = (given.remove("input")?, given.remove("output")?);
        let [cache_read, cache_write] =
            ["cache_read", "cache_write"].map(|name| given.remove(name).unwrap_or(input));
        given.is_empty().then_some(Price {
            input,
            output,
            cache_read,
            cache_write,
        })
    };
    read().ok_or_else(|| "write --price in dollars for a million tokens, as input=3,output=15[,cache_read=0.3,cache_write=3.75]".to_owned())
}

fn overlay_terminal(own: &mut TerminalSettings, new: &mut v1::RunSettings) -> Result<(), String> {
    set_text(&mut own.executor, new.executor.take());
    own.executor
        .as_deref()
        .map(str::parse::<Address>)
        .transpose()
        .map_err(|error| error.to_string())?;
    let mut for_the_shell = new.env.iter().chain(&new.setup).chain(&new.check);
    if for_the_shell.any(|text| secrets::are_in(text)) {
        return Err(
            "--env, --setup and --check are stored with the run, so they cannot hold a key; \
                    put it in a file that the task reads"
                .to_owned(),
        );
    }
    for line in &new.env {
        let pair = line
            .split_once('=')
            .filter(|(name, _)| !name.is_empty() && !line.contains('\0'));
        let (name, value) =
            pair.ok_or_else(|| format!("write --env as NAME=VALUE, not {line:.60?}"))?;
        own.env.insert(name.to_owned(), value.to_owned());
    }
    set(&mut own.workdir, new.workdir.take());
    set(&mut own.user, new.user.take());
    set(&mut own.columns, within("columns", new.columns, 20..=1000)?);
    set(&mut own.rows, within("rows", new.rows, 5..=500)?);
    set(
        &mut own.output_limit,
        within(
            "output-limit",
            new.output_limit,
            100..=MAX_READ_BYTES as u32,
        )?,
    );
    set(
        &mut own.call_timeout,
        time("call-timeout", new.call_timeout_seconds, SHORTEST_TIME)?,
    );
    own.grace = time("grace", new.grace_seconds, Duration::ZERO)?.or(own.grace);
    set(&mut own.keep, new.keep);
    set(&mut own.release, new.release_terminal);
    if let Some(script) = [&new.setup, &new.check]
        .into_iter()
        .flatten()
        .find(|script| script.len() > MAX_SCRIPT_BYTES)
    {
        return Err(format!(
            "a script of {} bytes is over the limit of {MAX_SCRIPT_BYTES}",
            script.len()
        ));
    }
    set_text(&mut own.setup, new.setup.take());
    set_text(&mut own.check, new.check.take());
    set_text(&mut own.image, new.image.take());
    set_text(&mut own.cpu, new.cpu.take());
    set_text(&mut own.memory, new.memory.take());
    Ok(())
}
