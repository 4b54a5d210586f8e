//! Reads an image file, and makes of it a PNG or JPEG that is small enough for a model.
//!
//! 1. The file and its pixels are each held to a limit before any memory is taken for them.
//! 2. It is decoded whole even if it will be passed on as it is, since a provider would refuse a broken one.
//! 3. It is turned upright and scaled down. PNG is preferred, which keeps text sharp; JPEG is for what that
//!    leaves too large.

use std::{
    fs::OpenOptions,
    io::{self, Cursor, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage,
    codecs::jpeg::JpegEncoder, metadata::Orientation,
};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{Error, home::Home};

const MAX_FILE_MIB: u64 = 64;
const MAX_PIXEL_MIB: u64 = 256;
const JPEG_QUALITY: u8 = 85;

/// With the limits above, this bounds the memory that images take in an executor.
static DECODERS: Semaphore = Semaphore::const_new(2);

#[derive(Clone, Copy)]
pub struct Limits {
    pub side: u32,
    pub bytes: usize,
}

pub struct Image {
    pub media_type: &'static str,
    pub data: Vec<u8>,
    pub size: (u32, u32),
    pub original_size: (u32, u32),
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is over the limit of {MAX_FILE_MIB} MiB; save a smaller copy")]
    LargeFile,
    #[error(
        "its {0}x{1} pixels are over the limit of {MAX_PIXEL_MIB} MiB; crop it or scale it down"
    )]
    ManyPixels(u32, u32),
    #[error("it is not a PNG, JPEG, GIF or WebP image; convert it first")]
    UnknownFormat,
    #[error("it cannot be decoded: {0}")]
    Broken(#[from] ImageError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(super) async fn read(home: Arc<Home>, path: PathBuf, limits: Limits) -> Result<Image, Error> {
    let permit = DECODERS.acquire().await.map_err(io::Error::other)?;
    let reading = spawn_blocking(move || {
        let _permit = permit;
        let file = home.as_user(|| Ok(read_file(&path)))?;
        file.and_then(|file| fit(file, limits))
            .map_err(|fault| explain(&path, fault))
    });
    reading.await.map_err(io::Error::from)?
}

fn explain(path: &Path, fault: Fault) -> Error {
    match fault {
        Fault::Io(error) if error.kind() == io::ErrorKind::NotFound => {
            let message = format!("there is no file {}", path.display());
            Error::PathNotFound(Arc::new(io::Error::new(error.kind(), message)))
        }
        fault => io::Error::other(fault).into(),
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>, Fault> {
    // Opening a pipe would otherwise wait for a writer.
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(Fault::NotAFile);
    }
    if metadata.len() > MAX_FILE_MIB << 20 {
        return Err(Fault::LargeFile);
    }
    let mut data = Vec::with_capacity(metadata.len() as usize);
    file.take(metadata.len()).read_to_end(&mut data)?;
    Ok(data)
}

fn fit(file: Vec<u8>, limits: Limits) -> Result<Image, Fault> {
    let format = image::guess_format(&file).ok();
    let format = format
        .filter(ImageFormat::reading_enabled)
        .ok_or(Fault::UnknownFormat)?;
    let (mut pixels, orientation) = decode(&file, format)?;
    let mut original_size = (pixels.width(), pixels.height());
    let longest = pixels.width().max(pixels.height());
    let is_fit = matches!(format, ImageFormat::Png | ImageFormat::Jpeg)
        && orientation == Orientation::NoTransforms
        && longest <= limits.side
        && file.len() <= limits.bytes;
    if is_fit {
        return Ok(Image {
            media_type: format.to_mime_type(),
            data: file,
            size: original_size,
            original_size,
        });
    }
    drop(file);

    if longest > limits.side {
        pixels = pixels.thumbnail(limits.side, limits.side);
    }
    let width_as_stored = pixels.width();
    pixels.apply_orientation(orientation);
    if pixels.width() != width_as_stored {
        original_size = (original_size.1, original_size.0);
    }
    let mut format = match format {
        ImageFormat::Jpeg => ImageFormat::Jpeg,
        _ => ImageFormat::Png,
    };
    let mut data = encode(&pixels, format)?;
    while data.len() > limits.bytes {
        if format == ImageFormat::Jpeg {
            let side = pixels.width().max(pixels.height()) * 3 / 4;
            pixels = pixels.thumbnail(side, side);
        }
        format = ImageFormat::Jpeg;
        data = encode(&pixels, format)?;
    }
    Ok(Image {
        media_type: format.to_mime_type(),
        data,
        size: (pixels.width(), pixels.height()),
        original_size,
    })
}

fn decode(file: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation), Fault> {
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(MAX_PIXEL_MIB << 20);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    if decoder.total_bytes() > MAX_PIXEL_MIB << 20 {
        let (width, height) = decoder.dimensions();
        return Err(Fault::ManyPixels(width, height));
    }
    let orientation = decoder.orientation()?;
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

fn encode(pixels: &DynamicImage, format: ImageFormat) -> Result<Vec<u8>, ImageError> {
    let mut data = Vec::new();
    if format == ImageFormat::Jpeg {
        JpegEncoder::new_with_quality(&mut data, JPEG_QUALITY).encode_image(&on_white(pixels))?;
    } else {
        pixels.write_to(Cursor::new(&mut data), format)?;
    }
    Ok(data)
}

/// JPEG has no transparency, and what is drawn on none is mostly dark.
fn on_white(pixels: &DynamicImage) -> RgbImage {
    let pixels = pixels.to_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|part| ((part * alpha + 255 * (255 - alpha)) / 255) as u8))
    })
}
