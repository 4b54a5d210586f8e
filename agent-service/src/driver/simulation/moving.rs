//! What holds for a run with checkpoints, at whichever point it loses its executor or its driver.

use std::{collections::BTreeSet, sync::Arc};

use deckhand_core::{
    event::Event,
    run::{Run, files::Link, fork},
};
use fastrand::Rng;

use super::{
    Fake, Fault, World,
    model::{Script, Turn},
    sandbox,
    tests::{RIVALS, points, survive},
};
use crate::driver::load_checkpoints;

fn script() -> Script {
    Script {
        turns: vec![Turn::Types(2), Turn::Unusable, Turn::Types(1)],
        has_files: false,
        is_sandboxed: true,
        ..Script::of_every_kind()
    }
}

async fn files_in(world: &Arc<World>, chain: &[Link]) -> BTreeSet<String> {
    let store = Arc::new(Fake(world.clone()));
    let (changes, _) = load_checkpoints(&store, "", chain).await.unwrap();
    sandbox::names(&changes)
}

/// Returns the commands whose effects are lost, once it is seen that the model was told of each.
async fn lost_commands(world: &Arc<World>) -> Vec<String> {
    let chain = world.database.lock().run.files().chain.clone();
    let saved = files_in(world, &chain).await;
    let machine = world.machine.lock();
    assert_eq!(saved, machine.shells.last().unwrap().sandbox.files);

    let entries = world.database.lock().entries();
    let told = entries.iter().filter_map(|entry| match &entry.event {
        Event::Noted(note) => Some(note.text.as_str()),
        Event::Observed(observation) => Some(observation.text.as_str()),
        _ => None,
    });
    let notices: String = told.filter(|text| text.contains("new terminal")).collect();
    let mut lost = machine.typed.clone();
    lost.retain(|command| !saved.contains(command));
    for command in &lost {
        assert!(notices.contains(command.trim()), "{command:?}: {notices}");
    }
    lost
}

fn resumes(world: &World) -> usize {
    let is_resume = |event: &Event| matches!(event, Event::Resumed(_));
    world.database.lock().count(is_resume)
}

#[tokio::test(start_paused = true)]
async fn a_run_moves_by_itself_from_an_executor_that_dies_at_any_point() {
    let unbroken = survive(&script(), &[]).await;
    let mut losses = 0;
    for point in points(&unbroken) {
        let world = survive(&script(), &[(point, Fault::ExecutorDies)]).await;
        losses += lost_commands(&world).await.len();
        assert_eq!(resumes(&world), 0, "at {point}");
    }
    assert!(losses > 0, "no death came between keys and a checkpoint");
}

#[tokio::test(start_paused = true)]
async fn a_drain_at_any_point_loses_nothing() {
    let unbroken = survive(&script(), &[]).await;
    let mut moves = 0;
    for point in points(&unbroken) {
        let world = survive(&script(), &[(point, Fault::ExecutorDrains)]).await;
        assert!(lost_commands(&world).await.is_empty(), "at {point}");
        assert_eq!(world.machine.lock().typed, unbroken.machine.lock().typed);
        moves += world.machine.lock().shells.len() - 1;
    }
    assert!(moves > 0);
}

#[tokio::test(start_paused = true)]
async fn no_effect_is_lost_in_silence_under_random_faults() {
    let kinds = [
        Fault::ExecutorDies,
        Fault::ExecutorDrains,
        Fault::CrashAndTakeover,
        Fault::CrashAndResume,
        Fault::Cancel,
        Fault::BrokenConnection,
        RIVALS[0],
        RIVALS[1],
    ];
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let fault = |_| (random.usize(1..90), random.choice(kinds).unwrap());
        let faults: Vec<_> = (0..4).map(fault).collect();
        lost_commands(&survive(&script(), &faults).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_fork_has_the_checkpoint_of_its_step() {
    let world = survive(&script(), &[]).await;
    for (step, count) in [(0, 0), (1, 2), (2, 2), (3, 3), (5, 3)] {
        let entries = world.database.lock().entries();
        let fork = Run::fold(&fork::copy(entries, Some(step)));
        assert_eq!(files_in(&world, &fork.files().chain).await.len(), count);
    }
}
