//! An image that the model has looked at. Its bytes are a blob.

use serde::{Deserialize, Serialize};

use crate::blob::BlobId;

/// Where a run's images lie, beside its trajectory.
pub const FOLDER: &str = "images/";

/// The most pixels on a side that no provider refuses or scales down by much.
pub const MAX_SIDE: u32 = 1568;
pub const MAX_BYTES: u32 = 1 << 20;

/// Claude's rate, which is the highest for a large image.
const PIXELS_PER_TOKEN: u64 = 750;

/// Other providers count even a tiny image as a whole tile.
const MIN_TOKENS: u64 = 258;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub blob: BlobId,
    pub media_type: MediaType,
    pub width: u32,
    pub height: u32,
    pub bytes: u64,
}

/// The two that every provider takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MediaType {
    #[serde(rename = "image/png")]
    Png,
    #[serde(rename = "image/jpeg")]
    Jpeg,
}

impl MediaType {
    pub const ALL: [Self; 2] = [Self::Png, Self::Jpeg];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
        }
    }
}

impl Image {
    /// Its path in an export, and the name that its run keeps it under.
    pub fn name(&self) -> String {
        let extension = match self.media_type {
            MediaType::Png => "png",
            MediaType::Jpeg => "jpg",
        };
        format!("{FOLDER}{}.{extension}", self.blob)
    }

    pub fn tokens(&self) -> u64 {
        let pixels = u64::from(self.width) * u64::from(self.height);
        pixels.div_ceil(PIXELS_PER_TOKEN).max(MIN_TOKENS)
    }

    /// `base64` is its bytes.
    pub fn data_url(&self, base64: &str) -> String {
        format!("data:{};base64,{base64}", self.media_type.as_str())
    }
}
