//! Reads and checks a batch's file of tasks, one JSON object a line.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

use anyhow::{Context, anyhow, bail, ensure};
use deckhand_proto::flags;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    pub task: String,
    id: Option<Value>,
    pub workdir: Option<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub image: Option<String>,
    pub setup: Option<String>,
    pub check: Option<String>,
}

pub struct Task {
    pub fields: Fields,
    pub line: usize,
    /// Its own, or its number among the tasks.
    pub id: String,
    /// The same however the file is spelled and wherever the line moves; different for a repeated line.
    pub fingerprint: String,
}

/// With `workdirs_are_local`, a working folder that is missing from this machine is refused.
pub fn read(path: &str, workdirs_are_local: bool) -> anyhow::Result<Vec<Task>> {
    let text = flags::text_file(path).map_err(anyhow::Error::msg)?;
    let mut tasks = Vec::new();
    let mut line_of_id = HashMap::new();
    let mut repeats_of_content = HashMap::<String, u32>::new();
    for (line, json) in (1..).zip(text.lines()) {
        if json.trim().is_empty() {
            continue;
        }
        let place = || format!("{path}, line {line}");
        let fields = parse(json, workdirs_are_local).with_context(place)?;
        let id = match given_id(&fields).with_context(place)? {
            Some(id) => {
                if let Some(first) = line_of_id.get(&id) {
                    bail!("{}: the id {id:?} is taken by line {first}", place());
                }
                line_of_id.insert(id.clone(), line);
                id
            }
            None => (tasks.len() + 1).to_string(),
        };
        let content = serde_json::to_string(&fields)?;
        let repeats = repeats_of_content.entry(content.clone()).or_default();
        let fingerprint = format!("{content}{repeats}");
        *repeats += 1;
        tasks.push(Task {
            fields,
            line,
            id,
            fingerprint,
        });
    }
    ensure!(
        !tasks.is_empty(),
        "{path} holds no task; write one a line, as {{\"task\": \"...\"}}"
    );
    Ok(tasks)
}

fn parse(line: &str, workdirs_are_local: bool) -> anyhow::Result<Fields> {
    let object: Map<String, Value> = serde_json::from_str(line)
        .map_err(|error| anyhow!("it is not a JSON object (column {})", error.column()))?;
    let fields: Fields = serde_json::from_value(object.into())?;
    ensure!(!fields.task.trim().is_empty(), "the task is empty");
    if let Some(folder) = &fields.workdir
        && workdirs_are_local
        && fields.image.is_none()
    {
        ensure!(
            Path::new(folder).is_dir(),
            "the working folder {folder:?} is missing"
        );
    }
    Ok(fields)
}

fn given_id(fields: &Fields) -> anyhow::Result<Option<String>> {
    match &fields.id {
        None => Ok(None),
        Some(Value::String(id)) => Ok(Some(id.clone())),
        Some(Value::Number(id)) => Ok(Some(id.to_string())),
        Some(_) => bail!("the id must be a string or a number"),
    }
}
