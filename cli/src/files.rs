//! This machine's files: what is copied into a run, out of it, and written about it.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use deckhand_proto::{archive, v1};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;
use tokio::{sync::mpsc, task::spawn_blocking};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{args::LaunchArgs, connection::Connection};

const TRAJECTORY_NOTE: &str = "trajectory";
const COPY_OUT_NOTE: &str = "copy-out ";

/// Where a run's results go. A local run remembers them in its annotations, for `resume`.
#[derive(Default)]
pub struct Destinations {
    pub trajectory: Option<PathBuf>,
    /// For each of the run's outputs, a local folder.
    pub outputs: BTreeMap<String, PathBuf>,
}

impl Destinations {
    pub fn of(args: &LaunchArgs) -> anyhow::Result<Self> {
        let output = |text: &String| {
            let (path, folder) = text.split_once(':').unwrap_or((text, "."));
            Ok((
                path.to_owned(),
                std::path::absolute(folder).context("--copy-out has no folder after its colon")?,
            ))
        };
        if let Some(path) = &args.trajectory {
            draft(path)?;
        }
        let trajectory = args
            .trajectory
            .as_ref()
            .map(std::path::absolute)
            .transpose()?;
        Ok(Self {
            trajectory,
            outputs: args
                .copy_out
                .iter()
                .map(output)
                .collect::<anyhow::Result<_>>()?,
        })
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        let outputs = self
            .outputs
            .iter()
            .map(|(path, folder)| (format!("{COPY_OUT_NOTE}{path}"), folder));
        let all = outputs.chain(
            self.trajectory
                .iter()
                .map(|file| (TRAJECTORY_NOTE.to_owned(), file)),
        );
        all.filter_map(|(name, path)| Some((name, path.to_str()?.to_owned())))
            .collect()
    }

    /// Adds those that the run was started with. Never call it for a server's run, which anyone may have annotated.
    pub fn recall(&mut self, run: &v1::Run) {
        for (name, path) in &run.annotations {
            if name == TRAJECTORY_NOTE {
                self.trajectory.get_or_insert(path.into());
            } else if let Some(output) = name.strip_prefix(COPY_OUT_NOTE) {
                self.outputs.entry(output.to_owned()).or_insert(path.into());
            }
        }
    }
}

/// Uploads `LOCAL[:FOLDER]`.
pub async fn copy_in(connection: &Connection, text: &str) -> anyhow::Result<v1::Input> {
    let (local, folder) = text
        .rsplit_once(':')
        .filter(|_| !Path::new(text).exists())
        .unwrap_or((text, ""));
    let (local, (chunks, mut packed)) = (PathBuf::from(local), mpsc::channel(4));
    spawn_blocking(move || archive::pack(&local, &chunks));
    // A request's stream cannot carry an error.
    let (failure, mut failed) = mpsc::unbounded_channel();
    let pieces = stream::poll_fn(move |task| packed.poll_recv(task)).scan((), move |(), chunk| {
        std::future::ready(
            chunk
                .map(|data| v1::UploadArchiveRequest { data })
                .map_err(|error| failure.send(error))
                .ok(),
        )
    });
    let uploaded = connection.client.clone().upload_archive(pieces).await;
    failed.try_recv().map_or(Ok(()), Err)?;
    let archive_id = uploaded
        .map_err(|status| connection.explain(&status))?
        .into_inner()
        .archive_id;
    Ok(v1::Input {
        archive_id,
        folder: folder.to_owned(),
    })
}

pub async fn copy_out(
    connection: &Connection,
    run_id: &str,
    path: &str,
    folder: PathBuf,
) -> anyhow::Result<()> {
    let request = v1::DownloadOutputRequest {
        run_id: run_id.to_owned(),
        path: path.to_owned(),
        ..Default::default()
    };
    let pieces = connection
        .call(request, async |mut client, request| {
            client.download_output(request).await
        })
        .await?;
    let tar = SyncIoBridge::new(StreamReader::new(
        pieces.map_ok(|piece| piece.data).map_err(io::Error::other),
    ));
    Ok(spawn_blocking(move || archive::unpack(tar, &folder)).await??)
}

/// Each file's name and bytes.
pub async fn export(
    connection: &Connection,
    request: v1::ExportRunRequest,
) -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let mut pieces = connection
        .call(request, async |mut client, request| {
            client.export_run(request).await
        })
        .await?;
    let mut files: Vec<(String, Vec<u8>)> = Vec::new();
    while let Some(piece) = pieces
        .message()
        .await
        .map_err(|status| connection.explain(&status))?
    {
        match files
            .last_mut()
            .filter(|(name, _)| *name == piece.file_name)
        {
            Some((_, data)) => data.extend_from_slice(&piece.data),
            None => {
                ensure!(
                    Path::new(&piece.file_name).file_name() == Some(piece.file_name.as_ref()),
                    "the server named a file badly"
                );
                files.push((piece.file_name, piece.data.into()));
            }
        }
    }
    Ok(files)
}

/// Replaces `path` with each version of a run's trajectory, until the run has stopped.
pub async fn follow_trajectory(
    connection: &Connection,
    run_id: &str,
    path: &Path,
) -> anyhow::Result<()> {
    let request = v1::WatchTrajectoryRequest {
        run_id: run_id.to_owned(),
        ..Default::default()
    };
    let mut pieces = connection
        .call(request, async |mut client, request| {
            client.watch_trajectory(request).await
        })
        .await?;
    let mut version = Vec::new();
    while let Some(piece) = pieces.message().await? {
        version.extend_from_slice(&piece.data);
        if piece.is_last {
            replace(path, &version)?;
            version.clear();
        }
    }
    Ok(())
}

/// A temporary file beside `path`.
fn draft(path: &Path) -> anyhow::Result<NamedTempFile> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(".".as_ref());
    ensure!(
        !path.is_dir(),
        "cannot write {}: it is a folder",
        path.display()
    );
    let mut file = tempfile::Builder::new();
    file.prefix(".deckhand-")
        .permissions(PermissionsExt::from_mode(0o666));
    fs::create_dir_all(folder)
        .and_then(|()| file.tempfile_in(folder))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A reader sees the old file or the new one, never a part.
pub fn replace(path: &Path, data: &[u8]) -> anyhow::Result<()> {
    let failure = || format!("cannot write {}", path.display());
    // A link leads on to its file, and a device such as /dev/stdout is written to, not replaced.
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, data).with_context(failure);
    }
    let mut file = draft(&real)?;
    file.write_all(data).with_context(failure)?;
    file.persist(&real).map(drop).with_context(failure)
}
