//! Taking runs from the journal's queue. Only as much of the queue is read as this replica has room for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    Scheduler,
    queue::{Going, Queue, Turn},
};
use crate::{
    journal::{Active, Error},
    metrics,
};

const ADMISSIONS_PER_POLL: usize = 64;

/// Counting the queue reads all of it.
const COUNT_INTERVAL: Duration = Duration::from_secs(2);

impl Scheduler {
    /// Returns whether runs are left that may wait for nothing but a permit.
    pub(super) async fn admit(self: &Arc<Self>, teams: &[String]) -> Result<bool, Error> {
        let room = self.permits.available_permits().min(ADMISSIONS_PER_POLL);
        if room == 0 {
            return Ok(!teams.is_empty());
        }
        let mut with_slots = Vec::new();
        for team in teams {
            let runs = self.journal.with_slots(team).await?;
            self.take_queued_with_slots(&runs).await?;
            with_slots.push((team.clone(), runs));
        }
        let mut queue = self.read_queue(&with_slots, room).await?;
        // Those that other replicas get first count too, so no team runs out before its queue does.
        let mut settled = 0;
        while queue.has_turn()
            && settled < room
            && let Some(permit) = self.try_permit()
            && let Some(Turn { run, slot }) = queue.next_turn()
        {
            if let Some(slot) = slot
                && !self.journal.take_slot(&run.id, slot).await?
            {
                queue.pass_over(&run.team);
                continue;
            }
            if self.recover(&run, Some(permit)).await? {
                settled += 1;
            }
        }
        // There may be more than was read.
        if settled > 0 {
            self.wake();
        }
        Ok(queue.has_turn())
    }

    /// Such a run has had its turn, and the replica that was taking it has failed.
    async fn take_queued_with_slots(self: &Arc<Self>, with_slots: &[Active]) -> Result<(), Error> {
        for run in with_slots.iter().filter(|run| run.is_queued()) {
            if let Some(permit) = self.try_permit() {
                self.recover(run, Some(permit)).await?;
            }
        }
        Ok(())
    }

    /// Each team comes with its runs that have slots.
    async fn read_queue(
        &self,
        teams: &[(String, Vec<Active>)],
        room: usize,
    ) -> Result<Queue, Error> {
        // One more tells whether any is left. Those that this replica cannot read must not hide the rest.
        let depth = room + 1 + self.failures.lock().len();
        let mut queue = Queue::default();
        for (team, with_slots) in teams {
            let quota = self.access.quota(team).runs;
            let mut going = Going {
                runs: with_slots.len() as u32,
                slots: with_slots.iter().filter_map(|run| run.slot).collect(),
            };
            if quota.is_some() || teams.len() > 1 {
                going.runs += self.journal.held_without_slot(team).await? as u32;
            }
            if quota.is_some_and(|quota| going.runs >= quota) {
                continue;
            }
            let mut waiting = self.journal.head_of_queue(team, depth).await?;
            waiting.retain(|run| run.slot.is_none());
            let last_turn = self.last_turns.lock().get(team).copied();
            queue.add_team(team, waiting, going, quota, last_turn);
        }
        Ok(queue)
    }

    /// Keeps the metric of the runs that wait for a replica up to date.
    pub(super) async fn count_waiting(
        &self,
        teams: &[String],
        dead_owners: &[String],
    ) -> Result<(), Error> {
        if teams.is_empty() && dead_owners.is_empty() {
            metrics::queued_in_journal(0);
            return Ok(());
        }
        let is_due = self
            .last_count
            .lock()
            .is_none_or(|last| last.elapsed() >= COUNT_INTERVAL);
        if is_due && metrics::are_read() {
            *self.last_count.lock() = Some(Instant::now());
            metrics::queued_in_journal(self.journal.waiting(dead_owners).await?);
        }
        Ok(())
    }
}
