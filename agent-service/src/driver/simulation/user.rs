//! Whoever sees the run through: the scheduler that replaces its drivers, and the person who answers its stops.

use std::{sync::Arc, time::Duration};

use deckhand_core::{
    blob::BlobId,
    event::{Event, Identity, Input, RunRequest, Source, Started},
    outcome::Outcome,
    run::Run,
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};

use super::{
    Fake, Fault, World,
    model::{Script, Turn},
    store::INPUT,
};
use crate::{
    access::Access,
    driver::{Driver, RunWriter, Signals},
    journal::Error,
};

pub const OUTPUT: &str = "result";

/// More stops than any script and its faults can cause.
const MAX_STOPS: usize = 20;
const LONGEST_FREEZE: Duration = Duration::from_secs(3600);

struct User {
    fake: Arc<Fake>,
    drivers: JoinSet<Result<Run, Error>>,
    alarms: mpsc::UnboundedReceiver<Fault>,
}

/// Runs a script to its end through `faults`, each at the point of its number.
pub async fn simulate(script: &Script, faults: &[(usize, Fault)]) -> Arc<World> {
    let (sender, alarms) = mpsc::unbounded_channel();
    let world = Arc::new(World {
        script: script.clone(),
        database: Default::default(),
        machine: Default::default(),
        requests: Default::default(),
        take_over: Default::default(),
        faults: faults.to_vec(),
        points_passed: Default::default(),
        alarms: sender,
    });
    let mut user = User {
        fake: Arc::new(Fake(world.clone())),
        drivers: JoinSet::new(),
        alarms,
    };
    let mut events = vec![started(script)];
    for _ in 0..MAX_STOPS {
        user.launch(events);
        user.wait_for_stop().await;
        let run = world.database.lock().run.clone();
        if !run.is_resumable() {
            // A frozen driver may yet wake.
            user.wait_for_drivers().await;
            return world;
        }
        events = resumption(&run, script);
    }
    panic!("the run does not end");
}

impl User {
    /// Claims the run with `events`, at one instant, and gives it a driver.
    fn launch(&mut self, events: Vec<Event>) {
        let world = &self.fake.0;
        let mut database = world.database.lock();
        let run = Run::fold(&database.entries());
        let mut writer = RunWriter::new(self.fake.clone(), database.next_claim(), run);
        let write = writer.prepare(writer.stamp(events)).unwrap();
        database.write(write).unwrap();
        let mut claim = writer.claim().clone();
        claim.cursor = database.run.cursor();
        let writer = RunWriter::new(self.fake.clone(), claim, writer.into_run());
        let (signal, cancellation) = watch::channel(database.cancelled_by.clone());
        database.cancel_signal = Some(signal);
        let signals = Signals {
            cancellation,
            take_overs: world.take_over.subscribe(),
            access: Access::default(),
        };
        let driver = Driver::new(writer, self.fake.clone(), self.fake.clone(), signals);
        self.drivers.spawn(driver.drive());
    }

    async fn wait_for_stop(&mut self) {
        loop {
            let alarm = tokio::select! {
                biased;
                alarm = self.alarms.recv() => alarm,
                ended = self.drivers.join_next() => {
                    assert_sound(ended.expect("the run has no driver").unwrap());
                    None
                }
            };
            let database = self.fake.0.database.lock();
            if database.run.stop().is_some() {
                return;
            }
            let is_cancelled = database.cancelled_by.is_some();
            let events = match alarm {
                None => continue,
                Some(Fault::CrashAndResume) if !is_cancelled => database.run.abandoned("crash"),
                Some(_) => Vec::new(),
            };
            drop(database);
            self.launch(events);
        }
    }

    async fn wait_for_drivers(&mut self) {
        // One that has crashed never ends.
        while let Ok(Some(ended)) = timeout(LONGEST_FREEZE, self.drivers.join_next()).await {
            assert_sound(ended.unwrap());
        }
    }
}

fn assert_sound(ended: Result<Run, Error>) {
    match ended {
        Ok(run) => assert!(run.stop().is_some()),
        Err(error) => assert!(matches!(error, Error::Superseded), "{error}"),
    }
}

fn started(script: &Script) -> Event {
    let mut started = Started {
        task: "Do it.".to_owned(),
        ..Started::default()
    };
    let settings = &mut started.request.settings;
    settings.dialect = script.dialect;
    settings.terminal.send_batches = script.sends_batches;
    settings.terminal.sandbox = script.is_sandboxed;
    if script.has_files {
        settings.terminal.setup = Some("setup".to_owned());
        settings.terminal.check = Some("check".to_owned());
        started.identity = Identity {
            outputs: vec![OUTPUT.to_owned()],
            ..Identity::default()
        };
        started.inputs = vec![Input {
            source: Source::Blob(BlobId(INPUT.to_owned())),
            folder: ".".to_owned(),
        }];
    }
    Event::Started(Box::new(started))
}

fn resumption(run: &Run, script: &Script) -> Vec<Event> {
    let request = RunRequest {
        settings: run.settings().clone(),
        ..RunRequest::default()
    };
    let mut events = vec![Event::Resumed(Box::new(request))];
    if run.stop().unwrap().outcome == Outcome::AwaitingConfirm {
        events.push(Event::Decided {
            allowed_rule: None,
            approved: script.turns[run.steps as usize - 1] == Turn::Approved,
            by: "user".to_owned(),
        });
    }
    events
}
