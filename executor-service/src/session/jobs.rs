//! The jobs and daemons that keys have started, and whether those have finished starting.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::proof::Probe;
use crate::kernel::{Process, listens_on_a_port};

/// A job that has been asleep and silent for this long has settled.
const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Jobs {
    /// The processes that there were when the keys were typed. Any other in the background is a new job.
    known: HashSet<i32>,
    /// When a new job was last seen at work, and how much processor time they had all used by then.
    last_stir: Option<(Instant, u64)>,
}

impl Jobs {
    /// For keys that are about to be typed.
    pub fn since(probe: &Probe) -> Self {
        Self {
            known: probe.tree.pids(),
            last_stir: None,
        }
    }

    fn new_ones<'a>(&self, probe: &'a Probe) -> Vec<&'a Process> {
        probe.tree.new_jobs(&probe.foreground.pids, &self.known)
    }

    pub fn are_any_new(&self, probe: &Probe) -> bool {
        !self.new_ones(probe).is_empty()
    }

    /// Whether each new job listens on a port, or has been asleep for a while with the terminal `silent_for` as long.
    pub fn have_settled(&mut self, probe: &Probe, silent_for: Duration) -> bool {
        let mut starting = Vec::new();
        for job in self.new_ones(probe) {
            let mut family = probe.tree.descendants(job.pid);
            family.push(job);
            if !family.iter().copied().any(listens_on_a_port) {
                starting.extend(family);
            }
        }
        if starting.is_empty() {
            return true;
        }
        let used_ticks = starting.iter().map(|process| process.used_ticks).sum();
        let is_asleep = !starting.iter().any(|process| process.is_busy());
        match self.last_stir {
            Some((at, ticks)) if is_asleep && ticks == used_ticks => {
                at.elapsed().min(silent_for) >= SETTLING_TIME
            }
            _ => {
                self.last_stir = Some((Instant::now(), used_ticks));
                false
            }
        }
    }
}
