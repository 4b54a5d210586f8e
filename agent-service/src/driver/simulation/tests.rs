//! What holds at the end of a run, whichever fault struck at whichever point.

use std::{sync::Arc, time::Duration};

use deckhand_core::{
    event::Event,
    outcome::Outcome,
    run::{Run, fork},
};
use fastrand::Rng;

use super::{
    Fault, World,
    model::Script,
    user::{OUTPUT, simulate},
};
use crate::journal::Journal;

pub const RIVALS: [Fault; 2] = [
    Fault::Rival(Duration::from_millis(3)),
    Fault::Rival(Duration::from_secs(60)),
];

/// Says which faults a failed assertion came with.
struct Context<'a>(&'a Script, &'a [(usize, Fault)]);

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("with {:?} in {:?}", self.1, self.0);
        }
    }
}

/// Checks what holds whatever has struck, and returns the world for more.
pub async fn survive(script: &Script, faults: &[(usize, Fault)]) -> Arc<World> {
    let _context = Context(script, faults);
    let world = simulate(script, faults).await;
    {
        let database = world.database.lock();
        let machine = world.machine.lock();
        let run = &database.run;
        assert_eq!(run.stop().unwrap().outcome, Outcome::Completed);

        let is_cancelled = |event: &Event| matches!(event, Event::Stopped { stop, .. } if stop.outcome.is_cancelled());
        assert_eq!(
            database.count(is_cancelled),
            database.cancels_accepted as usize,
            "each cancel stops the run once"
        );

        if script.has_files {
            let copy = &database.archives[&Journal::output_name(OUTPUT)];
            assert_eq!(copy.0, machine.output(), "the last copy has all the work");
            let was_told = !run.summary("", false).warnings.is_empty();
            assert!(
                run.checked
                    .as_ref()
                    .map_or(was_told, |checked| checked.passed)
            );
        }
    }
    world
}

pub fn points(world: &World) -> impl Iterator<Item = usize> + use<> {
    1..=*world.points_passed.lock()
}

fn script_runs(world: &World, text: &str) -> usize {
    let machine = world.machine.lock();
    machine
        .scripts
        .iter()
        .filter(|script| script.text == text)
        .count()
}

fn has_replaced_its_terminal(world: &World) -> bool {
    let is_loss = |event: &Event| matches!(event, Event::TerminalLost { .. });
    world.database.lock().count(is_loss) > 0
}

async fn assert_changes_nothing_at_any_point(fault: Fault) {
    let script = Script::of_every_kind();
    let unbroken = survive(&script, &[]).await;
    for point in points(&unbroken) {
        let faults = [(point, fault)];
        let world = survive(&script, &faults).await;
        // A resume that cannot reach its terminal opens another, and tells the model so.
        if fault == Fault::BrokenConnection && has_replaced_its_terminal(&world) {
            continue;
        }
        let _context = Context(&script, &faults);
        assert_eq!(world.machine.lock().typed, unbroken.machine.lock().typed);
        assert_eq!(*world.requests.lock(), *unbroken.requests.lock());
        assert_eq!(script_runs(&world, "setup"), 1);
        // A resume after the check has ended checks again.
        let most_checks = if fault == Fault::CrashAndResume { 2 } else { 1 };
        assert!(script_runs(&world, "check") <= most_checks);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unbroken_run_passes_through_every_phase() {
    let world = survive(&Script::of_every_kind(), &[]).await;
    let machine = world.machine.lock();
    let expected = [
        "echo 0-0\n",
        "echo 0-1\n",
        "rm -r approved-1\n",
        "echo 1\n",
        "echo 4-0\n",
    ];
    assert_eq!(machine.typed, expected);
    assert!(machine.shells.iter().all(|shell| shell.is_closed));
    let database = world.database.lock();
    assert!(database.run.history.summary.is_some(), "it never compacted");
    assert!(database.run.checked.as_ref().unwrap().passed);
}

#[tokio::test(start_paused = true)]
async fn a_takeover_at_any_point_changes_nothing() {
    assert_changes_nothing_at_any_point(Fault::CrashAndTakeover).await;
}

#[tokio::test(start_paused = true)]
async fn a_resume_after_a_crash_at_any_point_changes_nothing() {
    assert_changes_nothing_at_any_point(Fault::CrashAndResume).await;
}

#[tokio::test(start_paused = true)]
async fn a_rival_driver_at_any_point_changes_nothing() {
    for rival in RIVALS {
        assert_changes_nothing_at_any_point(rival).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_at_any_point_changes_nothing() {
    assert_changes_nothing_at_any_point(Fault::BrokenConnection).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_copy_at_any_point_changes_nothing() {
    assert_changes_nothing_at_any_point(Fault::Stall).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancel_at_any_point_stops_the_run_as_cancelled() {
    let script = Script::of_every_kind();
    let unbroken = survive(&script, &[]).await;
    let mut accepted = 0;
    for cancel in [Fault::Cancel, Fault::QuietCancel] {
        for point in points(&unbroken) {
            let world = survive(&script, &[(point, cancel)]).await;
            accepted += world.database.lock().cancels_accepted as usize;
        }
    }
    assert!(accepted > points(&unbroken).count(), "most came too late");
}

#[tokio::test(start_paused = true)]
async fn a_cancel_survives_a_second_fault_while_it_is_carried_out() {
    let script = Script::of_every_kind();
    let unbroken = survive(&script, &[]).await;
    let faults = [
        Fault::CrashAndTakeover,
        Fault::BrokenConnection,
        RIVALS[0],
        RIVALS[1],
    ];
    let mut random = Rng::with_seed(1);
    for point in points(&unbroken) {
        for fault in faults {
            let later = point + random.usize(1..14);
            survive(&script, &[(point, Fault::Cancel), (later, fault)]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn random_runs_survive_random_faults() {
    let kinds = [
        Fault::CrashAndTakeover,
        Fault::CrashAndResume,
        Fault::Cancel,
        Fault::QuietCancel,
        Fault::BrokenConnection,
        Fault::Stall,
        RIVALS[0],
        RIVALS[1],
    ];
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let script = Script::random(&mut random);
        let fault = |_| (random.usize(1..100), random.choice(kinds).unwrap());
        let faults: Vec<_> = (0..6).map(fault).collect();
        survive(&script, &faults).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_fork_has_the_history_up_to_its_step_and_no_way_into_the_terminal() {
    let world = survive(&Script::of_every_kind(), &[]).await;
    let database = world.database.lock();
    for at_step in 0..=database.run.steps {
        let entries = fork::copy(database.entries(), Some(at_step));
        assert!(
            !serde_json::to_string(&entries)
                .unwrap()
                .contains(r#":"secret""#)
        );
        let fork = Run::fold(&entries);
        assert_eq!(fork.steps, at_step);
        assert!(!fork.is_typing() && fork.pending_commands().is_empty());
    }
}
