//! Where the bytes of blobs lie, each under its key: a folder beside SQLite, a table of PostgreSQL, or a bucket.
//!
//! A store knows nothing of hashes or runs, and needs no transactions.

use std::{
    io::{self, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};
use object_store::{ObjectStore, ObjectStoreExt, buffered::BufWriter};
use tokio::{
    fs::{self, DirBuilder, File},
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt},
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
    Bucket(Arc<dyn ObjectStore>),
}

/// One blob's bytes, as they are written.
pub struct Writer {
    target: Target,
    /// The number of the next chunk.
    seq: i64,
}

enum Target {
    File { file: File, folder: PathBuf },
    Rows { database: Database, key: String },
    Upload(Box<BufWriter>),
}

/// One blob's bytes, as they are read from the start.
pub enum Reader {
    File(File),
    Rows {
        database: Database,
        key: String,
        seq: i64,
    },
    Download(BoxStream<'static, object_store::Result<Bytes>>),
}

impl Store {
    pub async fn create(&self, key: &str) -> Result<Writer, Error> {
        let target = match self {
            Self::Folder(folder) => {
                create_folder(folder).await?;
                let file = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(folder.join(key))
                    .await?;
                Target::File {
                    file,
                    folder: folder.clone(),
                }
            }
            Self::Table(database) => Target::Rows {
                database: database.clone(),
                key: key.to_owned(),
            },
            Self::Bucket(bucket) => {
                Target::Upload(Box::new(BufWriter::new(bucket.clone(), key.into())))
            }
        };
        Ok(Writer { target, seq: 0 })
    }

    pub async fn open(&self, key: &str) -> Result<Option<Reader>, Error> {
        Ok(match self {
            Self::Folder(folder) => open_file(folder, key).await?.map(Reader::File),
            Self::Table(database) => Some(Reader::Rows {
                database: database.clone(),
                key: key.to_owned(),
                seq: 0,
            }),
            Self::Bucket(bucket) => {
                let object = if_found(bucket.get(&key.into()).await)?;
                object.map(|object| Reader::Download(object.into_stream()))
            }
        })
    }

    /// A folder or a bucket, unlike a table, can be left out of a backup.
    pub async fn has(&self, key: &str) -> Result<bool, Error> {
        Ok(match self {
            Self::Folder(folder) => fs::try_exists(folder.join(key)).await?,
            Self::Table(_) => true,
            Self::Bucket(bucket) => if_found(bucket.head(&key.into()).await)?.is_some(),
        })
    }

    /// Returns fewer bytes if there are no more.
    pub async fn read_range(&self, key: &str, range: Range<u64>) -> Result<Bytes, Error> {
        let mut bytes = Vec::new();
        let length = range.end - range.start;
        match self {
            Self::Folder(folder) => {
                if let Some(mut file) = open_file(folder, key).await? {
                    file.seek(SeekFrom::Start(range.start)).await?;
                    bytes.reserve(length as usize);
                    file.take(length).read_to_end(&mut bytes).await?;
                }
            }
            Self::Table(database) => {
                let skipped = (range.start % CHUNK_BYTES as u64) as usize;
                let mut rows = Reader::Rows {
                    database: database.clone(),
                    key: key.to_owned(),
                    seq: (range.start / CHUNK_BYTES as u64) as i64,
                };
                while bytes.len() < skipped + length as usize
                    && let Some(row) = rows.next_chunk().await?
                {
                    bytes.extend_from_slice(&row);
                }
                bytes.drain(..skipped.min(bytes.len()));
                bytes.truncate(length as usize);
            }
            Self::Bucket(bucket) => {
                return Ok(
                    if_found(bucket.get_range(&key.into(), range).await)?.unwrap_or_default()
                );
            }
        }
        Ok(bytes.into())
    }

    /// Puts a fresh copy of the same bytes in the place of `key`'s, which may have been lost.
    pub async fn refresh(&self, key: &str, fresh_key: &str) -> Result<(), Error> {
        match self {
            Self::Folder(folder) => fs::rename(folder.join(fresh_key), folder.join(key)).await?,
            Self::Bucket(bucket) if !self.has(key).await? => {
                bucket.copy(&fresh_key.into(), &key.into()).await?
            }
            Self::Table(_) | Self::Bucket(_) => {}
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
            Self::Bucket(bucket) => if_found(bucket.delete(&key.into()).await).map(drop),
        }
    }
}

impl Writer {
    pub async fn append(&mut self, chunk: &[u8]) -> Result<(), Error> {
        let seq = self.seq;
        self.seq += 1;
        match &mut self.target {
            Target::File { file, .. } => {
                file.write_all(chunk).await?;
                // The write goes on in the background, and only this reports its error.
                file.flush().await?;
                if self.seq % CHUNKS_PER_SYNC == 0 {
                    file.sync_data().await?;
                }
            }
            Target::Rows { database, key } => {
                let sql = "INSERT INTO blob_chunks VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                let insert = || sqlx::query(sql).bind(key.as_str()).bind(seq).bind(chunk);
                database.execute(Priority::Ordinary, insert).await?;
            }
            Target::Upload(upload) => upload.put(Bytes::copy_from_slice(chunk)).await?,
        }
        Ok(())
    }

    /// Returns once all that was appended is durable.
    pub async fn finish(self) -> Result<(), Error> {
        match self.target {
            Target::File { file, folder } => {
                file.sync_all().await?;
                sync_folder(&folder).await?;
            }
            Target::Rows { .. } => {}
            Target::Upload(mut upload) => {
                let finished = upload.shutdown().await;
                finished.map_err(|error| match error.downcast::<object_store::Error>() {
                    Ok(error) => Error::from(error),
                    Err(error) => error.into(),
                })?;
            }
        }
        Ok(())
    }
}

impl Reader {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let chunk = match self {
            Self::File(file) => {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                file.read_buf(&mut chunk).await?;
                Some(chunk).filter(|chunk| !chunk.is_empty())
            }
            Self::Rows { database, key, seq } => {
                let sql = "SELECT data FROM blob_chunks WHERE key = $1 AND seq = $2";
                let select = || sqlx::query_scalar(sql).bind(key.as_str()).bind(*seq);
                let row = database.read(|pool| select().fetch_optional(pool)).await?;
                *seq += 1;
                row
            }
            Self::Download(pieces) => return Ok(pieces.try_next().await?),
        };
        Ok(chunk.map(Bytes::from))
    }
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

async fn open_file(folder: &Path, key: &str) -> io::Result<Option<File>> {
    match File::open(folder.join(key)).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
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
