//! How values are written on the command line.
//!
//! These are value parsers for clap, which only prints their errors.

use std::{
    fs,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};

/// Parses `90s`, `30m` or `1h 30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    };
    parsed.map_err(|cause| format!("{cause}; write a time as 90s or 30m"))
}

/// [`duration`], in seconds.
pub fn seconds(text: &str) -> Result<f64, String> {
    duration(text).map(|duration| duration.as_secs_f64())
}

/// Reads a file as [`text`].
pub fn text_file(path: &str) -> Result<String, String> {
    let bytes = fs::read(path).map_err(|error| error.to_string());
    bytes
        .and_then(|bytes| text(&bytes))
        .map_err(|cause| format!("cannot read {path}: {cause}"))
}

/// Decodes UTF-8, or what a byte-order mark names, without the carriage returns that Windows editors add.
pub fn text(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(format!("it is not valid {}", encoding.name()));
    }
    Ok(text.replace("\r\n", "\n"))
}

static SECRET_FILES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// [`text_file`], for a token or a private key.
pub fn secret_file(path: &str) -> Result<String, String> {
    let mut files = SECRET_FILES.lock().unwrap_or_else(PoisonError::into_inner);
    files.extend(fs::canonicalize(path));
    text_file(path)
}

/// The files that this process's flags have named for secrets, which a sandbox must not see.
pub fn secret_files() -> Vec<PathBuf> {
    let files = SECRET_FILES.lock().unwrap_or_else(PoisonError::into_inner);
    files.clone()
}

/// Parses a number of processors as Kubernetes writes it: `2`, `0.5` or `500m`.
pub fn cpus(text: &str) -> Result<f64, String> {
    let parsed = match text.trim().strip_suffix('m') {
        Some(thousandths) => thousandths.parse().map(|number: f64| number / 1000.0),
        None => text.trim().parse(),
    };
    let cpus = parsed.ok().filter(|cpus| (0.01..=1e6).contains(cpus));
    cpus.ok_or_else(|| {
        format!("{text:.40?} is no number of processors; write 2 or 500m, and at least 10m")
    })
}

/// Parses a number of bytes: `512Mi`, `2G`, `1.5 GiB`, or a bare number.
pub fn bytes(text: &str) -> Result<u64, String> {
    let bytes = parse_size::parse_size(text.trim())
        .ok()
        .filter(|bytes| *bytes > 0);
    bytes.ok_or_else(|| format!("{text:.40?} is no size; write 512Mi or 2Gi"))
}

/// An enum value's name as JSON and the journal spell it: `RUN_OUTCOME_AWAITING_CONFIRM` of `RunOutcome`
/// is `awaiting_confirm`. The unspecified value has none.
pub fn value_name<E: TryFrom<i32>>(
    number: i32,
    proto_name: fn(&E) -> &'static str,
) -> Option<String> {
    let name = |number| E::try_from(number).ok().map(|value| proto_name(&value));
    let prefix = name(0)?.strip_suffix("UNSPECIFIED")?;
    if number == 0 {
        return None;
    }
    let unprefixed = name(number)?.strip_prefix(prefix)?;
    Some(unprefixed.to_lowercase())
}

/// Parses an enum from its values' names. Digits follow a hyphen, as in `terminus-2`.
pub fn choice<E: TryFrom<i32>>(
    proto_name: fn(&E) -> &'static str,
) -> impl TypedValueParser<Value = i32> {
    let names: Vec<String> = (1..)
        .map_while(|number| value_name(number, proto_name))
        .map(|name| {
            if name.ends_with(|c: char| c.is_ascii_digit()) {
                name.replace('_', "-")
            } else {
                name
            }
        })
        .collect();
    PossibleValuesParser::new(names.clone()).map(move |chosen| {
        let index = names.iter().position(|name| *name == chosen);
        index.map_or(0, |index| index as i32 + 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::RunOutcome;

    #[test]
    fn times_take_units_or_bare_seconds() {
        assert_eq!(seconds("1m 30s"), Ok(90.0));
        assert_eq!(seconds("0.5"), Ok(0.5));
        assert!(seconds("-1").unwrap_err().contains("90s"));
        assert!(seconds("soon").unwrap_err().contains("90s"));
    }

    #[test]
    fn enum_names_lose_their_prefix() {
        assert_eq!(
            value_name(4, RunOutcome::as_str_name).as_deref(),
            Some("awaiting_confirm")
        );
        assert_eq!(value_name(0, RunOutcome::as_str_name), None);
        assert_eq!(value_name(99, RunOutcome::as_str_name), None);
    }
}
