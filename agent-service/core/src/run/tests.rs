//! Generated runs, driven with no I/O.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{step::Typed, *};
use crate::{
    answer::{Answer, Call, Message, Part},
    policy::Policy,
    reply::tools,
    settings::{Confirm, Dialect},
    terminal::{Read, Session, Snapshot, Status},
};

fn snapshot(text: &str) -> Snapshot {
    Snapshot {
        text: text.to_owned(),
        screen: None,
        status: Status::AtPrompt { exit_code: Some(0) },
        read: Read::default(),
    }
}

/// Everything outside the run. What it does follows from its seed and from what it is asked, so it answers
/// a resumed run as it did the unbroken one.
struct World {
    seed: u64,
    journal: Vec<String>,
    /// Each request, by the length of the journal when it was made.
    requests: Vec<(usize, Value)>,
    typed: BTreeMap<u64, String>,
}

impl World {
    fn random(&self, run: &Run, purpose: u64) -> Rng {
        Rng::with_seed((self.seed << 32) + (u64::from(run.steps) << 8) + purpose)
    }

    fn order(&self, message: Option<String>) -> RunRequest {
        let mut settings = Settings {
            dialect: [Dialect::Json, Dialect::Tools][self.seed as usize % 2],
            ..Settings::default()
        };
        settings.budgets.steps = 14;
        RunRequest {
            settings,
            message,
            ..RunRequest::default()
        }
    }

    fn record(&mut self, run: &mut Run, events: impl IntoIterator<Item = Event>) {
        for event in events {
            let entry = Entry {
                at_ms: 0,
                active_ms: 0,
                event,
            };
            self.journal.push(serde_json::to_string(&entry).unwrap());
            run.apply(&entry);
        }
    }

    fn answer(&self, run: &Run) -> Answer {
        let mut random = self.random(run, 0);
        let keys = |n| json!({"keystrokes": format!("{} {}-{n}\n", ["echo", "echo", "rm -r"][random.usize(..3)], run.steps), "duration": 1});
        let commands: Vec<_> = (0..self.random(run, 1).usize(..3)).map(keys).collect();
        let (claims, is_cut_off) = (random.u8(..4) == 0, random.u8(..8) == 0);
        let call = |n, name: &str, arguments| {
            Part::Call(Call {
                id: format!("{}-{n}", run.steps),
                name: name.into(),
                arguments,
            })
        };
        let parts = match run.settings().dialect {
            Dialect::Tools => (commands
                .into_iter()
                .enumerate()
                .map(|(n, keys)| call(n, tools::COMMAND, keys)))
            .chain(claims.then(|| call(9, tools::CLAIM, json!({}))))
            .collect(),
            _ => vec![Part::Text(
                json!({"analysis": "a", "plan": "p", "commands": commands, "task_complete": claims})
                    .to_string(),
            )],
        };
        Answer {
            parts,
            is_cut_off,
            ..Answer::default()
        }
    }

    fn ask(&mut self, run: &Run) -> Event {
        let (mut unanswered, mut request) = (Vec::new(), Vec::new());
        for message in run.history.messages() {
            let answered = match &message {
                Message::Results(results) => {
                    results.iter().map(|(call, _)| call.id.clone()).collect()
                }
                _ => Vec::new(),
            };
            assert_eq!(
                std::mem::take(&mut unanswered),
                answered,
                "each call is followed by its result"
            );
            request.push(match message {
                Message::User(text) => json!(text),
                Message::Results(results) => json!(results),
                Message::Assistant { answer, .. } => {
                    unanswered = answer.calls().map(|call| call.id.clone()).collect();
                    json!(answer)
                }
            });
        }
        assert!(unanswered.is_empty());
        self.requests.push((self.journal.len(), request.into()));
        run.replied(
            self.answer(run),
            Duration::ZERO,
            &Policy::new(Confirm::Risky, None).unwrap(),
        )
    }

    /// Drives the run to its end, and answers each request for approval.
    fn drive(&mut self, mut run: Run) -> Run {
        loop {
            if run
                .stop
                .as_ref()
                .is_some_and(|stop| stop.outcome == Outcome::AwaitingConfirm)
            {
                let approved = self.random(&run, 2).bool();
                let order = self.order((!approved).then(|| "No.".to_owned()));
                self.record(
                    &mut run,
                    [
                        Event::Resumed(Box::new(order)),
                        Event::Decided {
                            approved,
                            by: String::new(),
                        },
                    ],
                );
            } else if run.stop.is_some() {
                return run;
            }
            let events = match run.next(Duration::ZERO, Some(2500)) {
                Effect::OpenTerminal => run
                    .opened(
                        Session {
                            secret: "s".into(),
                            ..Session::default()
                        },
                        snapshot("$"),
                    )
                    .to_vec(),
                Effect::Ask => vec![self.ask(&run)],
                Effect::Compact(plan) => {
                    self.requests
                        .push((self.journal.len(), run.summary_request(plan).into()));
                    vec![run.summarised(plan, &Answer::of("So far, so good."))]
                }
                Effect::Type {
                    reply,
                    first_sequence,
                } => {
                    for (sequence, command) in (first_sequence..).zip(&reply.parsed.commands) {
                        assert_eq!(
                            self.typed
                                .entry(sequence)
                                .or_insert(command.keystrokes.clone()),
                            &command.keystrokes
                        );
                    }
                    let mut random = self.random(&run, 3);
                    let cut = (random.u64(..5) < self.seed % 5).then_some(Interruption::TimedOut {
                        command: None,
                        seconds: 1.0,
                    });
                    let typed = Typed {
                        sent: reply.parsed.commands.len(),
                        status: None,
                        cut,
                    };
                    vec![run.observed(
                        &reply,
                        typed,
                        Some(snapshot(&"output ".repeat(random.usize(..200)))),
                    )]
                }
                Effect::Record(event) => vec![event],
                Effect::Stop(stop) => {
                    vec![Event::Stopped {
                        closes_terminal: run.closes_terminal(&stop.outcome),
                        stop,
                    }]
                }
            };
            self.record(&mut run, events);
        }
    }

    fn unbroken(seed: u64) -> (Self, Run) {
        let (mut world, mut run) = (
            Self {
                seed,
                journal: Vec::new(),
                requests: Vec::new(),
                typed: BTreeMap::new(),
            },
            Run::default(),
        );
        let started = Started {
            order: world.order(None),
            task: "Do it.".into(),
            ..Started::default()
        };
        world.record(&mut run, [Event::Started(Box::new(started))]);
        let run = world.drive(run);
        (world, run)
    }

    fn entries(&self, count: usize) -> Vec<Entry> {
        self.journal[..count]
            .iter()
            .map(|body| serde_json::from_str(body).unwrap())
            .collect()
    }
}

#[test]
fn a_run_stopped_after_any_write_goes_on_as_if_unbroken() {
    let (mut outcomes, mut compactions) = (BTreeMap::<_, u32>::new(), 0);
    for seed in 0..30 {
        let (whole, ended) = World::unbroken(seed);
        *outcomes
            .entry(format!("{:?}", ended.stop.as_ref().unwrap().outcome))
            .or_default() += 1;
        compactions += u32::from(ended.history.summary.is_some());
        for count in 1..whole.journal.len() {
            let entries = whole.entries(count);
            // These are written together with the entry after them.
            if matches!(
                entries[count - 1].event,
                Event::TerminalOpened(_) | Event::Resumed(_)
            ) {
                continue;
            }
            let mut world = World {
                seed,
                journal: whole.journal[..count].to_vec(),
                requests: Vec::new(),
                typed: whole.typed.clone(),
            };
            let mut run = Run::fold(&entries);
            if run.stop.is_none() {
                let lost = Event::Stopped {
                    stop: Incomplete::ConnectionLost.because(""),
                    closes_terminal: false,
                };
                world.record(
                    &mut run,
                    [lost, Event::Resumed(Box::new(whole.order(None)))],
                );
            }
            let run = world.drive(run);
            let expected: Vec<_> = whole
                .requests
                .iter()
                .filter(|(at, _)| *at >= count)
                .map(|(_, request)| request)
                .collect();
            assert_eq!(
                world
                    .requests
                    .iter()
                    .map(|(_, request)| request)
                    .collect::<Vec<_>>(),
                expected,
                "seed {seed}, entry {count}"
            );
            assert_eq!(
                (&run.stop, run.steps, &world.typed),
                (&ended.stop, ended.steps, &whole.typed),
                "seed {seed}, entry {count}"
            );
        }
    }
    assert!(
        outcomes.len() >= 3 && compactions >= 10,
        "the runs are too much alike: {outcomes:?}, {compactions}"
    );
}

#[test]
fn a_fork_has_the_history_up_to_its_step_and_no_way_into_the_terminal() {
    let (world, ended) = World::unbroken(3);
    for at_step in 0..=ended.steps {
        let fork = Run::fold(&fork::copy(
            world.entries(world.journal.len()),
            Some(at_step),
        ));
        assert_eq!(
            (
                fork.steps,
                fork.open.is_none(),
                fork.session.unwrap().secret
            ),
            (at_step, true, String::new())
        );
    }
}
