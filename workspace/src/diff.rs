//! A change as a unified diff, in the form that `git apply` and `patch -p1` take.

use std::{
    borrow::Cow,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

use similar::TextDiff;

use crate::{Change, ChunkId, Kind, MAX_DIFFED_BYTES, Node, paths::quoted};

/// After this long, a longer diff than the shortest will do.
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// Git's modes for a link, a file and a program.
const LINK_MODE: u32 = 0o120_000;
const FILE_MODE: u32 = 0o100_644;
const PROGRAM_MODE: u32 = 0o100_755;

/// One side of a diff.
struct Side<'a> {
    node: &'a Node,
    mode: u32,
    /// `None` if they are too large to show.
    contents: Option<Cow<'a, [u8]>>,
}

/// The chunks that [`unified`] will ask for.
pub fn chunks(change: &Change) -> impl Iterator<Item = ChunkId> {
    let nodes = change.before.iter().chain(&change.after);
    let files = nodes.filter_map(Node::file);
    files
        .filter(|file| file.size() <= MAX_DIFFED_BYTES)
        .flat_map(|file| file.chunks.iter().copied())
}

/// `None` if the file is binary or too large. Empty for what needs no patch, such as a folder. `read` gives a
/// chunk's bytes.
pub fn unified<'a>(
    path: &Path,
    change: &'a Change,
    read: impl Fn(&ChunkId) -> &'a [u8],
) -> io::Result<Option<Vec<u8>>> {
    let path = path.strip_prefix("/").unwrap_or(path);
    let before = change.before.as_ref().and_then(|node| side(node, &read));
    let after = change.after.as_ref().and_then(|node| side(node, &read));
    let mut sides = before.iter().chain(&after);
    if !hold_the_same(before.as_ref(), after.as_ref()) && !sides.all(Side::is_text) {
        return Ok(None);
    }
    let mut out = Vec::new();
    match (&before, &after) {
        (Some(before), Some(after)) if (before.mode == LINK_MODE) != (after.mode == LINK_MODE) => {
            write_patch(&mut out, path, Some(before), None)?;
            write_patch(&mut out, path, None, Some(after))?;
        }
        (before, after) => write_patch(&mut out, path, before.as_ref(), after.as_ref())?,
    }
    Ok(Some(out))
}

fn side<'a>(node: &'a Node, read: impl Fn(&ChunkId) -> &'a [u8]) -> Option<Side<'a>> {
    let (mode, contents) = match &node.kind {
        Kind::Link(target) => (LINK_MODE, Some(target.as_os_str().as_bytes().into())),
        Kind::File(file) => {
            let is_program = node.mode & 0o100 != 0;
            let mode = if is_program { PROGRAM_MODE } else { FILE_MODE };
            let whole = || file.chunks.iter().map(read).collect::<Vec<_>>().concat();
            let contents = (file.size() <= MAX_DIFFED_BYTES).then(whole);
            (mode, contents.map(Cow::Owned))
        }
        Kind::Folder | Kind::Pipe => return None,
    };
    Some(Side {
        node,
        mode,
        contents,
    })
}

fn write_patch(
    out: &mut Vec<u8>,
    path: &Path,
    before: Option<&Side>,
    after: Option<&Side>,
) -> io::Result<()> {
    let modes = match (before, after) {
        (None, None) => return Ok(()),
        (None, Some(after)) => format!("new file mode {:o}\n", after.mode),
        (Some(before), None) => format!("deleted file mode {:o}\n", before.mode),
        (Some(before), Some(after)) if before.mode != after.mode => {
            format!("old mode {:o}\nnew mode {:o}\n", before.mode, after.mode)
        }
        (Some(_), Some(_)) => String::new(),
    };
    let holds_the_same = hold_the_same(before, after);
    if holds_the_same && modes.is_empty() {
        return Ok(());
    }
    let old_name = quoted(&Path::new("a").join(path));
    let new_name = quoted(&Path::new("b").join(path));
    write!(out, "diff --git {old_name} {new_name}\n{modes}")?;
    if holds_the_same {
        return Ok(());
    }

    let old_name = before.map_or("/dev/null", |_| &old_name);
    let new_name = after.map_or("/dev/null", |_| &new_name);
    let old = before.map_or(&[][..], Side::bytes);
    let new = after.map_or(&[][..], Side::bytes);
    if old == new {
        return Ok(());
    }
    // The tab tells `patch` where a name with a space in it ends.
    let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
    writeln!(out, "--- {old_name}{}", end(old_name))?;
    writeln!(out, "+++ {new_name}{}", end(new_name))?;
    write_hunks(out, old, new)
}

fn hold_the_same(before: Option<&Side>, after: Option<&Side>) -> bool {
    let both = before.zip(after);
    both.is_some_and(|(old, new)| old.node.holds_the_same_as(new.node))
}

impl Side<'_> {
    fn is_text(&self) -> bool {
        self.contents
            .as_ref()
            .is_some_and(|bytes| !bytes.contains(&0))
    }

    fn bytes(&self) -> &[u8] {
        self.contents.as_deref().unwrap_or_default()
    }
}

/// Only a line feed ends a line, as in git, whereas the library would also end one at a carriage return.
fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> io::Result<()> {
    let old: Vec<_> = old.split_inclusive(|byte| *byte == b'\n').collect();
    let new: Vec<_> = new.split_inclusive(|byte| *byte == b'\n').collect();
    let diff = TextDiff::configure()
        .timeout(SEARCH_TIME)
        .diff_slices(&old, &new);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            write!(out, "{}", line.tag())?;
            out.write_all(line.value())?;
            if !line.value().ends_with(b"\n") {
                out.write_all(b"\n\\ No newline at end of file\n")?;
            }
        }
    }
    Ok(())
}
