//! Which processes are alive: a locked file each beside SQLite, so that a death shows at once, or a lease
//! each on PostgreSQL. A wrong guess here costs time, never safety, which rests on the epoch.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use sqlx::AnyPool;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Location, random_name};
use crate::database::Database;

const RENEWALS_PER_LEASE: u32 = 4;

/// A younger file may be one that its process is about to lock.
const STALE_FILE_AGE: Duration = Duration::from_secs(60);

pub struct Owner {
    pub id: String,
    proof: Proof,
}

enum Proof {
    Lock {
        folder: PathBuf,
        _file: File,
    },
    Lease {
        database: Database,
        renewals: AbortOnDropHandle<()>,
        trust: Arc<Mutex<Trust>>,
    },
}

/// After an outage of the database every lease has run out, and the others get a lease's time to renew.
struct Trust {
    from: Instant,
    until: Instant,
}

impl Owner {
    pub async fn enrol(location: &Location, database: &Database) -> anyhow::Result<Self> {
        let id = random_name();
        let proof = match location {
            Location::Folder(state) => {
                let folder = state.join("owners");
                let file = lock(&folder, &id)
                    .with_context(|| format!("cannot lock a file in {}", folder.display()))?;
                Proof::Lock {
                    folder,
                    _file: file,
                }
            }
            Location::Postgres { lease, .. } => {
                // The lease does without the database's retries, since it has its own timing.
                let pool = database.pool();
                sqlx::query("DELETE FROM owners WHERE expires < now() - interval '1 day'")
                    .execute(pool)
                    .await?;
                renew(pool, &id, *lease).await?;
                let trust = Arc::new(Mutex::new(Trust {
                    from: Instant::now(),
                    until: Instant::now() + *lease / 2,
                }));
                let renewals = tokio::spawn(keep_renewing(
                    pool.clone(),
                    id.clone(),
                    *lease,
                    trust.clone(),
                ));
                Proof::Lease {
                    database: database.clone(),
                    renewals: AbortOnDropHandle::new(renewals),
                    trust,
                }
            }
        };
        Ok(Self { id, proof })
    }

    pub async fn is_dead(&self, other: &str) -> Result<bool, Error> {
        match &self.proof {
            Proof::Lock { folder, .. } => Ok(is_unlocked(&folder.join(other))),
            Proof::Lease {
                database, trust, ..
            } => {
                let sql = "SELECT count(*), count(*) FILTER (WHERE expires > now()) FROM owners WHERE id = $1";
                let (enrolled, valid): (i64, i64) = database
                    .read(|pool| sqlx::query_as(sql).bind(other).fetch_one(pool))
                    .await?;
                let trust = trust.lock();
                Ok(enrolled == 0
                    || valid == 0 && (trust.from..trust.until).contains(&Instant::now()))
            }
        }
    }

    pub async fn resign(&self) {
        // If this fails, the lock ends with the process, or the lease runs out.
        match &self.proof {
            Proof::Lock { folder, .. } => drop(fs::remove_file(folder.join(&self.id))),
            Proof::Lease {
                database, renewals, ..
            } => {
                renewals.abort();
                let _ = sqlx::query("DELETE FROM owners WHERE id = $1")
                    .bind(&self.id)
                    .execute(database.pool())
                    .await;
            }
        }
    }
}

fn lock(folder: &Path, id: &str) -> std::io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        let age = entry
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age > Some(STALE_FILE_AGE) && is_unlocked(&entry.path()) {
            let _ = fs::remove_file(entry.path());
        }
    }
    let file = File::create(folder.join(id))?;
    file.lock().map(|()| file)
}

fn is_unlocked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_ok(),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}

/// By the database's clock, so that the replicas' clocks do not matter.
async fn renew(pool: &AnyPool, id: &str, lease: Duration) -> sqlx::Result<()> {
    let sql = "INSERT INTO owners VALUES ($1, now() + $2 * interval '1 second') \
               ON CONFLICT (id) DO UPDATE SET expires = excluded.expires";
    sqlx::query(sql)
        .bind(id)
        .bind(lease.as_secs_f64())
        .execute(pool)
        .await
        .map(drop)
}

async fn keep_renewing(pool: AnyPool, id: String, lease: Duration, trust: Arc<Mutex<Trust>>) {
    loop {
        tokio::time::sleep(lease / RENEWALS_PER_LEASE).await;
        match tokio::time::timeout(lease, renew(&pool, &id, lease)).await {
            Ok(Ok(())) => {
                let mut trust = trust.lock();
                let now = Instant::now();
                if now > trust.until {
                    trust.from = now + lease;
                }
                trust.until = now + lease / 2;
            }
            Ok(Err(error)) => tracing::warn!("cannot renew the lease: {error}"),
            Err(_) => tracing::warn!("cannot renew the lease: the database does not answer"),
        }
    }
}
