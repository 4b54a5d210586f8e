//! What a run's setup and check are given, and what a check gives back.

use std::collections::BTreeMap;

use super::Run;
use crate::{
    event::{Checked, Event},
    terminal::{Script, ScriptResult},
};

const SETUP_ID: &str = "setup";
const SCORE_VARIABLE: &str = "DECKHAND_SCORE_FILE";

/// What a shell exits with when it cannot run a command, or cannot find it.
const CANNOT_RUN_CODES: [i32; 2] = [126, 127];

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
    // It is still a failure, since the missing program may be the one that the model was to make.
    if let Some(code) = ended
        .exit_code
        .filter(|code| CANNOT_RUN_CODES.contains(code))
    {
        let text = format!(
            "the check could not run one of its commands (exit code {code}), and counts as failed"
        );
        events.push(Event::Warned { text });
    }
    events.push(Event::Checked(Checked {
        passed: ended.exit_code == Some(0),
        output: ended.output,
        score,
    }));
    events
}
