//! Batches: what each is to do, which run is the result of each of its attempts, and what all its runs have cost.

use std::time::Duration;

use deckhand_core::{batch::Description, run::BatchSpending};
use sqlx::{AnyConnection, Row as _, any::AnyRow};

use super::{
    Error, Journal, Row,
    read::{decode_row, row_columns},
};
use crate::database::{Database, Priority, ago, without_nul};

const RUNS_PER_READ: i64 = 256;

/// How many batches of one name are told apart.
const MAX_NAMESAKES: i64 = 20;

/// How long a batch with no runs is kept.
const EMPTY_BATCH_LIFE: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Batch {
    pub description: Description,
    pub owner: String,
    pub max_cost: Option<f64>,
    /// When it was last opened, since the Unix epoch.
    pub opened_ms: i64,
}

/// One attempt of a batch.
#[derive(Clone, Default)]
pub struct Slot {
    pub task_id: String,
    pub attempt: u32,
}

/// A run, and the attempt that it is the result of.
pub struct Placed {
    pub slot: Slot,
    pub is_retry: bool,
    pub row: Row,
}

/// What a run of a batch has cost so far, in US dollars.
#[derive(Clone, Debug)]
pub struct BatchCost {
    pub batch_id: String,
    pub cost: f64,
}

impl Journal {
    /// Records a batch, in place of what it was to do before. None of its runs is then the result of an attempt.
    pub async fn open_batch(&self, batch: &Batch, task_ids: &[String]) -> Result<(), Error> {
        let task_ids = serde_json::Value::from(task_ids).to_string();
        let description = &batch.description;
        let open = async || {
            let mut transaction = self.database.begin().await?;
            let sql = "INSERT INTO batches VALUES ($1, $2, $3, $4, $5, $6, NULLIF($7, 0), $8) ON CONFLICT (id) DO UPDATE \
                       SET opened_ms = $5, attempts = $6, max_cost = NULLIF($7, 0), task_ids = $8";
            sqlx::query(sql)
                .bind(&description.batch_id)
                .bind(without_nul(&description.name))
                .bind(without_nul(&batch.owner))
                .bind(without_nul(&description.model))
                .bind(batch.opened_ms)
                .bind(i64::from(description.attempts))
                .bind(batch.max_cost.unwrap_or(0.0))
                .bind(&task_ids)
                .execute(&mut *transaction)
                .await?;
            sqlx::query("UPDATE batch_runs SET attempt = 0 WHERE batch_id = $1 AND attempt > 0")
                .bind(&description.batch_id)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await
        };
        Ok(self.database.write(Priority::Ordinary, || open()).await?)
    }

    /// Those with this id or name: first the `caller`'s own, and among those the one that was opened last.
    pub async fn batches(&self, id_or_name: &str, caller: &str) -> Result<Vec<Batch>, Error> {
        let sql = "SELECT id, name, owner, model, attempts, max_cost, opened_ms FROM batches WHERE id = $1 OR name = $1 \
                   ORDER BY id = $1 DESC, owner = $2 DESC, opened_ms DESC LIMIT $3";
        let select = || {
            sqlx::query(sql)
                .bind(without_nul(id_or_name))
                .bind(without_nul(caller))
                .bind(MAX_NAMESAKES)
                .try_map(|row| decode_batch(&row))
        };
        Ok(self.database.read(|pool| select().fetch_all(pool)).await?)
    }

    pub async fn task_ids(&self, batch_id: &str) -> Result<Vec<String>, Error> {
        let select =
            || sqlx::query_scalar("SELECT task_ids FROM batches WHERE id = $1").bind(batch_id);
        let stored: String = self.database.read(|pool| select().fetch_one(pool)).await?;
        serde_json::from_str(&stored)
            .map_err(|error| Error::Unreadable(format!("batch {batch_id} is damaged: {error}")))
    }

    /// Makes a run the result of an attempt, in place of any other. `cost` counts if the batch did not have the run.
    pub async fn place(
        &self,
        run_id: &str,
        cost: &BatchCost,
        slot: &Slot,
        is_retry: bool,
    ) -> Result<(), Error> {
        let place = async || {
            let mut transaction = self.database.begin().await?;
            let statements = [
                "UPDATE batch_runs SET attempt = 0 WHERE batch_id = $2 AND task_id = $3 AND attempt = $4 AND run_id <> $1",
                "INSERT INTO batch_runs (run_id, batch_id, task_id, attempt, cost, is_retry) VALUES ($1, $2, $3, $4, $5, $6) \
                 ON CONFLICT (run_id) DO UPDATE SET batch_id = $2, task_id = $3, attempt = $4, is_retry = batch_runs.is_retry | $6",
            ];
            let [vacate, take] = statements.map(|sql| {
                sqlx::query(sql)
                    .bind(run_id)
                    .bind(&cost.batch_id)
                    .bind(without_nul(&slot.task_id))
                    .bind(i64::from(slot.attempt))
            });
            vacate.execute(&mut *transaction).await?;
            take.bind(cost.cost)
                .bind(i64::from(is_retry))
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await
        };
        Ok(self.database.write(Priority::Ordinary, || place()).await?)
    }

    /// Some of the runs that are results of a batch's attempts, in the order of those.
    pub async fn placed(&self, batch_id: &str, after: &Slot) -> Result<Vec<Placed>, Error> {
        let sql = concat!(
            "SELECT task_id, attempt, is_retry, ",
            row_columns!(),
            " FROM batch_runs JOIN runs ON id = run_id \
             WHERE batch_id = $1 AND (task_id, attempt) > ($2, $3) AND attempt > 0 ORDER BY task_id, attempt LIMIT $4"
        );
        let select = || {
            sqlx::query(sql)
                .bind(batch_id)
                .bind(&after.task_id)
                .bind(i64::from(after.attempt))
                .bind(RUNS_PER_READ)
                .try_map(|row| decode_placed(&row))
        };
        Ok(self.database.read(|pool| select().fetch_all(pool)).await?)
    }

    /// By all the runs that the batch has had.
    pub async fn batch_cost(&self, batch_id: &str) -> Result<f64, Error> {
        let sql = "SELECT COALESCE(SUM(cost), 0.0) FROM batch_runs WHERE batch_id = $1";
        let select = || sqlx::query_scalar(sql).bind(batch_id);
        Ok(self.database.read(|pool| select().fetch_one(pool)).await?)
    }

    /// `None` if the batch has no cap.
    pub async fn batch_spending(&self, batch_id: &str) -> Result<Option<BatchSpending>, Error> {
        let sql = "SELECT max_cost FROM batches WHERE id = $1 AND max_cost IS NOT NULL";
        let select = || sqlx::query_scalar(sql).bind(batch_id);
        let Some(cap) = self
            .database
            .read(|pool| select().fetch_optional(pool))
            .await?
        else {
            return Ok(None);
        };
        let spent = self.batch_cost(batch_id).await?;
        Ok(Some(BatchSpending { spent, cap }))
    }
}

/// Part of a run's commit, so that no call is made on a sum that lacks the one before.
pub async fn record_cost(
    transaction: &mut AnyConnection,
    run_id: &str,
    cost: &BatchCost,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO batch_runs (run_id, batch_id, cost) VALUES ($1, $2, $3) ON CONFLICT (run_id) DO UPDATE SET cost = $3";
    let upsert = sqlx::query(sql)
        .bind(run_id)
        .bind(&cost.batch_id)
        .bind(cost.cost);
    upsert.execute(transaction).await.map(drop)
}

/// Removes the batches whose runs have all been deleted.
pub async fn sweep(database: &Database) -> Result<(), Error> {
    let sql = "DELETE FROM batches WHERE opened_ms < $1 \
               AND NOT EXISTS (SELECT 1 FROM batch_runs WHERE batch_id = batches.id)";
    let delete = || sqlx::query(sql).bind(ago(EMPTY_BATCH_LIFE));
    database.execute(Priority::Essential, delete).await?;
    Ok(())
}

fn decode_batch(stored: &AnyRow) -> sqlx::Result<Batch> {
    Ok(Batch {
        description: Description {
            batch_id: stored.try_get("id")?,
            name: stored.try_get("name")?,
            model: stored.try_get("model")?,
            attempts: stored.try_get::<i64, _>("attempts")? as u32,
        },
        owner: stored.try_get("owner")?,
        max_cost: stored.try_get("max_cost")?,
        opened_ms: stored.try_get("opened_ms")?,
    })
}

fn decode_placed(stored: &AnyRow) -> sqlx::Result<Placed> {
    Ok(Placed {
        slot: Slot {
            task_id: stored.try_get("task_id")?,
            attempt: stored.try_get::<i64, _>("attempt")? as u32,
        },
        is_retry: stored.try_get::<i64, _>("is_retry")? != 0,
        row: decode_row(stored)?,
    })
}
