//! A recording in place of a model: its steps in order, then claims of completion.

use futures::{FutureExt, future::BoxFuture};
use serde_json::json;

use super::{Backend, Fault, Request};
use deckhand_core::{
    answer::{Answer, Message},
    reply::Command,
    settings::REPLAY,
};

pub struct Replay(pub Vec<Vec<Command>>);

impl Backend for Replay {
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>> {
        let done = request
            .messages
            .iter()
            .filter(|message| matches!(message, Message::Assistant { .. }))
            .count();
        let reply = match self.0.get(done) {
            Some(commands) => {
                json!({"analysis": "", "plan": format!("Type recorded step {} of {}.", done + 1, self.0.len()), "commands": commands})
            }
            None => {
                json!({"analysis": "", "plan": "The recording has ended.", "commands": [], "task_complete": true})
            }
        };
        std::future::ready(Ok(Answer {
            model: REPLAY.to_owned(),
            ..Answer::of(&reply.to_string())
        }))
        .boxed()
    }
}
