//! Writing to a run. There is one kind of write, which starts a run, takes one over or adds to one, and is safe
//! to repeat. Writes that arrive together share a commit.

use std::{sync::Arc, time::Duration};

use sqlx::{AnyConnection, AnyPool};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Error, Journal, Location, Row, archives, database::with_retry, now_ms, random_name};

const MOST_WRITES_PER_COMMIT: usize = 256;
const POSTGRES_WRITERS: usize = 4;

/// A claim to write to a run. It holds from the first write that succeeds, until another claim's does.
#[derive(Clone, Debug)]
pub struct Claim {
    pub run_id: String,
    pub holder: String,
    pub epoch: u64,
    /// The run's last entry.
    pub cursor: u64,
}

impl Claim {
    pub fn new_run() -> Self {
        Self {
            run_id: random_name()[16..].to_owned(),
            holder: random_name(),
            epoch: 1,
            cursor: 0,
        }
    }

    /// Fails at its first write if the run has moved on since `row` was read.
    pub fn after(row: &Row) -> Self {
        Self {
            run_id: row.id.clone(),
            holder: random_name(),
            epoch: row.epoch + 1,
            cursor: row.cursor,
        }
    }
}

/// What a new run comes from.
pub struct Origin {
    /// No two runs have the same.
    pub request_key: String,
    /// The run whose inputs it inherits.
    pub parent: Option<String>,
}

pub struct Write {
    pub hold: Claim,
    pub origin: Option<Origin>,
    /// Leaves the run to whichever process first has room for it.
    pub queues: bool,
    pub entries: Vec<String>,
    /// Staged archives, each with the name that the run keeps it under. An empty one removes the old.
    pub claims: Vec<(String, String)>,
    /// Empty unless the run has stopped.
    pub outcome: &'static str,
    pub pod: String,
    pub overview: Vec<u8>,
}

type Job = (Write, oneshot::Sender<Result<(), Error>>);

pub struct Writer(mpsc::UnboundedSender<Job>);

#[derive(Clone)]
struct BatchWriter {
    pool: AnyPool,
    owner: String,
    is_shared: bool,
    begin: &'static str,
}

impl Writer {
    pub fn start(location: &Location, pool: &AnyPool, owner: &str, is_shared: bool) -> Self {
        let (writers, begin) = match location {
            Location::Folder(_) => (1, "BEGIN IMMEDIATE"),
            Location::Postgres { .. } => (POSTGRES_WRITERS, "BEGIN"),
        };
        let scribe = BatchWriter {
            pool: pool.clone(),
            owner: owner.to_owned(),
            is_shared,
            begin,
        };
        // Unbounded, since each run waits for its write before it makes another.
        let (jobs, queue) = mpsc::unbounded_channel();
        let queue = Arc::new(Mutex::new(queue));
        (0..writers).for_each(|_| drop(tokio::spawn(scribe.clone().serve(queue.clone()))));
        Self(jobs)
    }
}

impl BatchWriter {
    async fn serve(self, queue: Arc<Mutex<mpsc::UnboundedReceiver<Job>>>) {
        let mut jobs = Vec::new();
        while queue
            .lock()
            .await
            .recv_many(&mut jobs, MOST_WRITES_PER_COMMIT)
            .await
            > 0
        {
            let held = with_retry(|| self.commit(&jobs)).await;
            for (at, (_, done)) in jobs.drain(..).enumerate() {
                let result = held
                    .as_ref()
                    .map_err(Error::clone)
                    .and_then(|held| held[at].then_some(()).ok_or(Error::Superseded));
                let _ = done.send(result);
            }
        }
    }

    async fn commit(&self, jobs: &[Job]) -> sqlx::Result<Vec<bool>> {
        let (mut transaction, mut held) = (self.pool.begin_with(self.begin).await?, Vec::new());
        for (write, _) in jobs {
            held.push(self.apply(&mut transaction, write).await?);
        }
        transaction.commit().await.map(|()| held)
    }

    async fn apply(&self, database: &mut AnyConnection, write: &Write) -> sqlx::Result<bool> {
        let (Claim { run_id, holder, .. }, now) = (&write.hold, now_ms() as i64);
        let (from, epoch) = (write.hold.cursor as i64, write.hold.epoch as i64);
        if let Some(origin) = &write.origin {
            let sql = "INSERT INTO runs (id, request_key, created_ms) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            sqlx::query(sql)
                .bind(run_id)
                .bind(&origin.request_key)
                .bind(now)
                .execute(&mut *database)
                .await?;
        }
        // A request to cancel lapses when the run stops.
        let sql = "UPDATE runs SET holder = $2, epoch = $3, last_cursor = $5, owner = $6, is_shared = $7, updated_ms = $8, \
                   outcome = $9, pod = $10, overview = $11, cancelled_by = CASE WHEN $9 = '' THEN cancelled_by ELSE '' END \
                   WHERE id = $1 AND (holder = $2 AND last_cursor <= $5 OR epoch = $3 - 1 AND last_cursor = $4)";
        let update = sqlx::query(sql)
            .bind(run_id)
            .bind(holder)
            .bind(epoch)
            .bind(from)
            .bind(from + write.entries.len() as i64);
        let update = update
            .bind(if write.queues { "" } else { &self.owner })
            .bind(i64::from(self.is_shared))
            .bind(now);
        let update = update
            .bind(write.outcome)
            .bind(&write.pod)
            .bind(&write.overview);
        if update.execute(&mut *database).await?.rows_affected() == 0 {
            return Ok(false);
        }
        for (seq, body) in (from + 1..).zip(&write.entries) {
            let sql = "INSERT INTO events VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            sqlx::query(sql)
                .bind(run_id)
                .bind(seq)
                .bind(body)
                .execute(&mut *database)
                .await?;
        }
        for (staged, name) in &write.claims {
            archives::claim(database, staged, run_id, name).await?;
        }
        if let Some(parent) = write
            .origin
            .as_ref()
            .and_then(|origin| origin.parent.as_deref())
        {
            archives::inherit(database, parent, run_id).await?;
        }
        Ok(true)
    }
}

impl Journal {
    /// Returns once the write is durable.
    pub async fn write(&self, write: Write) -> Result<(), Error> {
        let (done, written) = oneshot::channel();
        let _ = self.writer.0.send((write, done));
        written
            .await
            .map_err(|_| Error::Unavailable("it is closed".to_owned()))?
    }

    /// Asks a run's holder, in whichever process, to cancel it.
    pub async fn ask_to_cancel(&self, run_id: &str, by: &str) -> Result<(), Error> {
        let sql = "UPDATE runs SET cancelled_by = $2 WHERE id = $1 AND outcome = '' AND cancelled_by = ''";
        with_retry(|| sqlx::query(sql).bind(run_id).bind(by).execute(&self.pool))
            .await
            .map(drop)
    }

    /// Removes a stopped run, unless it has moved on since `row` was read.
    pub async fn delete(&self, row: &Row) -> Result<bool, Error> {
        with_retry(|| async {
            let mut transaction = self.pool.begin().await?;
            let run =
                sqlx::query("DELETE FROM runs WHERE id = $1 AND epoch = $2 AND outcome <> ''");
            if run
                .bind(&row.id)
                .bind(row.epoch as i64)
                .execute(&mut *transaction)
                .await?
                .rows_affected()
                == 0
            {
                return Ok(false);
            }
            for sql in [
                "DELETE FROM events WHERE run_id = $1",
                "DELETE FROM archives WHERE run_id = $1",
            ] {
                sqlx::query(sql)
                    .bind(&row.id)
                    .execute(&mut *transaction)
                    .await?;
            }
            transaction.commit().await.map(|()| true)
        })
        .await
    }
}

/// The time in the journal's clock that lies `age` back.
pub fn ago(age: Duration) -> i64 {
    now_ms().saturating_sub(u64::try_from(age.as_millis()).unwrap_or(u64::MAX)) as i64
}
