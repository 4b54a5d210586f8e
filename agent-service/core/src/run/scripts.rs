//! What a run's setup and check are given, and what a check gives back.

use std::collections::BTreeMap;

use super::Run;
use crate::{
    event::{Checked, Event},
    terminal::{Script, ScriptResult},
};

const SETUP_ID: &str = "setup";
const SCORE_VARIABLE: &str = "DECKHAND_SCORE_FILE";

/// What a shell exits with when it cannot run a command, cannot find it, or saw SIGKILL end it.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;
const KILLED: i32 = 137;

impl Run {
    pub fn setup_script(&self, run_id: &str, text: String) -> Script {
        Script {
            id: SETUP_ID.to_owned(),
            text,
            variables: self.script_variables(run_id),
            result_variable: None,
        }
    }

    pub fn check_script(&self, run_id: &str, id: String, text: String) -> Script {
        Script {
            id,
            text,
            variables: self.script_variables(run_id),
            result_variable: Some(SCORE_VARIABLE),
        }
    }

    fn script_variables(&self, run_id: &str) -> BTreeMap<String, String> {
        let attempt = self.attempt.as_ref().map_or(1, |attempt| attempt.number);
        BTreeMap::from([
            ("DECKHAND_RUN_ID".to_owned(), run_id.to_owned()),
            ("DECKHAND_ATTEMPT".to_owned(), attempt.to_string()),
        ])
    }
}

/// The check's result, after any warnings about it.
pub fn read_check(ended: ScriptResult) -> Vec<Event> {
    let mut events = Vec::new();
    let written = ended.result.trim_start_matches('\u{feff}').trim();
    let score = written.parse().ok().filter(|score: &f64| score.is_finite());
    if score.is_none() && !written.is_empty() {
        let text =
            format!("the check wrote {written:.40?} to ${SCORE_VARIABLE}, which is not one number");
        events.push(Event::Warned { text });
    }
    let fault = match ended.exit_code {
        None | Some(KILLED) => Some("was killed"),
        Some(CANNOT_RUN) => Some("could not run a command"),
        Some(NOT_FOUND) => Some("could not find a command"),
        Some(_) => None,
    };
    if let Some(fault) = fault {
        let text = format!(
            "the check {fault}, so the run is not scored; if that is the model's failure, end the command with `|| exit 1`"
        );
        events.push(Event::Warned { text });
    }
    events.push(Event::Checked(Checked {
        passed: ended.exit_code == Some(0),
        output: anstream::adapter::strip_str(&ended.output).to_string(),
        score,
        could_not_run: fault.is_some(),
    }));
    events
}
