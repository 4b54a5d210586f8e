//! Rules, as a TOML file gives them.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Deserializer, de::Error};
use wildmatch::WildMatch;

use super::shell::Invocation;

static BUILT_IN: LazyLock<Rules> = LazyLock::new(|| {
    Rules::parse(include_str!("built_in.toml")).expect("the tests use the built-in rules")
});

/// A policy file that cannot be read as rules.
#[derive(Debug, thiserror::Error)]
#[error("the policy is invalid at line {line}: {message}")]
pub struct InvalidPolicy {
    line: usize,
    message: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    built_in: Option<bool>,
    #[serde(default, rename = "rule")]
    own: Vec<Rule>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    Confirm,
    Abort,
}

/// It matches if every condition that it has holds.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    pub action: Action,
    /// One of these is the program's name.
    #[serde(default, deserialize_with = "globs")]
    program: Vec<WildMatch>,
    /// Each of these matches some argument.
    #[serde(default, deserialize_with = "regexes")]
    arguments: Vec<Regex>,
    /// One of these names a program whose output it takes.
    #[serde(default, deserialize_with = "globs")]
    fed_by: Vec<WildMatch>,
    /// One of these matches a file that it writes to with `>`.
    #[serde(default, deserialize_with = "regexes")]
    redirect: Vec<Regex>,
}

fn strings<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(from)? {
        Strings::One(one) => vec![one],
        Strings::Many(many) => many,
    })
}

fn globs<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<WildMatch>, D::Error> {
    Ok(strings(from)?
        .iter()
        .map(|glob| WildMatch::new(glob))
        .collect())
}

fn regexes<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Regex>, D::Error> {
    let compile = |text: &String| {
        Regex::new(text)
            .map_err(|_| D::Error::custom(format!("{text:?} is not a regular expression")))
    };
    strings(from)?.iter().map(compile).collect()
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, InvalidPolicy> {
        let text = text.trim_start_matches('\u{feff}');
        toml::from_str(text).map_err(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            InvalidPolicy {
                line: text[..offset].matches('\n').count() + 1,
                message: error.message().trim().to_owned(),
            }
        })
    }

    pub fn can_abort(&self) -> bool {
        self.own.iter().any(|rule| rule.action == Action::Abort)
    }

    pub fn first_match(&self, invocation: &Invocation) -> Option<&Rule> {
        let built_in = if self.built_in == Some(false) {
            &[][..]
        } else {
            &BUILT_IN.own
        };
        self.own
            .iter()
            .chain(built_in)
            .find(|rule| rule.matches(invocation))
    }
}

impl Rule {
    fn matches(&self, invocation: &Invocation) -> bool {
        let Invocation {
            fed_by, redirects, ..
        } = invocation;
        let is_named =
            |globs: &[WildMatch], name: &str| globs.iter().any(|glob| glob.matches(name));
        (self.program.is_empty() || is_named(&self.program, invocation.program()))
            && self.arguments.iter().all(|regex| {
                invocation
                    .arguments()
                    .iter()
                    .any(|word| regex.is_match(word))
            })
            && (self.fed_by.is_empty() || fed_by.iter().any(|name| is_named(&self.fed_by, name)))
            && (self.redirect.is_empty()
                || self
                    .redirect
                    .iter()
                    .any(|regex| redirects.iter().any(|file| regex.is_match(file))))
    }
}
