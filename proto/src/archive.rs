//! Files and folders as streams of tar. Both functions block, and are meant for a thread of their own.

use std::{
    fs,
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use bytes::Bytes;
use tokio::sync::mpsc;

/// The size of one message in a stream of files.
pub const CHUNK_BYTES: usize = 256 << 10;

struct Chunks<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for Chunks<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let chunk = &data[..data.len().min(CHUNK_BYTES)];
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(chunk)))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends `path` under its own name, or a folder's contents if it ends in `.`; then the error, if any.
/// Links inside a folder stay links. Sockets, pipes and devices are left out.
pub fn pack(path: &Path, chunks: &mpsc::Sender<io::Result<Bytes>>) {
    let is_contents = path.as_os_str().as_encoded_bytes().ends_with(b"/.");
    let name = path
        .file_name()
        .filter(|_| !is_contents)
        .unwrap_or(".".as_ref());
    let mut archive = tar::Builder::new(BufWriter::with_capacity(CHUNK_BYTES, Chunks(chunks)));
    archive.follow_symlinks(false);
    let packed = fs::canonicalize(path).and_then(|path| append(&mut archive, &path, name.as_ref()));
    // The error goes first: dropping the builder writes an end mark, which would pass for success.
    if let Err(error) = packed
        .and_then(|()| archive.finish())
        .and_then(|()| archive.get_mut().flush())
    {
        let error = io::Error::new(
            error.kind(),
            format!("cannot read {}: {error}", path.display()),
        );
        let _ = chunks.blocking_send(Err(error));
    }
}

fn append(archive: &mut tar::Builder<impl Write>, path: &Path, name: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(path)?.file_type();
    if kind.is_file() || kind.is_symlink() || (kind.is_dir() && name != Path::new(".")) {
        archive.append_path_with_name(path, name)?;
    }
    if kind.is_dir() {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            append(archive, &entry.path(), &name.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Unpacks into `folder`, and nowhere else: `..`, absolute paths and links that lead out are not followed.
pub fn unpack(archive: impl Read, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| tar::Archive::new(archive).unpack(folder))
        .map_err(|error| {
            let kind = error.kind();
            io::Error::new(
                kind,
                format!(
                    "cannot unpack into {}: {:#}",
                    folder.display(),
                    anyhow::anyhow!(error)
                ),
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(archive: &mut tar::Builder<Vec<u8>>, name: &str, link: Option<&Path>) {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(0);
        header.set_mode(0o644);
        if let Some(link) = link {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(link).unwrap();
        }
        header.set_cksum();
        archive.append(&header, io::empty()).unwrap();
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let mut archive = tar::Builder::new(Vec::new());
        entry(&mut archive, "../climbed", None);
        entry(&mut archive, "door", Some(root.path()));
        entry(&mut archive, "door/linked", None);
        assert!(unpack(&archive.into_inner().unwrap()[..], &root.path().join("in")).is_err());
        let names: Vec<_> = fs::read_dir(root.path())
            .unwrap()
            .map(|e| e.unwrap().file_name())
            .collect();
        assert_eq!(names, ["in"]);
    }
}
