//! A whole run as one ATIF trajectory.

use serde_json::{Value, json, value::RawValue};

use super::atif::{
    Document, agent_step, calls, filled, message, numbered, positive, task_step, without_nulls,
};
use crate::{
    event::{Entry, Event},
    run::Run,
};

/// It grows with its run. A step is put into text once, when the next one begins.
pub struct Trajectory {
    run_id: String,
    run: Run,
    is_raw: bool,
    written: Vec<Box<RawValue>>,
    /// The latest step, which may yet get a decision and an observation.
    latest: Option<Value>,
    replied_ms: u64,
}

impl Trajectory {
    /// `raw_content` overrides the run's own setting.
    pub fn new(
        run_id: &str,
        entries: &[Entry],
        raw_content: Option<bool>,
    ) -> serde_json::Result<Self> {
        let mut trajectory = Self {
            run_id: run_id.to_owned(),
            run: Run::default(),
            is_raw: raw_content.unwrap_or_else(|| Run::fold(entries).settings().raw_content),
            written: Vec::new(),
            latest: None,
            replied_ms: 0,
        };
        trajectory.extend(entries).map(|()| trajectory)
    }

    pub fn extend(&mut self, entries: &[Entry]) -> serde_json::Result<()> {
        for entry in entries {
            self.run.apply(entry);
            if let Some(step) = self.step_begun_by(entry) {
                self.written
                    .extend(self.latest.as_ref().map(nested).transpose()?);
                self.latest = Some(numbered(step, self.written.len() + 1));
            }
            self.add_to_latest(entry);
        }
        Ok(())
    }

    fn step_begun_by(&self, entry: &Entry) -> Option<Value> {
        Some(match &entry.event {
            Event::Noted(note) => {
                let source = if note.is_instruction || self.latest.is_none() {
                    "user"
                } else {
                    "system"
                };
                json!({"timestamp": entry.time(), "source": source, "message": note.text})
            }
            Event::Replied(reply) => {
                let mut step = agent_step(entry, reply, &self.run.token_ids);
                if !self.is_raw && reply.parsed.error.is_none() {
                    step["message"] = message(&reply.parsed, self.run.settings().dialect).into();
                    step["tool_calls"] = json!(filled(&calls(&reply.parsed, self.run.steps - 1)));
                }
                without_nulls(step)
            }
            Event::Compacted(compaction) => {
                let extra = without_nulls(json!({
                    "context_management": {"type": "compaction", "boundary": "replace"},
                    "steps_replaced": compaction.steps,
                    "prompt_tokens": compaction.usage.prompt,
                    "completion_tokens": compaction.usage.completion,
                    "cost_usd": compaction.usage.cost.and_then(positive),
                }));
                json!({"timestamp": entry.time(), "source": "system", "message": compaction.summary, "extra": extra})
            }
            _ => return None,
        })
    }

    fn add_to_latest(&mut self, entry: &Entry) {
        let Some(step) = self
            .latest
            .as_mut()
            .filter(|step| step["source"] == "agent")
        else {
            return;
        };
        match &entry.event {
            Event::Replied(_) => self.replied_ms = entry.active_ms,
            Event::Decided { approved, by } => {
                step["extra"]["decision"] = json!({"approved": approved, "by": by})
            }
            Event::Observed(observation) => {
                step["observation"] = json!({"results": [{"content": observation.text}]});
                step["extra"]["terminal_seconds"] =
                    json!(entry.active_ms.saturating_sub(self.replied_ms) as f64 / 1e3);
                if let Some(cut) = &observation.cut {
                    step["extra"]["cut"] = json!(cut)["why"].take();
                }
            }
            _ => {}
        }
    }

    pub fn text(&self) -> serde_json::Result<String> {
        let latest = nested(
            &self
                .latest
                .clone()
                .unwrap_or_else(|| numbered(task_step(&self.run), 1)),
        )?;
        let steps = self.written.iter().chain([&latest]).collect();
        Document::new(&self.run_id, &self.run, steps, self.run.usage).text()
    }
}

/// A step's text, indented as it stands in a document.
fn nested(step: &Value) -> serde_json::Result<Box<RawValue>> {
    RawValue::from_string(serde_json::to_string_pretty(step)?.replace('\n', "\n    "))
}
