//! The console's files, which `npm run build` makes in `console/dist`.

use std::sync::LazyLock;

use axum::{
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};

struct Asset {
    path: &'static str,
    media_type: &'static str,
    data: &'static [u8],
}

macro_rules! asset {
    ($path:literal, $media_type:literal) => {
        Asset {
            path: $path,
            media_type: $media_type,
            data: include_bytes!(concat!("../../../../console/dist", $path)),
        }
    };
}

/// The first stands for any other path, since the page has routes of its own.
static ASSETS: [Asset; 4] = [
    asset!("/index.html", "text/html; charset=utf-8"),
    asset!("/console.js", "text/javascript; charset=utf-8"),
    asset!("/console.css", "text/css; charset=utf-8"),
    asset!("/icon.svg", "image/svg+xml"),
];

static ETAG: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = blake3::Hasher::new();
    for asset in &ASSETS {
        hasher.update(asset.data);
    }
    format!("\"{}\"", hasher.finalize())
});

pub async fn serve(uri: Uri, headers: HeaderMap) -> Response {
    let named = ASSETS.iter().find(|asset| asset.path == uri.path());
    let asset = named.unwrap_or(&ASSETS[0]);
    let etag = [(header::ETAG, ETAG.as_str())];
    let known = headers.get(header::IF_NONE_MATCH);
    if known.is_some_and(|known| known == ETAG.as_str()) {
        return (StatusCode::NOT_MODIFIED, etag).into_response();
    }
    (etag, [(header::CONTENT_TYPE, asset.media_type)], asset.data).into_response()
}
