//! A response. A stream's last event holds it whole, so the events before that are mostly for watchers.

use deckhand_core::answer::{Answer, Part};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::price::Terms;
use crate::model::wire::{
    decode::{
        DecodeError, Decoder, Finish, Flow, Progress, Received, arguments_text, non_empty,
        written_call,
    },
    lenient::{Lenient, List, Text},
    openai::Counts,
};

/// Has the fields of each type of event that is read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: Text,
    delta: Text,
    item: Lenient<Option<Item>>,
    response: Lenient<Body>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    model: Text,
    status: Text,
    service_tier: Text,
    incomplete_details: Lenient<IncompleteDetails>,
    output: Option<List<Item>>,
    usage: Lenient<Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IncompleteDetails {
    reason: Text,
}

/// Has the fields of each type of item that is read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    r#type: Text,
    id: Text,
    phase: Text,
    summary: List<Content>,
    content: List<Content>,
    encrypted_content: Text,
    call_id: Text,
    name: Text,
    arguments: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    text: Text,
    refusal: Text,
}

/// A reasoning item as it is sent back.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "type", rename = "reasoning")]
struct KeptReasoning {
    id: Option<String>,
    summary: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    content: Vec<Value>,
    encrypted_content: Option<String>,
}

#[derive(Default)]
pub struct Response {
    /// Each as it was done, for servers whose last event leaves them out.
    items: Vec<Item>,
    body: Option<Body>,
}

impl Decoder for Response {
    fn event(&mut self, data: &str, progress: &mut Progress) -> Result<Flow, DecodeError> {
        let event: Event = serde_json::from_str(data)?;
        match event.r#type.0.strip_prefix("response.").unwrap_or_default() {
            "output_text.delta" => progress.text(&event.delta.0),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                progress.reasoning(&event.delta.0)
            }
            "output_item.done" => {
                progress.kept_item(data.len());
                self.items.extend(event.item.0);
            }
            status @ ("completed" | "done" | "incomplete" | "failed" | "cancelled") => {
                let mut body = event.response.0;
                if !matches!(status, "completed" | "done") {
                    body.status.0 = status.to_owned();
                }
                self.body = Some(body);
                return Ok(Flow::End);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn body(&mut self, body: &str, progress: &mut Progress) -> Result<(), DecodeError> {
        let body: Body = serde_json::from_str(body)?;
        let List(items) = body.output.as_ref().ok_or(DecodeError::Missing("output"))?;
        for item in items {
            match item.r#type.0.as_str() {
                "message" => progress.text(&item.texts().concat()),
                _ => progress.reasoning(&item.texts().concat()),
            }
        }
        self.body = Some(body);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Received {
        let Some(body) = self.body else {
            return Received::default();
        };
        let mut finish = body.finish();
        let List(output) = body.output.unwrap_or_default();
        let mut parts = Vec::new();
        let mut thoughts = Vec::new();
        for item in if output.is_empty() {
            self.items
        } else {
            output
        } {
            match item.r#type.0.as_str() {
                "message" => {
                    let text = item.texts().concat();
                    parts.extend(non_empty(item.phase.0).map(Part::Phase));
                    parts.extend(non_empty(text).map(Part::Text));
                    if let Some(words) = item
                        .content
                        .0
                        .into_iter()
                        .find_map(|content| non_empty(content.refusal.0))
                    {
                        finish = Finish::Refused(words);
                    }
                }
                "function_call" => {
                    let arguments = arguments_text(item.arguments);
                    parts.push(Part::Call(written_call(
                        item.call_id.0,
                        item.name.0,
                        arguments,
                    )));
                }
                "reasoning" => {
                    thoughts.extend(item.texts().into_iter().map(str::to_owned));
                    parts.extend(item.into_reasoning());
                }
                _ => {}
            }
        }
        Received {
            answer: Answer {
                model: body.model.0,
                parts,
                aside: non_empty(thoughts.join("\n")),
                usage: body.usage.0.usage(),
                ..Answer::default()
            },
            finish: Some(finish),
            terms: Terms::labelled(&[&body.service_tier.0]),
        }
    }
}

impl Body {
    fn finish(&self) -> Finish {
        match self.status.0.as_str() {
            "" | "completed" => Finish::Done,
            "incomplete" => Finish::of(&self.incomplete_details.0.reason.0, "")
                .filter(|finish| *finish != Finish::Done)
                .unwrap_or(Finish::CutOff),
            status => Finish::Aborted(status.to_owned()),
        }
    }
}

impl Item {
    fn texts(&self) -> Vec<&str> {
        let contents = self.summary.0.iter().chain(&self.content.0);
        let texts = contents.map(|content| content.text.0.as_str());
        texts.filter(|text| !text.is_empty()).collect()
    }

    /// An item with only an id and a summary refers to stored state, and the server has none.
    fn into_reasoning(self) -> Option<Part> {
        let typed = |List(contents): List<Content>, name: &str| {
            let contents = contents.into_iter();
            contents
                .map(|content| json!({"type": name, "text": content.text.0}))
                .collect()
        };
        let kept = KeptReasoning {
            id: non_empty(self.id.0),
            summary: typed(self.summary, "summary_text"),
            content: typed(self.content, "reasoning_text"),
            encrypted_content: non_empty(self.encrypted_content.0),
        };
        let stands_alone = kept.encrypted_content.is_some() || !kept.content.is_empty();
        stands_alone.then(|| Part::Opaque(json!(kept)))
    }
}
