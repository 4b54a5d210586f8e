//! Mends the JSON that models write, where its meaning is beyond doubt. A bad escape is left to fail, since
//! a guess there would change what is typed.

use std::fmt::Write;

/// The object that `text` begins with, as strict JSON, and its length in `text`.
pub fn object(text: &str) -> (String, usize) {
    let (mut json, mut open, mut rest) = (String::new(), Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '"' => length = string(rest, &mut json),
            // The end of a code fence.
            '`' => break,
            '{' | '[' => {
                open.push(first);
                json.push(first);
            }
            '}' | ']' => {
                open.pop();
                drop_trailing_comma(&mut json);
                json.push(first);
            }
            '-' | '0'..='9' | 'N' | 'I' => {
                let is_in_number =
                    |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
                length = rest.find(|c| !is_in_number(c)).unwrap_or(rest.len());
                json.push_str(number(&rest[..length]));
            }
            _ => json.push(first),
        }
        rest = &rest[length..];
        if open.is_empty() {
            break;
        }
    }
    // An array that is still open may lack commands, so only objects are closed.
    if open.iter().all(|bracket| *bracket == '{') {
        json.push_str(&"}".repeat(open.len()));
    }
    (json, text.len() - rest.len())
}

fn drop_trailing_comma(json: &mut String) {
    if let Some(before) = json.trim_end().strip_suffix(',') {
        json.truncate(before.len());
    }
}

/// Python writes, and reads, numbers that JSON lacks.
fn number(text: &str) -> &str {
    match text.parse::<f64>() {
        Ok(f64::INFINITY) => "1e308",
        Ok(f64::NEG_INFINITY) => "-1e308",
        Ok(value) if value.is_nan() => "null",
        _ => text,
    }
}

/// Copies the string that `text` begins with, and returns its length in `text`.
fn string(text: &str, json: &mut String) -> usize {
    json.push('"');
    let mut rest = &text[1..];
    while let Some(first) = rest.chars().next() {
        let length = match (first, code_unit(rest), rest.get(6..).and_then(code_unit)) {
            (_, Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (_, Some(0xD800..=0xDFFF), _) => {
                json.push(char::REPLACEMENT_CHARACTER);
                rest = &rest[6..];
                continue;
            }
            ('\\', ..) => rest.chars().take(2).map(char::len_utf8).sum(),
            ('\0'..='\x1f', ..) => {
                let _ = write!(json, "\\u{:04x}", u32::from(first));
                rest = &rest[1..];
                continue;
            }
            _ => first.len_utf8(),
        };
        json.push_str(&rest[..length]);
        rest = &rest[length..];
        if first == '"' {
            break;
        }
    }
    text.len() - rest.len()
}

fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok()
}
