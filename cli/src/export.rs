//! `deckhand export`: writes a run's files as their pieces arrive.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use deckhand_proto::v1;
use tonic::Streaming;

use crate::{connection::Connection, draft::Draft, text};

type Pieces = Streaming<v1::ExportRunResponse>;

/// `output` is a file, or a folder for a format that may have several. Without it the export is printed.
pub async fn run(
    connection: &Connection,
    request: v1::ExportRunRequest,
    output: Option<PathBuf>,
) -> anyhow::Result<()> {
    let may_have_several_files = request.format() == v1::ExportFormat::Linear;
    let pieces = connection
        .call(request, async |mut client, request| {
            client.export_run(request).await
        })
        .await?;
    match output {
        Some(folder) if may_have_several_files => write_files(connection, pieces, &folder).await,
        Some(file) => write_file(connection, pieces, &file).await,
        None if may_have_several_files || io::stdout().is_terminal() => {
            let file = spool_only_file(connection, pieces).await?;
            print_lines(file)
        }
        None => print_pieces(connection, pieces).await,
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
        let is_bare_name = Path::new(&name).file_name() == Some(name.as_ref());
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
