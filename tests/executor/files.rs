//! Files and folders go in and out as tar streams, with the rights of the session's user.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use bytes::Bytes;
use deckhand_proto::{
    archive::{self, CHUNK_BYTES},
    reason::Reason,
    v1::{DownloadRequest, DownloadResponse, OpenSessionRequest, UploadRequest},
};
use deckhand_tests::{Executor, Terminal, until};
use futures::{StreamExt, stream};
use tonic::Code;

use crate::{NOBODY, assert_fails, assert_refused, is_root};

async fn upload(terminal: &mut Terminal, folder: &str, tar: &[u8]) -> tonic::Result<()> {
    let piece = |data| UploadRequest {
        session_id: terminal.id(),
        folder: folder.to_owned(),
        data: Bytes::copy_from_slice(data),
    };
    let pieces: Vec<_> = tar.chunks(CHUNK_BYTES).map(piece).collect();
    terminal.client.upload(stream::iter(pieces)).await.map(drop)
}

/// All the pieces of a download, joined into one.
async fn download_with_report(
    terminal: &mut Terminal,
    path: &str,
) -> tonic::Result<DownloadResponse> {
    let request = DownloadRequest {
        session_id: terminal.id(),
        path: path.to_owned(),
    };
    let mut pieces = terminal.client.download(request).await?.into_inner();
    let mut joined = DownloadResponse::default();
    let mut tar = Vec::new();
    while let Some(piece) = pieces.message().await? {
        tar.extend(piece.data);
        joined.warnings.extend(piece.warnings);
        joined.incomplete |= piece.incomplete;
    }
    joined.data = tar.into();
    Ok(joined)
}

async fn download(terminal: &mut Terminal, path: &str) -> tonic::Result<Bytes> {
    Ok(download_with_report(terminal, path).await?.data)
}

/// A terminal whose user is bound by permissions.
async fn unprivileged_terminal() -> Terminal {
    let user = if is_root() { "nobody" } else { "" }.to_owned();
    let request = OpenSessionRequest {
        user,
        ..Default::default()
    };
    Executor::start(&[]).await.try_open(request).await.unwrap()
}

fn names(tar: &[u8]) -> Vec<String> {
    let mut archive = tar::Archive::new(tar);
    let name = |entry: tar::Entry<_>| entry.path().unwrap().display().to_string();
    let mut names: Vec<_> = archive
        .entries()
        .unwrap()
        .map(Result::unwrap)
        .map(name)
        .collect();
    names.sort();
    names
}

/// An archive of files and links whose names are not checked, as the `tar` crate would check them.
fn archive_of(entries: &[(&str, Option<&Path>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, link) in entries {
        let mut header = tar::Header::new_gnu();
        let data = if link.is_some() { "" } else { "data\n" };
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        if let Some(link) = link {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(link).unwrap();
        }
        header.set_cksum();
        archive.append(&header, data.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

#[tokio::test]
async fn a_folder_goes_out_and_comes_back_the_same() {
    let mut terminal = Terminal::start().await;
    let make = "mkdir -p tree/empty 'tree/語 x'; cd tree; echo 'echo $((9*9))' > '語 x/run'; chmod +x */run; \
                ln -s nowhere link; head -c 20000000 /dev/urandom > larger-than-a-message; cd ..\n";
    terminal.run(make).await.is_at_prompt(0);
    let tar = download(&mut terminal, "tree").await.unwrap();
    upload(&mut terminal, "new/place", &tar).await.unwrap();
    terminal
        .run("diff -r --no-dereference tree new/place/tree && new/place/tree/*/run\n")
        .await
        .shows(&["81"]);
}

#[tokio::test]
async fn a_path_gives_a_file_a_folder_or_its_contents() {
    let mut terminal = Terminal::start().await;
    terminal
        .run("mkdir d; touch d/f; mkfifo d/pipe; cd /\n")
        .await;
    let absolute = terminal.path("d/f").display().to_string();
    for (path, expected) in [
        ("d/f", &["f"][..]),
        (&absolute, &["f"]),
        ("d", &["d", "d/f"]),
        ("d/.", &["f"]),
    ] {
        assert_eq!(
            names(&download(&mut terminal, path).await.unwrap()),
            expected,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_missing_path_and_a_broken_archive_are_errors() {
    let mut terminal = Terminal::start().await;
    assert_fails(
        download(&mut terminal, "missing").await,
        Code::FailedPrecondition,
        "missing",
    );
    assert_refused(
        download(&mut terminal, "missing").await,
        Reason::PATH_NOT_FOUND,
    );
    assert_fails(
        upload(&mut terminal, "in", &[b'x'; 2000]).await,
        Code::FailedPrecondition,
        "cannot unpack",
    );
    let cut_short = &archive_of(&[("file", None)])[..514];
    assert_fails(
        upload(&mut terminal, "in", cut_short).await,
        Code::FailedPrecondition,
        "cannot unpack",
    );
}

#[tokio::test]
async fn an_upload_never_writes_outside_its_folder() {
    let mut terminal = Terminal::start().await;
    let outside = terminal.executor.path("home");
    let absolute = outside.join("absolute").display().to_string();
    let tar = archive_of(&[
        ("../../home/climbed", None),
        (&absolute, None),
        ("door", Some(&outside)),
        ("door/f", None),
    ]);
    assert!(upload(&mut terminal, "in", &tar).await.is_err());
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[tokio::test]
async fn a_download_follows_no_link_and_so_unpacks_within_its_folder() {
    let mut terminal = Terminal::start().await;
    terminal
        .run("mkdir d; echo private > ~/file; ln -s ~ d/door\n")
        .await;
    let tar = download(&mut terminal, "d").await.unwrap();
    assert_eq!(names(&tar), ["d", "d/door"]);

    // A later download has a folder where the first left a link.
    let target = terminal.executor.path("target");
    archive::unpack(&tar[..], &target).unwrap();
    terminal
        .run("rm d/door; mkdir d/door; echo changed > d/door/file\n")
        .await;
    let tar = download(&mut terminal, "d").await.unwrap();
    archive::unpack(&tar[..], &target).unwrap_err();
    assert_eq!(
        fs::read_to_string(terminal.executor.path("home/file")).unwrap(),
        "private\n"
    );
}

#[tokio::test]
async fn files_move_with_the_rights_of_the_sessions_user() {
    let mut terminal = unprivileged_terminal().await;
    let tar = archive_of(&[("file", None)]);
    upload(&mut terminal, "", &tar).await.unwrap();
    assert_eq!(
        fs::metadata(terminal.path("file")).unwrap().uid() == NOBODY,
        is_root()
    );

    fs::create_dir(terminal.path("locked")).unwrap();
    fs::set_permissions(terminal.path("locked"), Permissions::from_mode(0o000)).unwrap();
    assert_fails(
        download(&mut terminal, "locked").await,
        Code::FailedPrecondition,
        "Permission denied",
    );
    assert_fails(
        upload(&mut terminal, "locked", &tar).await,
        Code::FailedPrecondition,
        "Permission denied",
    );
}

#[tokio::test]
async fn a_download_names_what_it_left_out_and_keeps_the_rest() {
    let mut terminal = unprivileged_terminal().await;
    terminal
        .run("mkdir d; touch d/result; mkfifo d/pipe\n")
        .await;
    let copied = download_with_report(&mut terminal, "d").await.unwrap();
    assert!(copied.warnings[0].starts_with("d/pipe") && !copied.incomplete);

    terminal.run("touch d/locked; chmod 0 d/locked\n").await;
    let copied = download_with_report(&mut terminal, "d").await.unwrap();
    assert!(copied.warnings[0].starts_with("d/locked") && copied.incomplete);
    assert_eq!(names(&copied.data), ["d", "d/result"]);
}

#[tokio::test]
async fn an_upload_replaces_an_earlier_read_only_one() {
    let mut terminal = unprivileged_terminal().await;
    terminal
        .run("mkdir d; echo old > d/file; chmod -R a-w d\n")
        .await;
    let tar = download(&mut terminal, "d").await.unwrap();
    terminal
        .run("chmod u+w d/file; echo changed > d/file; chmod u-w d/file\n")
        .await;
    upload(&mut terminal, "", &tar).await.unwrap();
    assert_eq!(terminal.file("d/file"), "old\n");
    terminal
        .run("test ! -w d && chmod u+w d\n")
        .await
        .is_at_prompt(0);
}

#[tokio::test]
async fn the_upload_of_a_driver_that_was_fenced_meanwhile_replaces_nothing() {
    let terminal = Terminal::start().await;
    terminal.write("file", "good");
    let entries = || fs::read_dir(terminal.path("")).unwrap().count();
    let whole_archive = UploadRequest {
        session_id: terminal.id(),
        folder: String::new(),
        data: archive_of(&[("file", None)]).into(),
    };
    let pieces = stream::iter([whole_archive]).chain(stream::pending());
    let mut client = terminal.client.clone();
    let uploading = tokio::spawn(async move { client.upload(pieces).await });
    until("the upload has begun", async || entries() == 2).await;

    let mut successor = terminal.executor.connect();
    terminal.reattach(&mut successor, 1).await.unwrap();
    assert_refused(uploading.await.unwrap(), Reason::FENCED);
    until("its temporary files are gone", async || entries() == 1).await;
    assert_eq!(terminal.file("file"), "good");
}
