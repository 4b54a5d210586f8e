//! Generated content. Each event of a stream has the form of a whole response.

use deckhand_core::answer::{Answer, Call, Part, Usage};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::OWN_ID_PREFIX;
use crate::model::price::Terms;
use crate::model::wire::{
    decode::{DecodeError, Decoder, Finish, Flow, Progress, Received, non_empty, update},
    lenient::{Count, Lenient, List, Text},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Chunk {
    model_version: Text,
    candidates: Option<List<Candidate>>,
    prompt_feedback: Lenient<PromptFeedback>,
    usage_metadata: Lenient<Option<Counts>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PromptFeedback {
    block_reason: Text,
    block_reason_message: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Candidate {
    index: Lenient<u64>,
    content: Lenient<Content>,
    finish_reason: Text,
    finish_message: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    parts: List<ReceivedPart>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReceivedPart {
    text: Text,
    /// The text is a summary of the model's thoughts.
    thought: Lenient<bool>,
    thought_signature: Text,
    function_call: Lenient<Option<FunctionCall>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionCall {
    id: Text,
    name: Text,
    args: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    prompt_token_count: Count,
    tool_use_prompt_token_count: Count,
    cached_content_token_count: Count,
    /// Leaves out the thoughts, unless the total says otherwise.
    candidates_token_count: Count,
    thoughts_token_count: Count,
    total_token_count: Count,
    service_tier: Text,
    /// Vertex AI's word for that, as in `ON_DEMAND_PRIORITY`.
    traffic_type: Text,
}

/// What the chunks so far add up to.
#[derive(Default)]
pub struct Response {
    model: String,
    parts: Vec<Part>,
    thoughts: String,
    counts: Option<Counts>,
    finish: Option<Finish>,
    has_candidates: bool,
}

impl Decoder for Response {
    fn event(&mut self, data: &str, progress: &mut Progress) -> Result<Flow, DecodeError> {
        let chunk: Chunk = serde_json::from_str(data)?;
        update(&mut self.model, chunk.model_version.0);
        self.counts = chunk.usage_metadata.0.or(self.counts.take());
        let feedback = chunk.prompt_feedback.0;
        if let Some(reason) = non_empty(feedback.block_reason.0) {
            let words = format!(
                "its prompt was blocked: {reason} {}",
                feedback.block_reason_message.0
            );
            self.finish = Some(Finish::Refused(words));
        }
        self.has_candidates |= chunk.candidates.is_some();
        let List(candidates) = chunk.candidates.unwrap_or_default();
        if let Some(candidate) = candidates
            .into_iter()
            .find(|candidate| candidate.index.0 == 0)
        {
            for part in candidate.content.0.parts.0 {
                self.add_part(part, progress);
            }
            if let Some(finish) =
                Finish::of(&candidate.finish_reason.0, &candidate.finish_message.0)
                && matches!(self.finish, None | Some(Finish::Done))
            {
                self.finish = Some(finish);
            }
        }
        Ok(Flow::More)
    }

    fn body(&mut self, body: &str, progress: &mut Progress) -> Result<(), DecodeError> {
        // A proxy that drops `alt=sse` from the query gets a stream's chunks as one array.
        let is_stream = body.trim_start().starts_with('[');
        if is_stream {
            let List::<Box<RawValue>>(chunks) = serde_json::from_str(body)?;
            for chunk in chunks {
                self.event(chunk.get(), progress)?;
            }
        } else {
            self.event(body, progress)?;
        }
        // Thinking may use up the output limit and leave no content. It is paid for all the same.
        let is_empty = !self.has_candidates && self.counts.is_none();
        if self.finish.is_none() && (is_empty || is_stream) {
            return Err(DecodeError::Missing("finished candidate"));
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Received {
        let counts = self.counts.unwrap_or_default();
        Received {
            answer: Answer {
                model: self.model,
                parts: self.parts,
                aside: non_empty(self.thoughts),
                usage: counts.usage(),
                ..Answer::default()
            },
            finish: self.finish,
            terms: counts.terms(),
        }
    }
}

impl Response {
    fn add_part(&mut self, part: ReceivedPart, progress: &mut Progress) {
        if let Some(signature) = non_empty(part.thought_signature.0) {
            progress.kept_item(signature.len());
            self.parts.push(Part::Signature(signature));
        }
        let text = part.text.0;
        if let Some(call) = part.function_call.0 {
            progress.kept_item(call.id.0.len() + call.name.0.len() + call.args.to_string().len());
            self.parts.push(Part::Call(call.into()));
        } else if part.thought.0 {
            progress.reasoning(&text);
            self.thoughts.push_str(&text);
        } else {
            progress.text(&text);
            match self.parts.last_mut() {
                Some(Part::Text(earlier)) => earlier.push_str(&text),
                _ => self.parts.extend(non_empty(text).map(Part::Text)),
            }
        }
    }
}

impl From<FunctionCall> for Call {
    fn from(call: FunctionCall) -> Self {
        let name = call.name.0;
        // Random, since another provider would refuse a history with the same id twice.
        let own_id = || format!("{OWN_ID_PREFIX}{name}#{}", fastrand::u32(..));
        let id = non_empty(call.id.0).unwrap_or_else(own_id);
        Self::new(id, name, call.args)
    }
}

impl Counts {
    fn usage(&self) -> Usage {
        let prompt = self.prompt_token_count.tokens() + self.tool_use_prompt_token_count.tokens();
        let mut completion = self.candidates_token_count.tokens();
        if prompt + completion != self.total_token_count.tokens() {
            completion += self.thoughts_token_count.tokens();
        }
        Usage {
            prompt,
            completion,
            cached: self.cached_content_token_count.tokens(),
            cache_write: 0,
            cost: None,
        }
    }

    fn terms(&self) -> Terms {
        let traffic = self.traffic_type.0.trim_start_matches("ON_DEMAND_");
        Terms::labelled(&[&self.service_tier.0, traffic])
    }
}
