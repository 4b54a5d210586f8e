//! Journals of format 1, and a replica of that format that goes on running beside this one.

use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use super::*;

const PIECE_BYTES: usize = 256 << 10;

on_both!(
    an_old_archive_is_read_and_is_imported_for_a_fork,
    a_new_output_hides_an_old_one,
    an_old_archive_that_is_deleted_while_it_is_read_is_an_error,
    an_old_replicas_upload_is_used_once,
    an_old_replicas_upload_expires,
    an_old_replica_can_delete_a_run_that_uses_blobs,
);

/// Writes with the statements of format 1.
pub struct OldReplica(AnyConnection);

impl OldReplica {
    /// Creates a journal that holds the stopped run `old`.
    pub async fn start(location: &Location) -> Self {
        let mut connection = connect(location).await;
        let script = match location {
            Location::Folder(_) => {
                let sql = "PRAGMA journal_mode = WAL";
                connection.execute(sql).await.unwrap();
                include_str!("../../../migrations/sqlite/1_journal.sql")
            }
            Location::Postgres { .. } => include_str!("../../../migrations/postgres/1_journal.sql"),
        };
        let migration = Migration::new(
            1,
            "journal".into(),
            MigrationType::Simple,
            script.into_sql_str(),
            false,
        );
        let migrator = Migrator::with_migrations(vec![migration]);
        migrator.run(&mut connection).await.unwrap();
        let sql = "INSERT INTO runs (id, request_key, created_ms, outcome, epoch) VALUES ('old', 'old', 1, 'failed', 1)";
        connection.execute(sql).await.unwrap();
        Self(connection)
    }

    /// With an empty `run_id`, it is an upload.
    pub async fn store(&mut self, run_id: &str, name: &str, data: &[u8]) {
        for (seq, piece) in (0i64..).zip(data.chunks(PIECE_BYTES)) {
            sqlx::query("INSERT INTO archives VALUES ($1, $2, $3, $4, $5)")
                .bind(run_id)
                .bind(name)
                .bind(seq)
                .bind(now_ms() as i64)
                .bind(piece)
                .execute(&mut self.0)
                .await
                .unwrap();
        }
    }

    async fn delete(&mut self, run_id: &str) {
        for sql in [
            "DELETE FROM runs WHERE id = $1 AND outcome <> ''",
            "DELETE FROM events WHERE run_id = $1",
            "DELETE FROM archives WHERE run_id = $1",
        ] {
            let delete = sqlx::query(sql).bind(run_id);
            delete.execute(&mut self.0).await.unwrap();
        }
    }
}

async fn an_old_archive_is_read_and_is_imported_for_a_fork(location: Location) {
    let data = noise(0, 700_000);
    let mut old = OldReplica::start(&location).await;
    old.store("old", "input", &data).await;
    let journal = open(&location).await;
    assert!(journal.has_archive("old", "input").await.unwrap());
    assert!(download(&journal, "old", "input").await.unwrap() == data);
    assert_eq!(journal.blob_of("old", "other").await.unwrap(), None);
    assert_eq!(stored(&journal, &location).await, 0);

    let blob = journal.blob_of("old", "input").await.unwrap().unwrap();
    sweep(&journal).await;
    let fork = naming(first_write(&Claim::new_run()), "input", &blob);
    let fork = append(&journal, fork).await;
    let parent = journal.row("old").await.unwrap();
    assert!(journal.delete(&parent, "user").await.unwrap());
    assert_eq!(count(&journal, "archives").await, 0);
    assert!(download(&journal, &fork.run_id, "input").await.unwrap() == data);
    stop_and_delete(&journal, &fork).await;
    assert_eq!(stored(&journal, &location).await, 0);
}

async fn a_new_output_hides_an_old_one(location: Location) {
    let mut old = OldReplica::start(&location).await;
    old.store("old", "output", b"old").await;
    let journal = open(&location).await;
    let claim = Claim::after(&journal.row("old").await.unwrap());
    keep(&journal, &claim, "output", b"new").await;
    assert_eq!(download(&journal, "old", "output").await.unwrap(), b"new");
}

async fn an_old_archive_that_is_deleted_while_it_is_read_is_an_error(location: Location) {
    let mut old = OldReplica::start(&location).await;
    old.store("old", "output", &noise(0, 700_000)).await;
    let journal = open(&location).await;
    let mut pieces = Box::pin(journal.archive("old".into(), "output".into()));
    pieces.try_next().await.unwrap().unwrap();
    old.delete("old").await;
    assert!(matches!(pieces.try_next().await, Err(Error::Unreadable(_))));
}

async fn an_old_replicas_upload_is_used_once(location: Location) {
    let data = noise(0, 700_000);
    let mut old = OldReplica::start(&location).await;
    let journal = open(&location).await;
    old.store("", "upload", &data).await;
    assert!(!journal.has_archive("", "upload").await.unwrap());
    let blob = journal.uploaded("upload").await.unwrap().unwrap();
    let first = Write {
        uploads: vec!["upload".to_owned()],
        ..naming(first_write(&Claim::new_run()), "upload", &blob)
    };
    let claim = append(&journal, first).await;
    assert!(download(&journal, &claim.run_id, "upload").await.unwrap() == data);
    assert_eq!(journal.uploaded("upload").await.unwrap(), None);
    assert_eq!(count(&journal, "archives").await, 0);
}

async fn an_old_replicas_upload_expires(location: Location) {
    let mut old = OldReplica::start(&location).await;
    old.store("", "upload", b"files").await;
    old.store("old", "input", b"files").await;
    let journal = open(&location).await;
    execute(&journal, "UPDATE archives SET created_ms = 1").await;
    assert_eq!(journal.uploaded("upload").await.unwrap(), None);
    sweep(&journal).await;
    assert_eq!(count(&journal, "archives").await, 1);
    assert!(journal.has_archive("old", "input").await.unwrap());
}

async fn an_old_replica_can_delete_a_run_that_uses_blobs(location: Location) {
    let mut old = OldReplica::start(&location).await;
    let journal = open(&location).await;
    let claim = keep(&journal, &start(&journal).await, "output", b"result").await;
    append(&journal, stop(&claim, "completed")).await;
    old.delete(&claim.run_id).await;
    sweep(&journal).await;
    assert_eq!(stored(&journal, &location).await, 0);
}
