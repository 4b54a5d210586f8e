//! What the model is sent, and how large that is.

use std::{borrow::Cow, sync::Arc};

use crate::{
    answer::{Message, Part},
    event::{Compaction, Note, Reply},
    prompt,
    text::estimate,
};

#[derive(Clone, Debug)]
pub struct Turn {
    pub reply: Arc<Reply>,
    pub observation: String,
    /// What the model was told after the observation.
    remarks: Vec<Remark>,
    pub tokens: u64,
}

#[derive(Clone, Debug)]
struct Remark {
    text: String,
    /// A user's message, which no compaction drops.
    is_instruction: bool,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The first prompt, and the user's later instructions from steps that were compacted.
    opening: Vec<String>,
    pub summary: Option<String>,
    pub turns: Vec<Turn>,
    /// The provider's count at the last reply, plus an estimate of what is newer.
    pub tokens: u64,
    /// The largest request that the provider has taken.
    pub largest_taken: u64,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.opening.is_empty()
    }

    pub fn note(&mut self, note: &Note) {
        self.tokens += estimate(&note.text);
        match self.turns.last_mut() {
            Some(turn) => {
                turn.tokens += estimate(&note.text);
                turn.remarks.push(Remark {
                    text: note.text.clone(),
                    is_instruction: note.is_instruction,
                });
            }
            None => self.opening.push(note.text.clone()),
        }
    }

    pub fn reply(&mut self, reply: Arc<Reply>) {
        let sizes = reply.answer.parts.iter().map(|part| match part {
            Part::Text(text) | Part::Reasoning(text) => estimate(text),
            Part::Call(call) => {
                estimate(&call.arguments.to_string()) + estimate(prompt::CALL_NOTED) * 2
            }
            Part::Signature(_) | Part::Opaque(_) => 0,
        });
        let tokens = sizes.sum();
        let usage = reply.answer.usage;
        let asked = if usage.prompt > 0 {
            usage.prompt
        } else {
            self.tokens
        };
        self.largest_taken = self.largest_taken.max(asked);
        self.tokens = asked + tokens;
        self.turns.push(Turn {
            reply,
            observation: String::new(),
            remarks: Vec::new(),
            tokens,
        });
    }

    pub fn observe(&mut self, text: &str) {
        if let Some(turn) = self.turns.last_mut() {
            text.clone_into(&mut turn.observation);
            turn.tokens += estimate(text);
            self.tokens += estimate(text);
        }
    }

    pub fn compact(&mut self, compaction: &Compaction) {
        let dropped = self.turns.drain(..compaction.steps.min(self.turns.len()));
        for remark in dropped.flat_map(|turn| turn.remarks) {
            if remark.is_instruction {
                self.opening.push(remark.text);
            }
        }
        self.summary = Some(compaction.summary.clone());
        let turns: u64 = self.turns.iter().map(|turn| turn.tokens).sum();
        self.tokens = self.opening_tokens() + estimate(&compaction.summary) + turns;
    }

    pub fn opening_tokens(&self) -> u64 {
        self.opening.iter().map(|text| estimate(text)).sum()
    }

    /// Roles alternate, since many chat templates insist on it, and each tool call has its result.
    pub fn messages(&self) -> Vec<Message<'_>> {
        let mut messages = Vec::with_capacity(2 * self.turns.len() + 1);
        messages.push(Message::User(paragraphs(
            self.opening.iter().chain(&self.summary),
        )));
        for turn in &self.turns {
            messages.push(Message::Assistant {
                asked: &turn.reply.asked,
                answer: &turn.reply.answer,
            });
            let remarks = turn.remarks.iter().map(|remark| &remark.text);
            let mut results: Vec<_> = turn
                .reply
                .answer
                .calls()
                .map(|call| (call, prompt::CALL_NOTED))
                .collect();
            if let Some((_, last)) = results.last_mut() {
                *last = &turn.observation;
                messages.push(Message::Results(results));
                if !turn.remarks.is_empty() {
                    messages.push(Message::User(paragraphs(remarks)));
                }
            } else {
                let texts = [&turn.observation].into_iter().chain(remarks);
                messages.push(Message::User(paragraphs(texts)));
            }
        }
        messages
    }
}

fn paragraphs<'a>(texts: impl Iterator<Item = &'a String>) -> Cow<'a, str> {
    texts
        .map(Cow::from)
        .reduce(|all, next| all + "\n\n" + next)
        .unwrap_or_default()
}
