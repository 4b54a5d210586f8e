//! Blobs: large bytes, named by their hash and stored outside the journal's commits. Equal bytes are stored once.
//!
//! A blob's life:
//! 1. `put` adds a row with a random key and no hash, and writes the bytes under that key (`store`).
//! 2. Once they are durable, one transaction gives the row its hash and pins it. If another row has that hash,
//!    that one is pinned and the new bytes are discarded.
//! 3. A run's write records that the run uses the blob, and releases the pin (`uses`).
//! 4. When it has neither a use nor a pin, `collect` takes the hash off the row, removes the bytes and then the row.
//!
//! Uses and pins refer to the hash by foreign key, so the database itself decides a race between steps 2 or 3 and
//! step 4. A key is never used again, so a late removal cannot hit a new copy of the same bytes.
//!
//! The many small chunks of a checkpoint share a few blobs, as `packs`.

mod bucket;
mod collect;
mod packs;
mod put;
mod store;
pub mod uses;

use bytes::Bytes;
use deckhand_core::blob::BlobId;
use futures::{Stream, TryStreamExt};

use self::store::Store;
pub use self::{
    bucket::BucketUrl,
    packs::pack_name,
    put::{Pin, PutError},
};
use crate::database::{Database, Error, Location, Priority, is_conflict, random_name};

/// How often a transaction is tried that loses a race for a hash. Each try sees what the winner did.
const CONFLICT_TRIES: usize = 8;

/// Begins the key of a blob that is in the bucket. So those from before there was one stay where they are.
const IN_BUCKET: &str = "s3-";

#[derive(Clone)]
pub struct Blobs {
    database: Database,
    own_store: Store,
    /// Takes all new blobs, if there is one.
    bucket: Option<Store>,
}

impl Blobs {
    pub async fn open(
        location: &Location,
        database: &Database,
        bucket: Option<&BucketUrl>,
    ) -> Result<Self, Error> {
        let own_store = match location {
            Location::Folder(folder) => Store::Folder(folder.join("blobs")),
            Location::Postgres { .. } => Store::Table(database.clone()),
        };
        let bucket = match bucket {
            Some(url) => Some(Store::Bucket(Box::pin(url.open()).await?)),
            None => None,
        };
        Ok(Self {
            database: database.clone(),
            own_store,
            bucket,
        })
    }

    fn new_key(&self) -> String {
        let prefix = self.bucket.as_ref().map_or("", |_| IN_BUCKET);
        format!("{prefix}{}", random_name())
    }

    fn store_of(&self, key: &str) -> Result<&Store, Error> {
        if !key.starts_with(IN_BUCKET) {
            return Ok(&self.own_store);
        }
        let missing = || {
            Error::BucketAway(
                "this journal keeps files in a bucket; name it with --blobs".to_owned(),
            )
        };
        self.bucket.as_ref().ok_or_else(missing)
    }

    /// Puts the bytes under `fresh_key` in the place of the same ones under `key`, if one store has both.
    async fn refresh(&self, key: &str, fresh_key: &str) -> Result<(), Error> {
        if key.starts_with(IN_BUCKET) == fresh_key.starts_with(IN_BUCKET) {
            self.store_of(key)?.refresh(key, fresh_key).await?;
        }
        Ok(())
    }

    /// A blob's bytes. If they are not what was put, the stream ends with an error before its last piece.
    pub fn read(&self, id: BlobId) -> impl Stream<Item = Result<Bytes, Error>> + Send + use<> {
        let blobs = self.clone();
        async_stream::try_stream! {
            let damaged = || Error::Unreadable(format!("the stored file {id} is missing or damaged"));
            let (key, length) = blobs.locate(&id).await?.ok_or_else(damaged)?;
            let mut reader = blobs.store_of(&key)?.open(&key).await?.ok_or_else(damaged)?;
            let mut hasher = blake3::Hasher::new();
            while hasher.count() < length {
                let chunk = reader.next_chunk().await?.ok_or_else(damaged)?;
                hasher.update(&chunk);
                let is_last = hasher.count() >= length;
                if is_last && id_of(&hasher) != id {
                    Err(damaged())?;
                }
                yield chunk;
            }
        }
    }

    pub async fn read_all(&self, id: BlobId) -> Result<Vec<u8>, Error> {
        Box::pin(self.read(id)).map_ok(Vec::from).try_concat().await
    }

    /// A blob's key and length.
    async fn locate(&self, id: &BlobId) -> Result<Option<(String, u64)>, Error> {
        let sql = "SELECT key, bytes FROM blobs WHERE hash = $1";
        let found: Option<(String, i64)> = self
            .database
            .read(|pool| sqlx::query_as(sql).bind(&id.0).fetch_optional(pool))
            .await?;
        Ok(found.map(|(key, bytes)| (key, bytes as u64)))
    }

    /// Runs a transaction that may race with another over a hash.
    async fn write_racing<T, F>(
        &self,
        priority: Priority,
        mut transaction: impl FnMut() -> F,
    ) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        for _ in 1..CONFLICT_TRIES {
            match self.database.write(priority, &mut transaction).await {
                Err(error) if is_conflict(&error) => {}
                result => return result,
            }
        }
        self.database.write(priority, transaction).await
    }
}

fn id_of(hasher: &blake3::Hasher) -> BlobId {
    BlobId(hasher.finalize().to_hex().to_string())
}
