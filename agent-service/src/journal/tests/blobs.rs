//! Archives, uploads and large frames: how they are stored, shared and collected.

use futures::StreamExt;

use super::*;

/// Several chunks and a part of one.
const LARGE: usize = 700_000;

on_both!(
    an_archive_is_named_by_its_hash_and_comes_back_whole,
    equal_bytes_are_stored_once_and_go_with_the_last_run,
    a_replaced_archive_is_removed,
    a_put_outlasts_the_deletion_of_a_run_with_the_same_bytes,
    puts_and_deletions_of_the_same_bytes_race_safely,
    a_fork_of_a_run_that_was_deleted_meanwhile_is_refused,
    an_upload_is_used_once,
    an_unused_upload_expires,
    a_put_that_fails_or_is_dropped_leaves_nothing,
    a_put_that_crashed_is_swept_and_cannot_finish_later,
    closing_removes_what_was_put_and_never_used,
    a_missing_or_damaged_archive_is_an_error,
    large_frames_lie_in_blobs_that_forks_share,
    a_refused_write_leaves_no_frames,
);

async fn an_archive_is_named_by_its_hash_and_comes_back_whole(location: Location) {
    let journal = open(&location).await;
    let mut claim = start(&journal).await;
    let name = Journal::output_name("a\0b");
    assert!(!journal.has_archive(&claim.run_id, &name).await.unwrap());
    for length in [0, 1, 256 << 10, LARGE] {
        let data = noise(0, length);
        claim = keep(&journal, &claim, &name, &data).await;
        let blob = journal.blob_of(&claim.run_id, &name).await.unwrap();
        assert_eq!(blob.unwrap().0, blake3::hash(&data).to_string());
        assert!(journal.has_archive(&claim.run_id, &name).await.unwrap());
        assert!(download(&journal, &claim.run_id, &name).await.unwrap() == data);
    }
}

async fn equal_bytes_are_stored_once_and_go_with_the_last_run(location: Location) {
    let journal = open(&location).await;
    let data = noise(0, LARGE);
    let parent = keep(&journal, &start(&journal).await, "input", &data).await;
    let stranger = keep(&journal, &start(&journal).await, "input", &data).await;
    let blob = journal.blob_of(&parent.run_id, "input").await.unwrap();
    let fork = naming(first_write(&Claim::new_run()), "input", &blob.unwrap());
    let fork = append(&journal, fork).await;
    assert_eq!(stored(&journal, &location).await, 1);

    stop_and_delete(&journal, &parent).await;
    stop_and_delete(&journal, &stranger).await;
    assert!(download(&journal, &fork.run_id, "input").await.unwrap() == data);
    stop_and_delete(&journal, &fork).await;
    assert_eq!(stored(&journal, &location).await, 0);
    assert_eq!(count(&journal, "blobs").await, 0);
}

async fn a_replaced_archive_is_removed(location: Location) {
    let journal = open(&location).await;
    let claim = keep(&journal, &start(&journal).await, "output", b"old").await;
    let blob = journal.put(pieces(b"new")).await.unwrap();
    for _ in 0..2 {
        append(&journal, naming(write(&claim, ""), "output", &blob)).await;
    }
    let kept = download(&journal, &claim.run_id, "output").await.unwrap();
    assert_eq!(kept, b"new");
    assert_eq!(stored(&journal, &location).await, 1);
}

async fn a_put_outlasts_the_deletion_of_a_run_with_the_same_bytes(location: Location) {
    let journal = open(&location).await;
    let slow = start(&journal).await;
    let blob = journal.put(pieces(b"same")).await.unwrap();
    let quick = keep(&journal, &start(&journal).await, "output", b"same").await;
    let fork = naming(first_write(&Claim::new_run()), "output", &blob);
    let fork = append(&journal, fork).await;
    stop_and_delete(&journal, &quick).await;
    stop_and_delete(&journal, &fork).await;
    sweep(&journal).await;

    append(&journal, naming(write(&slow, ""), "output", &blob)).await;
    let kept = download(&journal, &slow.run_id, "output").await.unwrap();
    assert_eq!(kept, b"same");
}

async fn puts_and_deletions_of_the_same_bytes_race_safely(location: Location) {
    let churn = async || {
        let journal = open(&location).await;
        for _ in 0..15 {
            let claim = keep(&journal, &start(&journal).await, "output", b"same").await;
            let kept = download(&journal, &claim.run_id, "output").await.unwrap();
            assert_eq!(kept, b"same");
            stop_and_delete(&journal, &claim).await;
        }
    };
    futures::future::join_all((0..3).map(|_| churn())).await;
    let journal = open(&location).await;
    assert_eq!(stored(&journal, &location).await, 0);
}

async fn a_fork_of_a_run_that_was_deleted_meanwhile_is_refused(location: Location) {
    let journal = open(&location).await;
    let parent = keep(&journal, &start(&journal).await, "input", b"files").await;
    let blob = journal.blob_of(&parent.run_id, "input").await.unwrap();
    stop_and_delete(&journal, &parent).await;
    let fork = naming(first_write(&Claim::new_run()), "input", &blob.unwrap());
    let written = journal.write(fork).await;
    assert!(matches!(written, Err(Error::Unreadable(_))), "{written:?}");
    assert_eq!(count(&journal, "runs").await, 0);
}

async fn an_upload_is_used_once(location: Location) {
    let one = open(&location).await;
    let other = open(&location).await;
    let used = one.upload("", pieces(b"files")).await.unwrap();
    let spare = one.upload("", pieces(b"files")).await.unwrap();
    one.close().await;
    let blob = other.uploaded(&used).await.unwrap().unwrap();
    let first = Write {
        uploads: vec![used.clone()],
        ..naming(first_write(&Claim::new_run()), &used, &blob)
    };
    append(&other, first.clone()).await;
    let claim = append(&other, first).await;
    assert_eq!(
        download(&other, &claim.run_id, &used).await.unwrap(),
        b"files"
    );
    assert_eq!(other.uploaded(&used).await.unwrap(), None);
    assert_eq!(other.uploaded(&blob.0).await.unwrap(), None);
    assert_eq!(other.uploaded("no\0upload").await.unwrap(), None);
    assert_eq!(other.uploaded(&spare).await.unwrap(), Some(blob));
}

async fn an_unused_upload_expires(location: Location) {
    let journal = open(&location).await;
    let upload_id = journal.upload("", pieces(b"files")).await.unwrap();
    sweep(&journal).await;
    assert_eq!(stored(&journal, &location).await, 1);
    execute(&journal, "UPDATE blob_pins SET expires_ms = 1").await;
    assert_eq!(journal.uploaded(&upload_id).await.unwrap(), None);

    // Another process's first upload starts a sweep.
    let next = open(&location).await;
    next.upload("", pieces(b"other files")).await.unwrap();
    until(async || stored(&journal, &location).await == 1).await;
}

async fn a_put_that_fails_or_is_dropped_leaves_nothing(location: Location) {
    let journal = open(&location).await;
    let begun = || stream::iter([Ok(Bytes::from(noise(0, LARGE)))]);
    let broken = journal.put(begun().chain(stream::iter([Err("cut")]))).await;
    assert!(matches!(broken, Err(PutError::Source("cut"))));
    // The system does not back these zeros with memory until they are read, and they never are.
    let huge = Ok(Bytes::from(vec![0; 1 << 30]));
    let refused = journal
        .upload("", begun().chain(stream::iter([huge])))
        .await;
    assert!(matches!(refused, Err(PutError::TooLarge { limit }) if limit == 1 << 30));
    assert_eq!(stored(&journal, &location).await, 0);

    tokio::select! {
        _ = journal.put(begun().chain(stream::pending())) => panic!("an endless put ended"),
        () = until(async || stored(&journal, &location).await == 1) => {}
    }
    until(async || count(&journal, "blobs").await == 0).await;
    assert_eq!(stored(&journal, &location).await, 0);
}

async fn a_put_that_crashed_is_swept_and_cannot_finish_later(location: Location) {
    let journal = open(&location).await;
    let stall = async {
        sweep(&journal).await;
        assert_eq!(
            stored(&journal, &location).await,
            1,
            "it may still be going"
        );
        execute(&journal, "UPDATE blobs SET expires_ms = 1").await;
        sweep(&journal).await;
        assert_eq!(stored(&journal, &location).await, 0);
        Ok(Bytes::new())
    };
    let stalled = pieces(&noise(0, 256 << 10)).chain(stream::once(Box::pin(stall)));
    let finished = journal.put(stalled).await;
    assert!(matches!(finished, Err(PutError::Journal(_))));
    assert_eq!(count(&journal, "blobs").await, 0);
}

async fn closing_removes_what_was_put_and_never_used(location: Location) {
    let one = open(&location).await;
    let other = open(&location).await;
    keep(&one, &start(&one).await, "output", b"used").await;
    one.put(pieces(b"unused")).await.unwrap();
    one.close().await;
    assert_eq!(stored(&other, &location).await, 1);
}

async fn a_missing_or_damaged_archive_is_an_error(location: Location) {
    let journal = open(&location).await;
    let data = noise(0, LARGE);
    let claim = keep(&journal, &start(&journal).await, "input", &data).await;
    let assert_unreadable = async |name| {
        let length = download(&journal, &claim.run_id, name).await;
        let length = length.map(|data| data.len());
        assert!(matches!(length, Err(Error::Unreadable(_))), "{length:?}");
    };
    assert_unreadable("other").await;

    if let Location::Folder(folder) = &location {
        let mut files = std::fs::read_dir(folder.join("blobs")).unwrap();
        let file = files.next().unwrap().unwrap().path();
        for damaged in [&data[..LARGE - 1], &noise(1, LARGE)] {
            std::fs::write(&file, damaged).unwrap();
            assert_unreadable("input").await;
        }
        std::fs::remove_file(&file).unwrap();
        assert_unreadable("input").await;
        // The same bytes, put again, must not be taken for stored.
        journal.put(pieces(&data)).await.unwrap();
        assert!(download(&journal, &claim.run_id, "input").await.unwrap() == data);
    } else {
        execute(&journal, "DELETE FROM blob_chunks WHERE seq = 2").await;
        assert_unreadable("input").await;
    }
}

fn frames(bytes: usize) -> Vec<(f64, String)> {
    vec![(0.1, "\u{1b}[1m\0é".to_owned()), (2.5, "x".repeat(bytes))]
}

fn frames_of(entry: &Entry) -> &[(f64, String)] {
    &observation(entry).read.as_ref().unwrap().frames
}

async fn large_frames_lie_in_blobs_that_forks_share(location: Location) {
    let journal = open(&location).await;
    let small = frames(1000);
    let large = frames(20_000);
    let recorded = Write {
        entries: vec![
            observed("", &small),
            observed("", &large),
            observed("", &large),
        ],
        ..first_write(&Claim::new_run())
    };
    append(&journal, recorded.clone()).await;
    let parent = append(&journal, recorded).await;
    let copied = entries(&journal, &parent).await;
    assert_eq!(frames_of(&copied[0]), small);
    assert_eq!(frames_of(&copied[1]), []);

    let fork = Write {
        entries: copied,
        ..first_write(&Claim::new_run())
    };
    let fork = append(&journal, fork).await;
    stop_and_delete(&journal, &parent).await;
    assert_eq!(stored(&journal, &location).await, 1);
    let mut loaded = entries(&journal, &fork).await;
    journal.load_frames(&mut loaded).await.unwrap();
    for (entry, frames) in loaded.iter().zip([&small, &large, &large]) {
        assert!(frames_of(entry) == frames);
        assert_eq!(observation(entry).read.as_ref().unwrap().frames_blob, None);
    }
    stop_and_delete(&journal, &fork).await;
    assert_eq!(stored(&journal, &location).await, 0);
}

async fn a_refused_write_leaves_no_frames(location: Location) {
    let journal = open(&location).await;
    let refused = Write {
        entries: vec![observed("", &frames(20_000))],
        ..write(&Claim::new_run(), "")
    };
    assert!(matches!(
        journal.write(refused).await,
        Err(Error::Superseded)
    ));
    assert_eq!(stored(&journal, &location).await, 0);
}
