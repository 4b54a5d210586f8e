//! Identifying what a sandbox's changes lie on: its image, and the folders that it is lent.
//!
//! A large folder takes a while to walk. So that goes on beside the sandbox's start, and sandboxes that start
//! together share a walk.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use deckhand_workspace::{Hash, fingerprint};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::layout::Layout;

/// Two sandboxes have the same if their changes mean the same.
pub type Base = Shared<BoxFuture<'static, String>>;

type Walk = Shared<BoxFuture<'static, Option<Hash>>>;

/// A folder, and what is hidden in it.
type Key = (PathBuf, Vec<PathBuf>);

static WALKERS: Semaphore = Semaphore::const_new(2);

#[derive(Default)]
pub struct Fingerprints {
    /// The walks that have not begun. One that has might miss a change from before the sandbox was asked for.
    waiting: Arc<Mutex<HashMap<Key, Walk>>>,
}

impl Fingerprints {
    pub fn of(&self, layout: &Layout) -> Base {
        let image = layout.image_id.clone();
        let walks = layout
            .lent
            .iter()
            .map(|lent| self.walk((lent.source.clone(), lent.hidden.clone())));
        let walks = join_all(walks);
        let base = async move {
            let hashes = walks.await.into_iter().flatten();
            let parts: Vec<_> = image
                .into_iter()
                .chain(hashes.map(|hash| hash.to_string()))
                .collect();
            parts.join(" ")
        };
        base.boxed().shared()
    }

    fn walk(&self, key: Key) -> Walk {
        let waiting = self.waiting.clone();
        let start = |key: &Key| {
            let key = key.clone();
            let walking = tokio::spawn(async move {
                let _permit = WALKERS.acquire().await;
                waiting.lock().remove(&key);
                let (folder, hidden) = key;
                spawn_blocking(move || fingerprint(&folder, &hidden))
                    .await
                    .ok()
            });
            walking.map(|walked| walked.ok().flatten()).boxed().shared()
        };
        self.waiting
            .lock()
            .entry(key)
            .or_insert_with_key(start)
            .clone()
    }
}
