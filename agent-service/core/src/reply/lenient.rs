//! Repairs the JSON that models write, where its meaning is beyond doubt:
//!
//! - a trailing comma is dropped, and missing `}` at the end are added;
//! - a raw control character in a string is escaped, and half a surrogate pair is replaced;
//! - `Infinity` and `NaN` become values that JSON has.
//!
//! A bad escape is left to fail, since a guess there would change what is typed.

use std::fmt::Write;

/// The length of `\uXXXX`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// Returns the object that `text` begins with, as strict JSON, and its length in `text`.
pub fn repair_object(text: &str) -> (String, usize) {
    let mut json = String::new();
    let mut open_brackets = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '"' => length = copy_string(rest, &mut json),
            // The end of a code fence.
            '`' => break,
            '{' | '[' => {
                open_brackets.push(first);
                json.push(first);
            }
            '}' | ']' => {
                open_brackets.pop();
                drop_trailing_comma(&mut json);
                json.push(first);
            }
            '-' | '0'..='9' | 'N' | 'I' => length = copy_number(rest, &mut json),
            _ => json.push(first),
        }
        rest = &rest[length..];
        if open_brackets.is_empty() {
            break;
        }
    }
    // An array that is still open may lack commands, so only objects are closed.
    if open_brackets.iter().all(|bracket| *bracket == '{') {
        json.push_str(&"}".repeat(open_brackets.len()));
    }
    (json, text.len() - rest.len())
}

fn drop_trailing_comma(json: &mut String) {
    if let Some(before) = json.trim_end().strip_suffix(',') {
        json.truncate(before.len());
    }
}

/// Copies the number that `text` begins with, and returns its length in `text`.
fn copy_number(text: &str, json: &mut String) -> usize {
    let is_in_number = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    let length = text.find(|c| !is_in_number(c)).unwrap_or(text.len());
    let written = &text[..length];
    // Python writes, and reads, numbers that JSON lacks.
    let strict = match written.parse::<f64>() {
        Ok(f64::INFINITY) => "1e308",
        Ok(f64::NEG_INFINITY) => "-1e308",
        Ok(value) if value.is_nan() => "null",
        _ => written,
    };
    json.push_str(strict);
    length
}

/// Copies the string that `text` begins with, and returns its length in `text`.
fn copy_string(text: &str, json: &mut String) -> usize {
    json.push('"');
    let mut rest = &text[1..];
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '\\' => copy_escape(rest, json),
            '\0'..='\x1f' => {
                let _ = write!(json, "\\u{:04x}", u32::from(first));
                1
            }
            _ => {
                json.push(first);
                first.len_utf8()
            }
        };
        rest = &rest[length..];
        if first == '"' {
            break;
        }
    }
    text.len() - rest.len()
}

/// Copies the escape that `text` begins with, and returns its length in `text`.
fn copy_escape(text: &str, json: &mut String) -> usize {
    let next_unit = text.get(UNICODE_ESCAPE_BYTES..).and_then(code_unit);
    let length = match (code_unit(text), next_unit) {
        // A surrogate pair.
        (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 2 * UNICODE_ESCAPE_BYTES,
        // Half of one.
        (Some(0xD800..=0xDFFF), _) => {
            json.push(char::REPLACEMENT_CHARACTER);
            return UNICODE_ESCAPE_BYTES;
        }
        // The backslash, and the character after it.
        _ => text.chars().take(2).map(char::len_utf8).sum(),
    };
    json.push_str(&text[..length]);
    length
}

/// The value of the `\uXXXX` that `text` begins with.
fn code_unit(text: &str) -> Option<u16> {
    let digits = text.strip_prefix("\\u")?.get(..4)?;
    u16::from_str_radix(digits, 16).ok()
}
