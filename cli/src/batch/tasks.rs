//! Reads and checks a batch's file of tasks, one JSON object a line.

use std::{
    collections::{BTreeMap, HashMap},
    env,
    path::Path,
};

use anyhow::{Context, anyhow, bail, ensure};
use deckhand_proto::{flags, v1};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::{Map, Value};

use super::{BatchArgs, inputs::Digests};

/// What a line may have. Written out again it is the line's fingerprint, which must stay the same for a line of an
/// earlier version, and for one whose budgets have changed.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    task: String,
    id: Option<Value>,
    workdir: Option<String>,
    #[serde(default, deserialize_with = "scalars")]
    labels: BTreeMap<String, String>,
    image: Option<String>,
    setup: Option<String>,
    check: Option<String>,
    #[serde(alias = "copy_in", skip_serializing_if = "Option::is_none")]
    inputs: Option<Strings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    env: Option<Variables>,
    #[serde(skip_serializing)]
    max_steps: Option<u32>,
    #[serde(skip_serializing)]
    max_total_tokens: Option<u64>,
    #[serde(skip_serializing)]
    max_cost: Option<f64>,
    #[serde(alias = "max_time_seconds", skip_serializing)]
    max_time: Option<Value>,
    #[serde(alias = "max_command_time_seconds", skip_serializing)]
    max_command_time: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "inputs are a path, or a list of them")]
enum Strings {
    One(String),
    Many(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "env is an object, or a list of NAME=VALUE")]
enum Variables {
    Object(BTreeMap<String, Value>),
    List(Vec<String>),
}

/// A line, laid over the batch's flags.
pub struct Task {
    pub line: usize,
    /// Its own, or its number among the tasks.
    pub id: String,
    /// The same however the file is spelled and wherever the line moves; different for a repeated line.
    pub fingerprint: String,
    pub text: String,
    pub settings: v1::RunSettings,
    pub labels: BTreeMap<String, String>,
    /// Each as `LOCAL[:FOLDER]`.
    pub inputs: Vec<String>,
    pub inputs_digest: String,
}

/// If the service `is_local`, a working folder that is missing from this machine is refused.
pub fn read(args: &BatchArgs, is_local: bool) -> anyhow::Result<Vec<Task>> {
    let path = &args.tasks;
    let source = if path == "-" { "/dev/stdin" } else { path };
    let text = flags::text_file(source).map_err(anyhow::Error::msg)?;
    ensure!(
        !text.trim_start().starts_with('['),
        "{path} holds a JSON array; write one object a line, as `jq -c '.[]'` does"
    );
    let mut reader = Reader {
        args,
        is_local,
        line_of_id: HashMap::new(),
        repeats_of_content: HashMap::new(),
        digests: Digests::default(),
    };
    let mut tasks = Vec::new();
    for (line, json) in (1..).zip(text.lines()) {
        // Files that were joined with `cat` have a byte-order mark at the start of each.
        let json = json.trim_start_matches('\u{feff}').trim();
        if !json.is_empty() {
            let task = reader.task(json, line, tasks.len() + 1);
            tasks.push(task.with_context(|| format!("{path}, line {line}"))?);
        }
    }
    ensure!(
        !tasks.is_empty(),
        "{path} holds no task; write one a line, as {{\"task\": \"...\"}}"
    );
    Ok(tasks)
}

struct Reader<'a> {
    args: &'a BatchArgs,
    is_local: bool,
    line_of_id: HashMap<String, usize>,
    repeats_of_content: HashMap<String, u32>,
    digests: Digests,
}

impl Reader<'_> {
    fn task(&mut self, json: &str, line: usize, number: usize) -> anyhow::Result<Task> {
        let object: Map<String, Value> = serde_json::from_str(json)
            .map_err(|error| anyhow!("it is not a JSON object (column {})", error.column()))?;
        let fields: Fields = serde_path_to_error::deserialize(Value::from(object))?;
        ensure!(!fields.task.trim().is_empty(), "the task is empty");

        let content = serde_json::to_string(&fields)?;
        let repeats = self.repeats_of_content.entry(content.clone()).or_default();
        let fingerprint = format!("{content}{repeats}");
        *repeats += 1;

        let settings = settings(&fields, self.args.settings.clone())?;
        if let Some(folder) = &fields.workdir
            && self.is_local
            && settings.executor.is_none()
            && settings.image.is_none()
        {
            ensure!(
                Path::new(folder).is_dir(),
                "the working folder {folder:?} is missing"
            );
        }
        let mut inputs = self.args.copy_in.clone();
        match fields.inputs {
            Some(Strings::One(one)) => inputs.push(at_home(one)),
            Some(Strings::Many(many)) => inputs.extend(many.into_iter().map(at_home)),
            None => {}
        }
        let shared_labels = self.args.label.iter().cloned();
        Ok(Task {
            line,
            id: self.id(fields.id, line, number)?,
            fingerprint,
            text: fields.task,
            settings,
            labels: shared_labels.chain(fields.labels).collect(),
            inputs_digest: self.digests.of(&inputs)?,
            inputs,
        })
    }

    fn id(&mut self, given: Option<Value>, line: usize, number: usize) -> anyhow::Result<String> {
        let id = match given {
            None => number.to_string(),
            Some(Value::String(id)) => id,
            Some(Value::Number(id)) => id.to_string(),
            Some(_) => bail!("the id must be a string or a number"),
        };
        if let Some(first) = self.line_of_id.insert(id.clone(), line) {
            bail!("the id {id:.60?} is taken by line {first}");
        }
        Ok(id)
    }
}

fn settings(fields: &Fields, mut settings: v1::RunSettings) -> anyhow::Result<v1::RunSettings> {
    settings.workdir = fields.workdir.clone().or(settings.workdir);
    settings.image = fields.image.clone().or(settings.image);
    settings.setup = fields.setup.clone().or(settings.setup);
    settings.check = fields.check.clone().or(settings.check);
    settings.max_steps = fields.max_steps.or(settings.max_steps);
    settings.max_total_tokens = fields.max_total_tokens.or(settings.max_total_tokens);
    settings.max_cost = fields.max_cost.or(settings.max_cost);
    if let Some(time) = &fields.max_time {
        settings.max_time_seconds = Some(seconds(time).context("max_time")?);
    }
    if let Some(time) = &fields.max_command_time {
        settings.max_command_time_seconds = Some(seconds(time).context("max_command_time")?);
    }
    match &fields.env {
        Some(Variables::Object(variables)) => {
            for (name, value) in variables {
                ensure!(
                    !name.contains('='),
                    "{name:.60?} cannot be a variable's name"
                );
                let value = scalar(value).with_context(|| format!("the variable {name:.60?}"))?;
                settings.env.push(format!("{name}={value}"));
            }
        }
        Some(Variables::List(variables)) => settings.env.extend_from_slice(variables),
        None => {}
    }
    Ok(settings)
}

/// No shell has expanded a `~/` in the file.
fn at_home(path: String) -> String {
    match (path.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).display().to_string(),
        _ => path,
    }
}

/// An object whose values may be numbers too.
fn scalars<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let object = BTreeMap::<String, Value>::deserialize(deserializer)?;
    let entry = |(name, value)| Ok((name, scalar(&value).map_err(D::Error::custom)?));
    object.into_iter().map(entry).collect()
}

fn seconds(value: &Value) -> anyhow::Result<f64> {
    flags::seconds(&scalar(value)?).map_err(anyhow::Error::msg)
}

fn scalar(value: &Value) -> anyhow::Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => bail!("it must be a string or a number"),
    }
}
