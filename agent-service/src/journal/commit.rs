//! The group commit: writes that arrive together share one transaction, and so one sync of the disk.
//!
//! Each write is a compare-and-set on its run's row. One that is refused changes nothing and costs the others
//! nothing. If the transaction itself fails, each write is tried alone, so that only the one at fault fails.

use std::sync::Arc;

use deckhand_core::blob::BlobId;
use sqlx::{AnyConnection, AssertSqlSafe};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{
    BatchCost, Claim, Error, Records, audit, batches, deliveries, format_1, hidden, now_ms, teams,
};
use crate::{
    blobs::uses,
    database::{Database, Priority, Query, ROWS_PER_INSERT, is_conflict, values_sharing_first},
};

const MAX_WRITES_PER_COMMIT: usize = 256;
const POSTGRES_WRITERS: usize = 4;

/// The condition on a row of `runs` that a claim may write to it: the claim holds the run, or is the next to.
/// It takes the run's id, the holder, the epoch, and the cursors before and after the write.
macro_rules! is_claimed {
    () => {
        "id = $1 AND (holder = $2 AND last_cursor <= $5 OR epoch = $3 - 1 AND last_cursor = $4)"
    };
}

/// A [`Write`](super::Write) with nothing left to do but its SQL.
pub struct Change {
    pub claim: Claim,
    pub request_key: Option<String>,
    pub is_queued: bool,
    pub last_cursor: u64,
    /// The entries after the claim's cursor. Empty if they are written ahead.
    pub bodies: Vec<String>,
    pub is_written_ahead: bool,
    pub priority: Priority,
    pub uses: Vec<(String, BlobId)>,
    /// The pins that `uses` take the place of.
    pub pin_ids: Vec<String>,
    pub uploads: Vec<String>,
    pub outcome: Option<&'static str>,
    pub pod: Option<String>,
    pub batch_cost: Option<BatchCost>,
    pub overview: Vec<u8>,
    pub records: Records,
    /// The ids of those who get a webhook.
    pub receivers: Vec<String>,
}

/// What a sound transaction says of one change: done, or refused.
type Verdict = Result<(), Error>;

struct Job {
    change: Change,
    done: oneshot::Sender<Result<(), Error>>,
}

pub struct Committer {
    jobs: mpsc::UnboundedSender<Job>,
}

struct Worker {
    /// No other worker that could be in a transaction at the same time has this.
    name: String,
    database: Database,
    owner: String,
    is_shared: bool,
}

impl Committer {
    pub fn start(database: &Database, owner: &str, is_shared: bool) -> Self {
        let names: Vec<_> = match database {
            Database::Sqlite(_) => vec![String::new()],
            Database::Postgres(_) => (0..POSTGRES_WRITERS)
                .map(|index| format!("{owner}-{index}"))
                .collect(),
        };
        // Unbounded, since each run waits for its write before it makes another.
        let (jobs, queue) = mpsc::unbounded_channel();
        let queue = Arc::new(Mutex::new(queue));
        for name in names {
            let worker = Worker {
                name,
                database: database.clone(),
                owner: owner.to_owned(),
                is_shared,
            };
            tokio::spawn(worker.serve(queue.clone()));
        }
        Self { jobs }
    }

    pub async fn commit(&self, change: Change) -> Result<(), Error> {
        let closed = || Error::Unavailable("it is closed".to_owned());
        let (done, result) = oneshot::channel();
        self.jobs.send(Job { change, done }).map_err(|_| closed())?;
        result.await.map_err(|_| closed())?
    }
}

impl Worker {
    async fn serve(self, queue: Arc<Mutex<mpsc::UnboundedReceiver<Job>>>) {
        loop {
            let mut jobs = Vec::new();
            queue
                .lock()
                .await
                .recv_many(&mut jobs, MAX_WRITES_PER_COMMIT)
                .await;
            if jobs.is_empty() {
                return;
            }
            let results = self.commit_group(&jobs).await;
            for (job, result) in jobs.into_iter().zip(results) {
                // The caller may have gone.
                let _ = job.done.send(result);
            }
        }
    }

    async fn commit_group(&self, jobs: &[Job]) -> Vec<Result<(), Error>> {
        if jobs.len() > 1 {
            let together = || self.transact(jobs);
            match self.database.write(Priority::Ordinary, together).await {
                Ok(verdicts) => return verdicts,
                // Alone, each would wait out the same outage again.
                Err(error) if self.database.is_outage(&error) => {
                    return vec![Err(error.into()); jobs.len()];
                }
                Err(_) => {}
            }
        }
        let mut results = Vec::new();
        for job in jobs {
            results.push(self.commit_alone(job).await);
        }
        results
    }

    async fn commit_alone(&self, job: &Job) -> Result<(), Error> {
        let alone = || self.transact(std::slice::from_ref(job));
        match self.database.write(job.change.priority, alone).await {
            Ok(verdicts) => verdicts.into_iter().collect(),
            Err(error) if is_conflict(&error) => Err(Error::Unreadable(format!(
                "a stored file that run {} needs has been deleted",
                job.change.claim.run_id
            ))),
            Err(error) => Err(error.into()),
        }
    }

    async fn transact(&self, jobs: &[Job]) -> sqlx::Result<Vec<Verdict>> {
        let mut transaction = self.database.begin().await?;
        let mut verdicts = Vec::new();
        for job in jobs {
            verdicts.push(self.apply(&mut transaction, &job.change).await?);
        }
        transaction.commit().await?;
        Ok(verdicts)
    }

    async fn apply(
        &self,
        transaction: &mut AnyConnection,
        change: &Change,
    ) -> sqlx::Result<Verdict> {
        let run_id = &change.claim.run_id;
        let mut is_created = false;
        if let Some(request_key) = &change.request_key {
            is_created = create_row(transaction, run_id, request_key, &change.records.team).await?;
            if is_created && change.is_written_ahead {
                hidden::reveal(transaction, run_id).await?;
            }
        }
        if !self.update_row(transaction, change).await? {
            return Ok(Err(refusal(transaction, change).await?));
        }
        let inserted =
            insert_entries(transaction, run_id, change.claim.cursor, &change.bodies).await?;
        // Otherwise this is a repeat of a commit whose answer was lost.
        if is_created || inserted > 0 {
            self.record(transaction, change).await?;
        }
        uses::record(transaction, run_id, &change.uses).await?;
        if let Some(cost) = &change.batch_cost {
            batches::record_cost(transaction, run_id, cost).await?;
        }
        for pin_id in &change.pin_ids {
            uses::release(transaction, pin_id).await?;
        }
        for upload_id in &change.uploads {
            uses::release(transaction, upload_id).await?;
            format_1::use_up(transaction, upload_id).await?;
        }
        Ok(Ok(()))
    }

    async fn record(&self, transaction: &mut AnyConnection, change: &Change) -> sqlx::Result<()> {
        let run_id = &change.claim.run_id;
        let Records {
            team, acts, cost, ..
        } = &change.records;
        audit::record(
            transaction,
            run_id,
            team,
            &audit::at(change.last_cursor),
            acts,
        )
        .await?;
        if *cost > 0.0 {
            teams::add_cost(transaction, team, &self.name, *cost).await?;
        }
        for receiver in &change.receivers {
            let id = format!("msg_{run_id}_{}", change.last_cursor);
            deliveries::queue(transaction, receiver, &id, &change.overview).await?;
        }
        Ok(())
    }

    async fn update_row(
        &self,
        transaction: &mut AnyConnection,
        change: &Change,
    ) -> sqlx::Result<bool> {
        // A request to cancel is cleared by the stop and cannot be made after it, so a repeated stop passes.
        let sql = concat!(
            "UPDATE runs SET holder = $2, epoch = $3, last_cursor = $5, owner = $6, is_shared = $7, \
             updated_ms = $8, outcome = $9, pod = $10, overview = $11, \
             cancelled_by = CASE WHEN $9 = '' THEN cancelled_by ELSE '' END, \
             slot = CASE WHEN $9 = '' THEN slot ELSE 0 END \
             WHERE (cancelled_by = '' OR $9 = '' OR $9 = 'cancelled') AND ",
            is_claimed!()
        );
        let owner = if change.is_queued { "" } else { &self.owner };
        let updated = with_claim(sql, change)
            .bind(owner)
            .bind(i64::from(self.is_shared))
            .bind(now_ms() as i64)
            .bind(change.outcome.unwrap_or_default())
            .bind(change.pod.as_deref().unwrap_or_default())
            .bind(&change.overview)
            .execute(transaction)
            .await?;
        Ok(updated.rows_affected() > 0)
    }
}

/// Binds what `is_claimed!` takes.
fn with_claim<'a>(sql: &'static str, change: &Change) -> Query<'a> {
    sqlx::query(sql)
        .bind(&change.claim.run_id)
        .bind(&change.claim.holder)
        .bind(change.claim.epoch as i64)
        .bind(change.claim.cursor as i64)
        .bind(change.last_cursor as i64)
}

/// False if the run is there already, or another has its request key.
async fn create_row(
    transaction: &mut AnyConnection,
    run_id: &str,
    request_key: &str,
    team: &str,
) -> sqlx::Result<bool> {
    let sql = "INSERT INTO runs (id, request_key, created_ms, team) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    let inserted = sqlx::query(sql)
        .bind(run_id)
        .bind(request_key)
        .bind(now_ms() as i64)
        .bind(team)
        .execute(transaction)
        .await?;
    Ok(inserted.rows_affected() > 0)
}

/// Why a row was not updated.
async fn refusal(transaction: &mut AnyConnection, change: &Change) -> sqlx::Result<Error> {
    let sql = concat!(
        "SELECT id FROM runs WHERE cancelled_by <> '' AND ",
        is_claimed!()
    );
    let cancelled = with_claim(sql, change).fetch_optional(transaction).await?;
    Ok(match cancelled {
        Some(_) => Error::CancelPending,
        None => Error::Superseded,
    })
}

/// Adds the entries that follow the one at `cursor`, and returns how many were not there already.
pub async fn insert_entries(
    transaction: &mut AnyConnection,
    run_id: &str,
    cursor: u64,
    bodies: &[String],
) -> sqlx::Result<u64> {
    let mut inserted = 0;
    let mut seq = cursor as i64;
    for page in bodies.chunks(ROWS_PER_INSERT) {
        let values = values_sharing_first(page.len());
        let sql = format!("INSERT INTO events {values} ON CONFLICT DO NOTHING");
        let mut insert = sqlx::query(AssertSqlSafe(sql)).bind(run_id);
        for body in page {
            seq += 1;
            insert = insert.bind(seq).bind(body);
        }
        inserted += insert.execute(&mut *transaction).await?.rows_affected();
    }
    Ok(inserted)
}
