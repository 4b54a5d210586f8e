//! The images that a model looks at: from the terminal into the journal, and from there into each request.

use std::{collections::HashSet, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use deckhand_core::{history::History, image::Image, run::typing::Seen};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Store, transfer::unstored};
use crate::{
    journal,
    model::ImageData,
    terminal::{Error, Terminal},
};

pub struct Images<S> {
    store: Arc<S>,
    run_id: String,
    /// Of those in the history.
    data: ImageData,
}

impl<S: Store> Images<S> {
    pub fn new(store: Arc<S>, run_id: String) -> Self {
        Self {
            store,
            run_id,
            data: ImageData::new(),
        }
    }

    /// Reads an image, and stores it for the step's observation to name.
    pub async fn view(&self, terminal: &mut impl Terminal, path: &str) -> Result<Seen, Error> {
        let file = terminal.read_image(path).await?;
        let bytes = file.data.len() as u64;
        let stored = self.store.put(stream::iter([Ok(file.data)]).boxed()).await;
        let blob = stored.map_err(unstored)?;
        let (width, height) = file.size;
        let image = Image {
            blob,
            media_type: file.media_type,
            width,
            height,
            bytes,
        };
        Ok(Seen {
            image,
            original_size: file.original_size,
        })
    }

    /// The bytes of the images in `history`. Each is read from the journal once.
    pub async fn load(&mut self, history: &History) -> Result<&ImageData, journal::Error> {
        let wanted: HashSet<_> = history.images().map(|image| &image.blob).collect();
        self.data.retain(|blob, _| wanted.contains(blob));
        for image in history.images() {
            if !self.data.contains_key(&image.blob) {
                let pieces = self.store.clone().archive(&self.run_id, &image.name());
                let bytes = pieces.map_ok(Vec::from).try_concat().await?;
                self.data
                    .insert(image.blob.clone(), BASE64_STANDARD.encode(bytes));
            }
        }
        Ok(&self.data)
    }
}
