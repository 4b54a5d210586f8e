//! What an ATIF message or result holds: text, and perhaps images.

use serde::{Serialize, Serializer};

use crate::image::{Image, MediaType};

/// Written as a string or, with images, as a list of parts.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub text: String,
    pub images: Vec<Image>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart<'a> {
    Text { text: &'a str },
    Image { source: ImageSource },
}

#[derive(Serialize)]
struct ImageSource {
    media_type: MediaType,
    /// Relative to the trajectory's folder.
    path: String,
}

impl Content {
    pub fn new(text: &str, images: &[Image]) -> Self {
        Self {
            text: text.to_owned(),
            images: images.to_vec(),
        }
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        let images = Vec::new();
        Self { text, images }
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.images.is_empty() {
            return self.text.serialize(serializer);
        }
        let images = self.images.iter().map(|image| ContentPart::Image {
            source: ImageSource {
                media_type: image.media_type,
                path: image.name(),
            },
        });
        let text = ContentPart::Text { text: &self.text };
        serializer.collect_seq([text].into_iter().chain(images))
    }
}
