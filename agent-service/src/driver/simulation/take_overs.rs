//! A person takes the keyboard at any point, and types for a while. The fake executor asserts that their keys and the
//! model's are never mixed.

use std::{sync::Arc, time::Duration};

use deckhand_core::event::Event;
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::{
    Fault, TICK, World,
    model::Script,
    tests::{RIVALS, points, survive},
};
use crate::journal::{TakeOver, random_name};

/// A person who has not got the keyboard by then goes away.
const PATIENCE: Duration = Duration::from_secs(30);

const KEYS: u32 = 5;

pub async fn person(world: Arc<World>) {
    let request = TakeOver {
        id: random_name(),
        by: "person".to_owned(),
    };
    if world.take_over.borrow().is_some() {
        return;
    }
    world.take_over.send_replace(Some(request.clone()));
    let deadline = Instant::now() + PATIENCE;
    let mut typed = 0;
    while typed < KEYS && Instant::now() < deadline {
        sleep(TICK * 3).await;
        typed += u32::from(world.machine.lock().press(&request.id));
    }
    world.take_over.send_replace(None);
}

/// Returns how many times a person typed.
fn assert_model_was_told(world: &World) -> usize {
    let database = world.database.lock();
    let typed =
        database.count(|event| matches!(event, Event::HandedBack(end) if end.note.is_some()));
    let told = database.count(|event| matches!(event, Event::Noted(note) if note.is_of_take_over));
    assert_eq!(typed, told);
    typed
}

/// A batch that a take-over cuts short is not typed again, so a script's approvals and check would not come out.
fn plain_script() -> Script {
    Script {
        has_files: false,
        ..Script::of_every_kind()
    }
}

#[tokio::test(start_paused = true)]
async fn a_person_at_any_point_types_alone_and_the_model_is_told() {
    let script = plain_script();
    let unbroken = survive(&script, &[]).await;
    let mut served = 0;
    for point in points(&unbroken) {
        let world = survive(&script, &[(point, Fault::Person)]).await;
        served += assert_model_was_told(&world);
    }
    assert!(
        served > points(&unbroken).count() / 2,
        "only {served} were served"
    );
}

#[tokio::test(start_paused = true)]
async fn a_take_over_survives_a_second_fault() {
    let script = plain_script();
    let unbroken = survive(&script, &[]).await;
    let faults = [
        Fault::CrashAndTakeover,
        Fault::CrashAndResume,
        Fault::Cancel,
        Fault::BrokenConnection,
        RIVALS[0],
        RIVALS[1],
    ];
    let mut random = Rng::with_seed(1);
    for point in points(&unbroken) {
        for fault in faults {
            let later = point + random.usize(1..20);
            let world = survive(&script, &[(point, Fault::Person), (later, fault)]).await;
            assert_model_was_told(&world);
        }
    }
}
