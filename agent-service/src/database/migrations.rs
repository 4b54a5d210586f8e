//! The journal's formats. A released migration is never edited: its checksum is in users' journals.

use sqlx::{
    AnyConnection, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

pub const SQLITE: [&str; 5] = [
    include_str!("../../migrations/sqlite/1_journal.sql"),
    include_str!("../../migrations/sqlite/2_blobs.sql"),
    include_str!("../../migrations/sqlite/3_packs.sql"),
    include_str!("../../migrations/sqlite/4_batches.sql"),
    include_str!("../../migrations/sqlite/5_teams.sql"),
];
pub const POSTGRES: [&str; 5] = [
    include_str!("../../migrations/postgres/1_journal.sql"),
    include_str!("../../migrations/postgres/2_blobs.sql"),
    include_str!("../../migrations/postgres/3_packs.sql"),
    include_str!("../../migrations/postgres/4_batches.sql"),
    include_str!("../../migrations/postgres/5_teams.sql"),
];

pub async fn run(scripts: &[&'static str], connection: &mut AnyConnection) -> sqlx::Result<()> {
    let mut migrations = Vec::new();
    for (version, sql) in (1..).zip(scripts) {
        migrations.push(Migration::new(
            version,
            "journal".into(),
            MigrationType::Simple,
            sql.into_sql_str(),
            false,
        ));
    }
    let migrator = Migrator::with_migrations(migrations);
    // The compiler cannot see that the future of `run` is `Send`. This is sqlx's way around that.
    migrator
        .run_direct(None, connection, false)
        .await
        .map_err(cause)
}

/// The database's own error, if that is why a migration failed.
fn cause(error: MigrateError) -> sqlx::Error {
    match error {
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error,
        MigrateError::VersionMissing(_) => newer_format(),
        other => other.into(),
    }
}

pub fn newer_format() -> sqlx::Error {
    let message = "a newer version of Deckhand wrote it; upgrade this one";
    sqlx::Error::InvalidArgument(message.to_owned())
}
