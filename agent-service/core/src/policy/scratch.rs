//! The variables that hold what `mktemp` made, which may be removed without a question.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use super::shell::Invocation;
use crate::reply::Command;

/// What such a variable is read as.
const FOLDER: &str = "/tmp/tmp.XXXXXXXXXX";

/// `NAME=`, which may be followed by nothing but a call of `mktemp`; or a name that a loop or `read` sets.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let mktemp = r#"(?<mktemp>"?(?:\$\(mktemp\b[^()|;&`]*\)|`mktemp\b[^()|;&`]*`)"?(?:[\s;&]|$))?"#;
    let pattern = format!(r"\b(?<name>\w+)\+?={mktemp}|\b(?:for|read(?: +-\w+)*) +(?<other>\w+)");
    Regex::new(&pattern).expect("the tests use it")
});

#[derive(Default)]
pub struct Scratch {
    /// For each variable that is set, whether only `mktemp` ever sets it.
    variables: HashMap<String, bool>,
}

impl Scratch {
    pub fn in_commands<'a>(commands: impl Iterator<Item = &'a Command>) -> Self {
        let mut variables = HashMap::new();
        for found in commands.flat_map(|command| ASSIGNMENT.captures_iter(&command.keystrokes)) {
            if let Some(name) = found.name("name").or(found.name("other")) {
                let is_scratch = variables.entry(name.as_str().to_owned()).or_insert(true);
                *is_scratch &= found.name("mktemp").is_some();
            }
        }
        Self { variables }
    }

    /// Only a variable that is a whole word counts. If it turns out to be empty, `"$dir"/*` is the root.
    pub fn expand(&self, mut invocation: Invocation) -> Invocation {
        if invocation.program() != "rm" {
            return invocation;
        }
        for word in &mut invocation.words {
            let name = word
                .strip_prefix('$')
                .map(|name| name.trim_matches(['{', '}', ':', '?', '/']));
            if name.is_some_and(|name| self.variables.get(name) == Some(&true)) {
                FOLDER.clone_into(word);
            }
        }
        invocation
    }
}
