//! Where the bytes of blobs lie, each under its key: a folder beside SQLite, or a table of PostgreSQL.
//!
//! A store knows nothing of hashes or runs, and needs no transactions. Another kind is one more variant.

use std::{
    io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use tokio::{
    fs::{self, DirBuilder, File},
    io::{AsyncReadExt, AsyncWriteExt},
};

use crate::database::{Database, Error, Priority};

pub const CHUNK_BYTES: usize = 256 << 10;
/// A file is synced as it grows, since one long sync would hold up the journal's commits on the same disk.
const CHUNKS_PER_SYNC: i64 = 32;
const CHUNKS_PER_DELETE: i64 = 64;

#[derive(Clone)]
pub enum Store {
    Folder(PathBuf),
    Table(Database),
}

/// One blob's bytes, open to be written or read from the start.
pub struct Object {
    backing: Backing,
    /// The number of the next chunk.
    seq: i64,
}

enum Backing {
    File { file: File, folder: PathBuf },
    Rows { database: Database, key: String },
}

impl Store {
    pub async fn create(&self, key: &str) -> Result<Object, Error> {
        let backing = match self {
            Self::Folder(folder) => {
                create_folder(folder).await?;
                let file = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(folder.join(key))
                    .await?;
                Backing::File {
                    file,
                    folder: folder.clone(),
                }
            }
            Self::Table(database) => Backing::Rows {
                database: database.clone(),
                key: key.to_owned(),
            },
        };
        Ok(Object { backing, seq: 0 })
    }

    pub async fn open(&self, key: &str) -> Result<Option<Object>, Error> {
        let backing = match self {
            Self::Folder(folder) => match File::open(folder.join(key)).await {
                Ok(file) => Backing::File {
                    file,
                    folder: folder.clone(),
                },
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) => return Err(error.into()),
            },
            Self::Table(database) => Backing::Rows {
                database: database.clone(),
                key: key.to_owned(),
            },
        };
        Ok(Some(Object { backing, seq: 0 }))
    }

    /// Puts a fresh copy of the same bytes in the place of `key`'s, which may have been lost: a folder, unlike a
    /// table, can be left out of a backup.
    pub async fn refresh(&self, key: &str, fresh_key: &str) -> Result<(), Error> {
        if let Self::Folder(folder) = self {
            fs::rename(folder.join(fresh_key), folder.join(key)).await?;
        }
        Ok(())
    }

    /// Succeeds if there is nothing under the key.
    pub async fn remove(&self, key: &str) -> Result<(), Error> {
        match self {
            Self::Folder(folder) => match fs::remove_file(folder.join(key)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            },
            Self::Table(database) => {
                let sql = "DELETE FROM blob_chunks WHERE key = $1 \
                           AND seq IN (SELECT seq FROM blob_chunks WHERE key = $1 ORDER BY seq LIMIT $2)";
                let page = || sqlx::query(sql).bind(key).bind(CHUNKS_PER_DELETE);
                Ok(database.delete_in_pages(page).await?)
            }
        }
    }
}

impl Object {
    pub async fn append(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let seq = self.seq;
        self.seq += 1;
        match &mut self.backing {
            Backing::File { file, .. } => {
                file.write_all(chunk).await?;
                // The write goes on in the background, and only this reports its error.
                file.flush().await?;
                if self.seq % CHUNKS_PER_SYNC == 0 {
                    file.sync_data().await?;
                }
            }
            Backing::Rows { database, key } => {
                let sql = "INSERT INTO blob_chunks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                let insert = || sqlx::query(sql).bind(key.as_str()).bind(seq).bind(chunk);
                database.execute(Priority::Ordinary, insert).await?;
            }
        }
        Ok(())
    }

    /// Returns once all that was appended is durable.
    pub async fn finish(self) -> Result<(), Error> {
        if let Backing::File { file, folder } = self.backing {
            file.sync_all().await?;
            sync_folder(&folder).await?;
        }
        Ok(())
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let seq = self.seq;
        self.seq += 1;
        let chunk = match &mut self.backing {
            Backing::File { file, .. } => {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                file.read_buf(&mut chunk).await?;
                Some(chunk).filter(|chunk| !chunk.is_empty())
            }
            Backing::Rows { database, key } => {
                let sql = "SELECT data FROM blob_chunks WHERE key = $1 AND seq = $2";
                let select = || sqlx::query_scalar(sql).bind(key.as_str()).bind(seq);
                database.read(|pool| select().fetch_optional(pool)).await?
            }
        };
        Ok(chunk.map(Bytes::from))
    }
}

async fn create_folder(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder).await {
        Ok(()) => sync_folder(&folder.join("..")).await,
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// A new name is durable only once its folder is.
async fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder).await?.sync_all().await
}
