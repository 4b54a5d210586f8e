//! A policy's rules: reading them from TOML, and matching them against a program that a script starts.

use std::sync::LazyLock;

use regex::Regex;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IntoDeserializer},
};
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
    pub message: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    /// Whether the built-in rules apply after the file's own. They do unless this is false.
    built_in: Option<bool>,
    #[serde(default, rename = "rule")]
    own: Vec<Rule>,
}

/// From the most lenient to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    Confirm,
    Deny,
    Abort,
}

/// What a terminal's commands can harm, and so which of the built-in rules apply.
#[derive(Clone, Copy)]
pub enum Reach {
    /// A sandbox with no network.
    Nothing,
    /// A sandbox with one.
    Network,
    Anything,
}

/// The built-in rules about what lies outside a sandbox.
const OVER_THE_NETWORK: [&str; 1] = ["force push"];

/// A rule matches if all its conditions hold. A condition that is left out always holds.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    #[serde(deserialize_with = "action_in_any_case")]
    pub action: Action,
    /// One of these is the program's name.
    #[serde(default, deserialize_with = "globs")]
    program: Vec<WildMatch>,
    /// Each of these matches some argument.
    #[serde(default, deserialize_with = "regexes")]
    arguments: Vec<Regex>,
    /// It has arguments that are not options, and each of those matches one of these.
    #[serde(default, deserialize_with = "regexes")]
    operands: Vec<Regex>,
    /// Each of these matches its words, with a space between each two.
    #[serde(default, deserialize_with = "regexes")]
    line: Vec<Regex>,
    /// None of these matches any argument.
    #[serde(default, deserialize_with = "regexes")]
    unless: Vec<Regex>,
    /// One of these names a program whose output it takes.
    #[serde(default, deserialize_with = "globs")]
    fed_by: Vec<WildMatch>,
    /// One of these matches a file that it writes to with `>`.
    #[serde(default, deserialize_with = "regexes")]
    redirect: Vec<Regex>,
}

fn action_in_any_case<'de, D: Deserializer<'de>>(from: D) -> Result<Action, D::Error> {
    let name = String::deserialize(from)?.trim().to_lowercase();
    Action::deserialize(name.into_deserializer())
}

/// A field may be one string, or a list of them.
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
    let globs = strings(from)?;
    Ok(globs.iter().map(|glob| WildMatch::new(glob)).collect())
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
        // Some editors begin a file with a byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        toml::from_str(text).map_err(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            InvalidPolicy {
                line: text[..offset].matches('\n').count() + 1,
                message: error.message().trim().to_owned(),
            }
        })
    }

    /// At least `Confirm`, which is the strictest of the built-in rules.
    pub fn strictest_action(&self) -> Action {
        let actions = self.own.iter().map(|rule| rule.action);
        actions.fold(Action::Confirm, Action::max)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.in_order(Reach::Anything)
            .map(|rule| rule.name.as_str())
    }

    /// A rule that a person has `allowed` asks for no approval, though a later one that matches still does.
    pub fn first_match(
        &self,
        invocation: &Invocation,
        reach: Reach,
        allowed: &[String],
    ) -> Option<&Rule> {
        let asks = |rule: &Rule| rule.action == Action::Confirm;
        let mut matching = self.in_order(reach).filter(|rule| rule.matches(invocation));
        let first = matching.next()?;
        if asks(first) && allowed.contains(&first.name) {
            return matching.find(|rule| asks(rule) && !allowed.contains(&rule.name));
        }
        Some(first)
    }

    /// The file's own rules come first.
    fn in_order(&self, reach: Reach) -> impl Iterator<Item = &Rule> {
        let built_in: &[Rule] = match self.built_in {
            Some(false) => &[],
            Some(true) | None => &BUILT_IN.own,
        };
        let built_in = built_in.iter().filter(move |rule| match reach {
            Reach::Nothing => false,
            Reach::Network => OVER_THE_NETWORK.contains(&rule.name.as_str()),
            Reach::Anything => true,
        });
        self.own.iter().chain(built_in)
    }
}

impl Rule {
    fn matches(&self, invocation: &Invocation) -> bool {
        self.matches_program(invocation)
            && self.matches_arguments(invocation)
            && self.matches_operands(invocation)
            && self
                .line
                .iter()
                .all(|regex| regex.is_match(&invocation.words.join(" ")))
            && self.matches_fed_by(invocation)
            && self.matches_redirect(invocation)
    }

    fn matches_program(&self, invocation: &Invocation) -> bool {
        self.program.is_empty() || any_glob_matches(&self.program, invocation.program())
    }

    fn matches_arguments(&self, invocation: &Invocation) -> bool {
        let is_found = |regex| matches_any(regex, invocation.arguments());
        self.arguments.iter().all(is_found) && !self.unless.iter().any(is_found)
    }

    fn matches_operands(&self, invocation: &Invocation) -> bool {
        let arguments = invocation.arguments().iter();
        let mut operands = arguments.filter(|word| !word.starts_with('-')).peekable();
        let is_listed = |word: &String| self.operands.iter().any(|regex| regex.is_match(word));
        self.operands.is_empty() || (operands.peek().is_some() && operands.all(is_listed))
    }

    fn matches_fed_by(&self, invocation: &Invocation) -> bool {
        let is_named = |program: &String| any_glob_matches(&self.fed_by, program);
        self.fed_by.is_empty() || invocation.fed_by.iter().any(is_named)
    }

    fn matches_redirect(&self, invocation: &Invocation) -> bool {
        let is_found = |regex| matches_any(regex, &invocation.redirects);
        self.redirect.is_empty() || self.redirect.iter().any(is_found)
    }
}

fn any_glob_matches(globs: &[WildMatch], name: &str) -> bool {
    globs.iter().any(|glob| glob.matches(name))
}

fn matches_any(regex: &Regex, texts: &[String]) -> bool {
    texts.iter().any(|text| regex.is_match(text))
}
