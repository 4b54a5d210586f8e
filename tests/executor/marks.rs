//! Folder marks tell a folder that an earlier session used from a fresh one at the same path.

use std::{fs, sync::Arc};

use deckhand_proto::{
    reason::Reason,
    v1::{FolderMark, OpenSessionRequest},
};
use deckhand_tests::Executor;

use crate::assert_refused;

fn marking(folders: &[&str]) -> OpenSessionRequest {
    OpenSessionRequest {
        mark_folders: folders.iter().map(ToString::to_string).collect(),
        ..Default::default()
    }
}

async fn marks_of(executor: &Arc<Executor>, request: OpenSessionRequest) -> Vec<FolderMark> {
    executor
        .try_open(request)
        .await
        .unwrap()
        .session
        .folder_marks
}

#[tokio::test]
async fn a_folder_keeps_its_mark_until_it_is_made_anew() {
    let executor = Executor::start(&[]).await;
    let folder = executor.path("work/project");
    fs::create_dir(&folder).unwrap();
    let modified = || fs::metadata(&folder).unwrap().modified().unwrap();
    let modified_before = modified();

    let first = marks_of(&executor, marking(&["project", ""])).await;
    assert!(!first[0].id.is_empty() && first[0].is_empty);
    assert!(first[1].id != first[0].id && !first[1].is_empty);
    assert_eq!(modified(), modified_before);
    assert_eq!(marks_of(&executor, marking(&["project", ""])).await, first);

    fs::remove_dir(&folder).unwrap();
    fs::create_dir(&folder).unwrap();
    let fresh = marks_of(&executor, marking(&["project"])).await;
    assert!(!fresh[0].id.is_empty() && fresh[0].id != first[0].id);
}

#[tokio::test]
async fn a_folder_that_is_made_anew_during_a_session_has_its_mark_again_afterwards() {
    let executor = Executor::start(&[]).await;
    fs::create_dir(executor.path("work/project")).unwrap();
    let mut terminal = executor.try_open(marking(&["project"])).await.unwrap();
    let first = terminal.session.folder_marks[0].id.clone();
    terminal.run("mv project old; mkdir project\n").await;
    terminal.close().await;

    let later = marks_of(&executor, marking(&["project"])).await;
    assert_eq!(later[0].id, first);
}

#[tokio::test]
async fn marks_are_from_before_the_shell_started_even_in_a_repeat() {
    let executor = Executor::start(&[]).await;
    fs::write(executor.path("home/.bashrc"), "mkdir made; touch made/file").unwrap();
    let request = OpenSessionRequest {
        request_id: "once".into(),
        ..marking(&[".", "made"])
    };
    let first = marks_of(&executor, request.clone()).await;
    assert!(executor.path("work/made/file").exists());
    assert!(first[0].is_empty);
    assert!(first[1].id.is_empty() && first[1].is_empty);
    assert_eq!(marks_of(&executor, request).await, first);
}

#[tokio::test]
async fn what_cannot_take_a_mark_has_no_id() {
    let executor = Executor::start(&[]).await;
    fs::write(executor.path("work/file"), "").unwrap();
    let marks = marks_of(&executor, marking(&["file", "/proc"])).await;
    assert_eq!(marks, [FolderMark::default(), FolderMark::default()]);
}

#[tokio::test]
async fn the_number_of_marks_is_limited() {
    let executor = Executor::start(&[]).await;
    assert_eq!(marks_of(&executor, marking(&["."; 100])).await.len(), 100);
    assert_refused(
        executor.try_open(marking(&["."; 101])).await,
        Reason::LIMIT_EXCEEDED,
    );
}
