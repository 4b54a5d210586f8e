//! A recording in place of a model: its steps in order, then claims of completion.

use deckhand_core::{
    answer::{Answer, Message},
    reply::Command,
    settings::REPLAY,
};
use futures::{FutureExt, future::BoxFuture};
use serde_json::json;

use super::{
    backend::{Backend, Request},
    fault::Fault,
};

pub struct Replay(pub Vec<Vec<Command>>);

impl Backend for Replay {
    fn call<'a>(&'a self, request: &'a Request<'a>) -> BoxFuture<'a, Result<Answer, Fault>> {
        let Self(steps) = self;
        let steps_done = request
            .messages
            .iter()
            .filter(|message| matches!(message, Message::Assistant { .. }))
            .count();
        let reply = match steps.get(steps_done) {
            Some(commands) => json!({
                "analysis": "",
                "plan": format!("Type recorded step {} of {}.", steps_done + 1, steps.len()),
                "commands": commands,
            }),
            None => json!({
                "analysis": "",
                "plan": "The recording has ended.",
                "commands": [],
                "task_complete": true,
            }),
        };
        let answer = Answer {
            model: REPLAY.to_owned(),
            ..Answer::of(&reply.to_string())
        };
        std::future::ready(Ok(answer)).boxed()
    }
}
