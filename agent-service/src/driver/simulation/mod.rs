//! The real driver over a simulated journal, executor and model, on a paused clock.
//!
//! 1. Each call to a fake passes two points, one before it takes effect and one after.
//! 2. A test names the points at which a [`Fault`] strikes.
//! 3. The `user` starts the run, decides on its batches, and resumes it until it has ended for good.
//! 4. The fakes assert what must hold at every moment, and the `tests` what must hold at the end.

mod executor;
mod model;
mod moving;
mod sandbox;
mod store;
mod take_overs;
mod tests;
mod user;

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};

use self::{executor::Machine, model::Script, store::Database};
use crate::journal::TakeOver;

const TICK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The process dies, and another replica takes the run over.
    CrashAndTakeover,
    /// The process dies, the run is recorded as lost, and the user resumes it.
    CrashAndResume,
    /// A user cancels, and the driver is told at once.
    Cancel,
    /// A user cancels through another replica, and only the journal knows.
    QuietCancel,
    /// The driver freezes for so long and then goes on, though another has taken the run.
    Rival(Duration),
    /// A call to the executor fails.
    BrokenConnection,
    /// A transfer stops moving.
    Stall,
    /// Every terminal ends, and its sandbox's files with it.
    ExecutorDies,
    /// The executor asks the terminals that it has to leave.
    ExecutorDrains,
    /// A person asks for the keyboard, types, and leaves.
    Person,
}

/// Everything outside the drivers.
struct World {
    script: Script,
    database: Mutex<Database>,
    machine: Mutex<Machine>,
    /// What the model was sent. A request that is made again counts once.
    requests: Mutex<BTreeSet<String>>,
    take_over: watch::Sender<Option<TakeOver>>,
    faults: Vec<(usize, Fault)>,
    points_passed: Mutex<usize>,
    /// Tells the user of the faults that replace a driver.
    alarms: mpsc::UnboundedSender<Fault>,
}

/// The world as a driver's store, terminals and model.
#[derive(Clone)]
struct Fake(Arc<World>);

impl World {
    /// Passes a point, and returns the fault that strikes there, unless that is the driver's end.
    async fn point(self: &Arc<Self>) -> Option<Fault> {
        sleep(TICK).await;
        let point = {
            let mut passed = self.points_passed.lock();
            *passed += 1;
            *passed
        };
        let (_, fault) = *self.faults.iter().find(|(at, _)| *at == point)?;
        match fault {
            Fault::CrashAndTakeover | Fault::CrashAndResume => {
                self.alarms.send(fault).unwrap();
                pending::<()>().await;
            }
            Fault::Rival(freeze) => {
                self.alarms.send(fault).unwrap();
                sleep(freeze).await;
            }
            Fault::Cancel => self.database.lock().ask_to_cancel(true),
            Fault::QuietCancel => self.database.lock().ask_to_cancel(false),
            Fault::ExecutorDies => self.machine.lock().die(),
            Fault::ExecutorDrains => self.machine.lock().drain(),
            Fault::Person => drop(tokio::spawn(take_overs::person(self.clone()))),
            Fault::BrokenConnection | Fault::Stall => {}
        }
        Some(fault)
    }
}
