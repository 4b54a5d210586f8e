//! Changes come from a terminal that may lie. None of them writes outside the workdir.

use std::{fs, io, path::Path};

use deckhand_workspace::{Change, Changes, Chunk, File, Kind, Node, apply::Apply};

fn added(entries: Vec<(&str, Kind)>) -> Changes {
    let mut changes = Changes::default();
    for (path, kind) in entries {
        let node = Node {
            kind,
            mode: 0o755,
            uid: 0,
            gid: 0,
        };
        let change = Change {
            before: None,
            after: Some(node),
            has_base_changed: false,
        };
        changes.push(path.into(), change);
    }
    changes
}

fn file() -> Kind {
    Kind::File(File::default())
}

/// Whether the changes were written.
fn apply(workdir: &Path, changes: &Changes) -> io::Result<bool> {
    match Apply::begin(workdir, changes, false)? {
        Ok(apply) => Ok(apply.finish()?.is_ok()),
        Err(_) => Ok(false),
    }
}

#[test]
fn nothing_is_written_for_a_path_that_leaves_the_workdir() {
    let top = tempfile::tempdir().unwrap();
    let workdir = top.path().join("work");
    fs::create_dir(&workdir).unwrap();
    let absolute = top.path().join("out");
    let twin = File {
        first_name: Some("../out".into()),
        ..File::default()
    };
    let cases = [
        vec![("../out", file())],
        vec![("a/../../out", file())],
        vec![(absolute.to_str().unwrap(), file())],
        vec![("", Kind::Link("..".into()))],
        vec![("up", Kind::Link("..".into())), ("up/out", file())],
        vec![("twin", Kind::File(twin))],
        vec![(".deckhand-apply/0", file())],
        vec![(".GIT", Kind::Link("elsewhere".into()))],
    ];
    for mut case in cases {
        case.push(("harmless", file()));
        let changes = added(case);
        assert!(!apply(&workdir, &changes).unwrap_or(false), "{changes:?}");
        assert_eq!(fs::read_dir(top.path()).unwrap().count(), 1);
        assert_eq!(fs::read_dir(&workdir).unwrap().count(), 0);
    }
    assert!(apply(&workdir, &added(vec![("harmless", file())])).unwrap());
}

#[test]
fn nothing_is_written_unless_all_the_contents_come() {
    let workdir = tempfile::tempdir().unwrap();
    let wanted = File {
        chunks: vec![Chunk::new("wanted".into()).id()],
        ..File::default()
    };
    let changes = added(vec![("a", file()), ("b", Kind::File(wanted))]);
    let mut apply = Apply::begin(workdir.path(), &changes, false)
        .unwrap()
        .unwrap();
    apply.fill(&Chunk::new("another".into())).unwrap();
    assert!(apply.finish().is_err());
    assert_eq!(fs::read_dir(workdir.path()).unwrap().count(), 0);
}
