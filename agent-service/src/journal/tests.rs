//! One suite, on SQLite and on the PostgreSQL that `DECKHAND_TEST_DATABASE_URL` names.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};

use super::*;
use deckhand_core::event::{Entry, Event};

async fn postgres() -> Location {
    sqlx::any::install_default_drivers();
    let server = std::env::var("DECKHAND_TEST_DATABASE_URL")
        .expect("`make test` starts a PostgreSQL for these tests");
    let (mut url, name) = (
        reqwest::Url::parse(&server).unwrap(),
        format!("test_{}", random_name()),
    );
    AnyConnection::connect(&server)
        .await
        .unwrap()
        .execute(AssertSqlSafe(format!("CREATE DATABASE {name}")))
        .await
        .unwrap();
    url.set_path(&name);
    Location::Postgres {
        url: url.into(),
        lease: Duration::from_secs(60),
    }
}

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test]
            async fn on_sqlite() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::Location::Folder(folder.path().into())).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$test(super::postgres().await).await;
            }
        }
    )*};
}

on_both!(
    a_repeated_write_adds_nothing,
    a_request_key_makes_one_run,
    one_of_two_takers_wins_and_the_old_holder_is_fenced,
    a_run_is_an_orphan_once_its_process_has_gone,
    a_cancel_lapses_when_the_run_stops,
    pages_hold_each_run_once,
    archives_are_claimed_replaced_inherited_and_deleted,
    a_newer_journal_is_refused
);

async fn open(location: &Location) -> Arc<Journal> {
    Arc::new(Journal::open(location, true).await.unwrap())
}

fn write(hold: &Claim, text: &str) -> Write {
    let entry = Entry {
        at_ms: 0,
        active_ms: 0,
        event: Event::Checked {
            passed: true,
            output: text.to_owned(),
        },
    };
    let entries = vec![serde_json::to_string(&entry).unwrap()];
    Write {
        hold: hold.clone(),
        origin: None,
        queues: false,
        entries,
        claims: Vec::new(),
        outcome: "",
        pod: String::new(),
        overview: vec![0, 1],
    }
}

fn first_write(hold: &Claim, key: &str) -> Write {
    Write {
        origin: Some(Origin {
            request_key: key.to_owned(),
            parent: None,
        }),
        ..write(hold, "first")
    }
}

async fn start(journal: &Journal) -> Claim {
    let hold = Claim::new_run();
    journal
        .write(first_write(&hold, &random_name()))
        .await
        .unwrap();
    Claim { cursor: 1, ..hold }
}

async fn texts(journal: &Journal, hold: &Claim) -> Vec<String> {
    let entries = journal
        .all_entries(&journal.row(&hold.run_id).await.unwrap())
        .await
        .unwrap();
    entries
        .into_iter()
        .filter_map(|entry| {
            if let Event::Checked { output, .. } = entry.event {
                Some(output)
            } else {
                None
            }
        })
        .collect()
}

async fn a_repeated_write_adds_nothing(location: Location) {
    let (journal, text) = (open(&location).await, "a \0 '; DROP TABLE runs; -- é");
    let hold = start(&journal).await;
    journal.write(write(&hold, text)).await.unwrap();
    journal.write(write(&hold, text)).await.unwrap();
    assert_eq!(texts(&journal, &hold).await, ["first", text]);
    assert!(matches!(journal.row(text).await, Err(Error::NoSuchRun(_))));
}

async fn a_request_key_makes_one_run(location: Location) {
    let (one, other, holds) = (
        open(&location).await,
        open(&location).await,
        [Claim::new_run(), Claim::new_run()],
    );
    let written = tokio::join!(
        one.write(first_write(&holds[0], "key")),
        other.write(first_write(&holds[1], "key"))
    );
    assert_ne!(written.0.is_ok(), written.1.is_ok());
    assert_eq!(
        one.row_of_request("key").await.unwrap().unwrap().id,
        holds[usize::from(written.1.is_ok())].run_id
    );
}

async fn one_of_two_takers_wins_and_the_old_holder_is_fenced(location: Location) {
    let (one, other) = (open(&location).await, open(&location).await);
    let old = start(&one).await;
    let row = one.row(&old.run_id).await.unwrap();
    let taken = tokio::join!(
        one.write(write(&Claim::after(&row), "taken")),
        other.write(write(&Claim::after(&row), "taken"))
    );
    assert_ne!(taken.0.is_ok(), taken.1.is_ok());
    for cursor in [1, 2] {
        assert!(matches!(
            one.write(write(
                &Claim {
                    cursor,
                    ..old.clone()
                },
                "late"
            ))
            .await,
            Err(Error::Superseded)
        ));
    }
    assert_eq!(texts(&other, &old).await, ["first", "taken"]);
}

async fn a_run_is_an_orphan_once_its_process_has_gone(location: Location) {
    let (one, other) = (open(&location).await, open(&location).await);
    let hold = start(&one).await;
    assert!(
        other.orphans(|_| false).await.unwrap().is_empty()
            && one.orphans(|_| true).await.unwrap().is_empty()
    );
    assert_eq!(one.orphans(|_| false).await.unwrap().len(), 1);
    one.close().await;
    assert_eq!(other.orphans(|_| true).await.unwrap()[0].id, hold.run_id);
}

async fn a_cancel_lapses_when_the_run_stops(location: Location) {
    let journal = open(&location).await;
    let hold = start(&journal).await;
    journal.ask_to_cancel(&hold.run_id, "ci").await.unwrap();
    journal.write(write(&hold, "goes on")).await.unwrap();
    assert_eq!(
        journal.cancellations().await.unwrap(),
        [(hold.holder.clone(), "ci".to_owned())]
    );
    journal
        .write(Write {
            outcome: "cancelled",
            ..write(
                &Claim {
                    cursor: 2,
                    ..hold.clone()
                },
                "stops",
            )
        })
        .await
        .unwrap();
    journal
        .write(write(
            &Claim::after(&journal.row(&hold.run_id).await.unwrap()),
            "resumed",
        ))
        .await
        .unwrap();
    assert_eq!(journal.cancellations().await.unwrap(), []);
}

async fn pages_hold_each_run_once(location: Location) {
    let journal = open(&location).await;
    let mut holds = futures::future::join_all((0..7).map(|_| start(&journal))).await;
    journal
        .write(Write {
            outcome: "failed",
            ..write(&holds[0], "")
        })
        .await
        .unwrap();
    let failed = journal
        .list(&Page {
            outcome: "failed".into(),
            after: None,
            size: 9,
        })
        .await
        .unwrap();
    assert_eq!(
        failed.iter().map(|row| &row.id).collect::<Vec<_>>(),
        [&holds[0].run_id]
    );
    let mut page = Page {
        outcome: String::new(),
        after: None,
        size: 2,
    };
    for size in [2, 2, 2, 1, 0] {
        let rows = journal.list(&page).await.unwrap();
        assert_eq!(
            holds
                .extract_if(.., |hold| rows.iter().any(|row| row.id == hold.run_id))
                .count(),
            size
        );
        page.after = rows.last().map(|row| (row.created_ms, row.id.clone()));
    }
}

async fn archives_are_claimed_replaced_inherited_and_deleted(location: Location) {
    let (journal, output) = (open(&location).await, Journal::output_name("f"));
    let stage = async |data: Vec<u8>| {
        journal
            .stage(stream::iter([Ok(Bytes::from(data))]))
            .await
            .unwrap()
    };
    let read = async |hold: &Claim, name: &str| {
        journal
            .clone()
            .archive(hold.run_id.clone(), name.to_owned())
            .map_ok(Vec::from)
            .try_concat()
            .await
            .unwrap()
    };
    let (hold, large) = (start(&journal).await, vec![7; 600_000]);
    let claims = vec![
        (stage(large.clone()).await, "input".to_owned()),
        (stage(large.clone()).await, output.clone()),
    ];
    journal
        .write(Write {
            claims,
            ..write(&hold, "")
        })
        .await
        .unwrap();
    let claims = vec![(stage(vec![1]).await, output.clone())];
    for _ in 0..2 {
        journal
            .write(Write {
                claims: claims.clone(),
                outcome: "completed",
                ..write(&hold, "")
            })
            .await
            .unwrap();
    }
    assert_eq!(read(&hold, &output).await, [1]);

    let (fork, origin) = (
        Claim::new_run(),
        Some(Origin {
            request_key: "fork".into(),
            parent: Some(hold.run_id.clone()),
        }),
    );
    journal
        .write(Write {
            origin,
            ..write(&fork, "")
        })
        .await
        .unwrap();
    for (run, is_stopped) in [(&fork, false), (&hold, true)] {
        assert_eq!(
            journal
                .delete(&journal.row(&run.run_id).await.unwrap())
                .await
                .unwrap(),
            is_stopped
        );
    }
    assert_eq!(
        [
            read(&fork, "input").await,
            read(&fork, &output).await,
            read(&hold, "input").await
        ],
        [large, vec![], vec![]]
    );
}

async fn a_newer_journal_is_refused(location: Location) {
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                 SELECT 9999, description, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    open(&location).await.pool.execute(later).await.unwrap();
    assert!(format!("{:#}", Journal::open(&location, true).await.err().unwrap()).contains("newer"));
}
