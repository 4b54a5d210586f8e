//! What both ends know of an image's name.

const ARCHIVE_PREFIXES: [&str; 2] = ["docker-archive:", "oci-archive:"];
const ARCHIVE_SUFFIXES: [&str; 4] = [".tar", ".tar.gz", ".tar.zst", ".tgz"];

/// The file that an image's name stands for, if it stands for one.
pub fn archive_path(name: &str) -> Option<&str> {
    let mut prefixes = ARCHIVE_PREFIXES.iter();
    if let Some(path) = prefixes.find_map(|prefix| name.strip_prefix(prefix)) {
        return Some(path);
    }
    let is_path = name.starts_with(['/', '.'])
        || ARCHIVE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    is_path.then_some(name)
}
