//! A file of tasks, one JSON object a line.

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

/// With `is_here`, working folders are on this machine.
pub fn read(path: &str, is_here: bool) -> anyhow::Result<Vec<Task>> {
    let text = flags::text_file(path).map_err(|words| anyhow!(words))?;
    let (mut tasks, mut ids, mut repeats) =
        (Vec::new(), HashMap::new(), HashMap::<String, u32>::new());
    for (line, text) in (1..)
        .zip(text.lines())
        .filter(|(_, text)| !text.trim().is_empty())
    {
        let (fields, id) = parse(text, is_here).with_context(|| format!("{path}, line {line}"))?;
        if let Some((id, first)) = id
            .as_ref()
            .and_then(|id| Some((id, ids.insert(id.clone(), line)?)))
        {
            bail!("{path}, line {line}: the id {id:?} is taken by line {first}");
        }
        let content = serde_json::to_string(&fields)?;
        let repeat = repeats
            .entry(content.clone())
            .and_modify(|count| *count += 1)
            .or_default();
        let id = id.unwrap_or_else(|| (tasks.len() + 1).to_string());
        tasks.push(Task {
            fields,
            line,
            id,
            fingerprint: format!("{content}{repeat}"),
        });
    }
    ensure!(
        !tasks.is_empty(),
        "{path} holds no task; write one a line, as {{\"task\": \"...\"}}"
    );
    Ok(tasks)
}

fn parse(line: &str, is_here: bool) -> anyhow::Result<(Fields, Option<String>)> {
    let object: Map<String, Value> = serde_json::from_str(line)
        .map_err(|error| anyhow!("it is not a JSON object (column {})", error.column()))?;
    let fields: Fields = serde_json::from_value(object.into())?;
    ensure!(!fields.task.trim().is_empty(), "the task is empty");
    if let Some(folder) = fields
        .workdir
        .as_ref()
        .filter(|_| is_here && fields.image.is_none())
    {
        ensure!(
            Path::new(folder).is_dir(),
            "the working folder {folder:?} is missing"
        );
    }
    let id = match &fields.id {
        None => None,
        Some(Value::String(id)) => Some(id.clone()),
        Some(Value::Number(id)) => Some(id.to_string()),
        Some(_) => bail!("the id must be a string or a number"),
    };
    Ok((fields, id))
}
