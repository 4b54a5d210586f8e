use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    path::Path,
    process::Command,
    thread,
};

use rustix::{
    fs::{CWD, FileType, Mode, mknodat},
    process::{Uid, geteuid},
};
use tokio::sync::mpsc;

use super::{pack::MAX_WARNINGS, *};

const NOBODY: u32 = 65534;

/// Larger than what the packer can read ahead of its receiver.
const LARGE_BYTES: usize = 8 * CHUNK_BYTES;

/// Runs `test` in a scratch folder, as a user to whom permissions apply.
fn unprivileged(test: impl FnOnce(&Path) + Send) {
    let scratch = tempfile::tempdir().unwrap();
    set_mode(scratch.path(), 0o777);
    thread::scope(|scope| {
        scope.spawn(|| {
            if geteuid().is_root() {
                let nobody = Uid::from_raw(NOBODY);
                rustix::thread::set_thread_res_uid(nobody, nobody, nobody).unwrap();
            }
            test(scratch.path());
        });
    });
    let mut chmod = Command::new("chmod");
    chmod.args(["-R", "u+rwx"]).arg(scratch.path());
    chmod.status().unwrap();
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn write(path: &Path, data: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, data).unwrap();
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// Packs `path`, and calls `meanwhile` once the first chunk has come.
fn pack_while(path: &Path, meanwhile: impl FnOnce()) -> (Vec<u8>, Report) {
    let (chunks, mut received) = mpsc::channel(1);
    thread::scope(|scope| {
        let packing = scope.spawn(move || pack_with_report(path, &chunks));
        let mut tar = received.blocking_recv().unwrap().unwrap().to_vec();
        meanwhile();
        while let Some(chunk) = received.blocking_recv() {
            tar.extend(chunk.unwrap());
        }
        (tar, packing.join().unwrap())
    })
}

fn packed(path: &Path) -> (Vec<u8>, Report) {
    pack_while(path, || {})
}

#[test]
fn a_file_that_grows_is_cut_and_one_that_vanishes_is_named() {
    unprivileged(|root| {
        write(&root.join("d/a.log"), vec![b'x'; LARGE_BYTES]);
        write(&root.join("d/b.tmp"), "");
        write(&root.join("d/result"), "done");
        let (tar, report) = pack_while(&root.join("d"), || {
            let log = File::options().append(true).open(root.join("d/a.log"));
            log.unwrap().write_all(b"more").unwrap();
            fs::remove_file(root.join("d/b.tmp")).unwrap();
        });
        unpack(&tar[..], &root.join("out")).unwrap();
        assert_eq!(read(&root.join("out/d/a.log")).len(), LARGE_BYTES);
        assert_eq!(read(&root.join("out/d/result")), "done");
        assert!(report.warnings[0].starts_with("d/a.log changed"));
        assert!(report.warnings[1].starts_with("d/b.tmp vanished"));
        assert!(!report.is_incomplete);
    });
}

#[test]
fn a_file_that_shrinks_is_padded() {
    unprivileged(|root| {
        write(&root.join("d/a.log"), vec![b'x'; LARGE_BYTES]);
        write(&root.join("d/result"), "done");
        let (tar, report) = pack_while(&root.join("d"), || write(&root.join("d/a.log"), ""));
        unpack(&tar[..], &root.join("out")).unwrap();
        let log = read(&root.join("out/d/a.log"));
        assert!(log.len() == LARGE_BYTES && log.starts_with('x') && log.ends_with('\0'));
        assert_eq!(read(&root.join("out/d/result")), "done");
        assert!(report.warnings[0].starts_with("d/a.log shrank"));
    });
}

#[test]
fn what_cannot_be_read_is_named_first_and_the_rest_is_kept() {
    unprivileged(|root| {
        write(&root.join("d/result"), "done");
        write(&root.join("d/secret"), "");
        write(&root.join("d/vault/file"), "");
        set_mode(&root.join("d/secret"), 0);
        set_mode(&root.join("d/vault"), 0);
        for number in 0..MAX_WARNINGS {
            let pipe = root.join(format!("d/pipe{number}"));
            mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
        }
        let (tar, report) = packed(&root.join("d"));
        unpack(&tar[..], &root.join("out")).unwrap();
        assert_eq!(names_in(&root.join("out/d")), ["result"]);
        assert!(report.is_incomplete);
        assert!(report.warnings[0].starts_with("d/secret could not be read"));
        assert!(report.warnings[1].starts_with("d/vault could not be read"));
        assert!(report.warnings[2].starts_with("d/pipe0 is a socket, pipe or device"));
        assert!(report.warnings[MAX_WARNINGS].starts_with("2 more"));
    });
}

#[test]
fn the_holes_in_a_file_take_no_room_in_the_archive() {
    unprivileged(|root| {
        let file = File::create(root.join("sparse")).unwrap();
        for mebibyte in 1..30 {
            file.write_all_at(b"data", mebibyte << 20).unwrap();
        }
        for size in [(29 << 20) + 4, 32 << 20] {
            file.set_len(size).unwrap();
            let (tar, report) = packed(&root.join("sparse"));
            assert!(tar.len() < 4 << 20);
            assert_eq!(report, Report::default());
            unpack(&tar[..], &root.join("out")).unwrap();
            assert!(read(&root.join("out/sparse")) == read(&root.join("sparse")));
        }
    });
}

#[test]
fn an_archive_that_ends_early_changes_nothing() {
    unprivileged(|root| {
        write(&root.join("d/a"), "new");
        write(&root.join("d/sub/b"), "new");
        write(&root.join("out/d/a"), "old");
        set_mode(&root.join("out/d"), 0o555);
        let (tar, _) = packed(&root.join("d"));
        let end_mark = tar.len() - 1024;
        for length in (0..=end_mark).step_by(256) {
            let error = unpack(&tar[..length], &root.join("out")).unwrap_err();
            assert!(error.to_string().contains("ends early"), "{error}");
            assert_eq!(names_in(&root.join("out/d")), ["a"]);
            assert_eq!(read(&root.join("out/d/a")), "old");
            assert_eq!(mode(&root.join("out/d")), 0o555);
        }
        unpack(&tar[..end_mark], &root.join("new/place")).unwrap_err();
        assert!(!root.join("new").exists());
    });
}

#[test]
fn an_error_after_the_end_mark_changes_nothing() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the link broke"))
        }
    }
    unprivileged(|root| {
        write(&root.join("a"), "new");
        write(&root.join("out/a"), "old");
        let (tar, _) = packed(&root.join("a"));
        let error = unpack(tar.chain(Broken), &root.join("out")).unwrap_err();
        assert!(error.to_string().contains("the link broke"));
        assert_eq!(read(&root.join("out/a")), "old");
    });
}

#[test]
fn pythons_archive_of_links_and_read_only_things_unpacks_twice() {
    const PACK: &str = "import sys, tarfile
with tarfile.open(fileobj=sys.stdout.buffer, mode='w|') as archive: archive.add(sys.argv[1], 'd')";
    let source = tempfile::tempdir().unwrap();
    let locked = source.path().join("locked");
    let long_name = "語".repeat(60);
    write(&locked.join("file"), "data");
    fs::hard_link(locked.join("file"), locked.join(&long_name)).unwrap();
    symlink("file", locked.join("link")).unwrap();
    set_mode(&locked.join("file"), 0o444);
    set_mode(&locked, 0o555);
    let mut python = Command::new("python3");
    python.args(["-c", PACK]).arg(source.path());
    let tar = python.output().unwrap().stdout;
    set_mode(&locked, 0o755);

    unprivileged(|root| {
        for _ in 0..2 {
            unpack(&tar[..], root).unwrap();
            let locked = root.join("d/locked");
            assert_eq!(names_in(&locked), ["file", "link", &long_name]);
            assert_eq!(read(&locked.join("link")), "data");
            assert_eq!(fs::metadata(locked.join(&long_name)).unwrap().nlink(), 2);
            assert_eq!(mode(&locked.join("file")), 0o444);
            assert_eq!(mode(&locked), 0o555);
        }
    });
}

#[test]
fn a_conflict_of_folder_and_file_is_named_and_the_rest_is_copied() {
    unprivileged(|root| {
        write(&root.join("d/now-file"), "new");
        write(&root.join("d/now-folder/inner"), "new");
        write(&root.join("d/result"), "new");
        write(&root.join("out/d/now-file/inner"), "old");
        write(&root.join("out/d/now-folder"), "old");
        let (tar, _) = packed(&root.join("d"));
        let error = unpack(&tar[..], &root.join("out")).unwrap_err().to_string();
        assert!(error.contains("d/now-file: a folder is in the way"));
        assert!(error.contains("d/now-folder: now-folder is a file"));
        assert_eq!(read(&root.join("out/d/now-file/inner")), "old");
        assert_eq!(read(&root.join("out/d/now-folder")), "old");
        assert_eq!(read(&root.join("out/d/result")), "new");
        assert_eq!(names_in(&root.join("out/d")).len(), 3);
    });
}

#[test]
fn a_link_that_stays_inside_is_followed() {
    unprivileged(|root| {
        write(&root.join("d/file"), "new");
        fs::create_dir_all(root.join("out/real")).unwrap();
        symlink("real", root.join("out/d")).unwrap();
        let (tar, _) = packed(&root.join("d"));
        unpack(&tar[..], &root.join("out")).unwrap();
        assert_eq!(read(&root.join("out/real/file")), "new");
    });
}

/// Appends an entry whose name is not checked, as the `tar` crate would check it.
fn append(archive: &mut tar::Builder<Vec<u8>>, kind: tar::EntryType, name: &str, target: &Path) {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(0o700);
    header.set_link_name(target).unwrap();
    header.set_cksum();
    archive.append(&header, io::empty()).unwrap();
}

#[test]
fn nothing_outside_the_folder_is_written_or_linked_to() {
    use tar::EntryType::{Directory, Link, Regular, Symlink};
    unprivileged(|root| {
        let private = root.join("private");
        write(&private, "");
        let mut archive = tar::Builder::new(Vec::new());
        append(&mut archive, Regular, "../climbed", root);
        append(&mut archive, Symlink, "door", root);
        append(&mut archive, Directory, "door", root);
        append(&mut archive, Regular, "door/linked", root);
        append(&mut archive, Link, "hard", &private);
        let tar = archive.into_inner().unwrap();
        for _ in 0..2 {
            unpack(&tar[..], &root.join("in")).unwrap_err();
            assert_eq!(names_in(root), ["in", "private"]);
            assert_eq!(names_in(&root.join("in")), ["door"]);
            assert_eq!(mode(root), 0o777);
        }
    });
}
