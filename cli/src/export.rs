//! `deckhand export`: writes a run's files as their pieces arrive.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use deckhand_proto::{
    dial::AgentClient,
    v1::{self, ExportFormat},
};
use tonic::{Code, Streaming};

use crate::{
    connection::{CallError, Connection},
    draft::Draft,
    text,
};

type Pieces = Streaming<v1::ExportRunResponse>;

/// `output` is a file, or a folder for a format that may have several. Without it the export is printed.
pub async fn run(
    connection: &Connection,
    request: v1::ExportRunRequest,
    output: Option<PathBuf>,
) -> anyhow::Result<()> {
    let format = request.format();
    let run_id = request.run_id.clone();
    ensure!(
        format != ExportFormat::Images || output.is_some(),
        "images cannot be printed; pass --output FOLDER"
    );
    let pieces = begin(connection, request).await?;
    match (output, format) {
        (Some(folder), ExportFormat::Images) => write_files(connection, pieces, &folder).await,
        (Some(folder), ExportFormat::Linear) => {
            write_files(connection, pieces, &folder).await?;
            write_images(connection, &run_id, &folder).await
        }
        (Some(file), ExportFormat::Cast | ExportFormat::Html) => {
            write_file(connection, pieces, &file).await
        }
        (Some(file), ExportFormat::Atif | ExportFormat::Unspecified) => {
            write_file(connection, pieces, &file).await?;
            write_images_beside(connection, &run_id, &file).await
        }
        (None, _) if format == ExportFormat::Linear || io::stdout().is_terminal() => {
            let file = spool_only_file(connection, pieces).await?;
            print_lines(file)
        }
        (None, _) => print_pieces(connection, pieces).await,
    }
}

async fn begin(
    connection: &Connection,
    request: v1::ExportRunRequest,
) -> Result<Pieces, CallError> {
    let export = async |mut client: AgentClient, request| client.export_run(request).await;
    connection.call(request, export).await
}

/// Writes the images that the trajectory at `path` names, unless that is a pipe or a device.
pub async fn write_images_beside(
    connection: &Connection,
    run_id: &str,
    path: &Path,
) -> anyhow::Result<()> {
    match path.parent() {
        Some(folder) if path.is_file() && !path.starts_with("/dev") => {
            write_images(connection, run_id, folder).await
        }
        _ => Ok(()),
    }
}

async fn write_images(connection: &Connection, run_id: &str, folder: &Path) -> anyhow::Result<()> {
    let request = v1::ExportRunRequest {
        run_id: run_id.to_owned(),
        format: ExportFormat::Images.into(),
        raw_content: None,
    };
    match begin(connection, request).await {
        // A service that does not know the format has no images.
        Err(CallError::Refused(status)) if status.code() == Code::InvalidArgument => Ok(()),
        pieces => write_files(connection, pieces?, folder).await,
    }
}

async fn write_file(
    connection: &Connection,
    mut pieces: Pieces,
    path: &Path,
) -> anyhow::Result<()> {
    let mut draft = Draft::create(path)?;
    while let Some(piece) = connection.next_message(&mut pieces).await? {
        draft.append(&piece.data)?;
    }
    draft.commit()?;
    Ok(())
}

async fn write_files(
    connection: &Connection,
    mut pieces: Pieces,
    folder: &Path,
) -> anyhow::Result<()> {
    let mut next = connection.next_message(&mut pieces).await?;
    while let Some(first) = &next {
        let name = first.file_name.clone();
        let bare_name = name.strip_prefix("images/").unwrap_or(&name);
        let is_bare_name = Path::new(bare_name).file_name() == Some(bare_name.as_ref());
        ensure!(is_bare_name, "the server named a file badly");
        let mut draft = Draft::create(&folder.join(&name))?;
        while let Some(piece) = next.take_if(|piece| piece.file_name == name) {
            draft.append(&piece.data)?;
            next = connection.next_message(&mut pieces).await?;
        }
        draft.commit()?;
    }
    Ok(())
}

async fn print_pieces(connection: &Connection, mut pieces: Pieces) -> anyhow::Result<()> {
    while let Some(piece) = connection.next_message(&mut pieces).await? {
        text::print(&piece.data)?;
    }
    Ok(())
}

/// Holds the export in a temporary file, so that nothing is printed of one that has several files.
async fn spool_only_file(connection: &Connection, mut pieces: Pieces) -> anyhow::Result<File> {
    const FAILURE: &str = "cannot write the export to a temporary file";
    let mut spool = tempfile::tempfile().context(FAILURE)?;
    let mut names = Vec::new();
    while let Some(piece) = connection.next_message(&mut pieces).await? {
        if names.last() != Some(&piece.file_name) {
            names.push(piece.file_name);
        }
        spool.write_all(&piece.data).context(FAILURE)?;
    }
    ensure!(
        names.len() == 1,
        "this export has {} files; pass --output FOLDER",
        names.len()
    );
    spool.rewind()?;
    Ok(spool)
}

/// A terminal gets the text escaped. That takes whole lines, since a piece may end inside a character.
fn print_lines(file: File) -> anyhow::Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 {
        if is_terminal {
            line = text::escape(&String::from_utf8_lossy(&line)).into_bytes();
        }
        text::print(&line)?;
        line.clear();
    }
    Ok(())
}
