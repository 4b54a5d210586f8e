//! Shows the white space at the end of a diff's lines, which may be all that they differ in.

/// Follows trailing spaces and tabs.
const LINE_END: char = '⏎';
const CARRIAGE_RETURN: char = '␍';

#[derive(Default)]
pub struct DiffMarker {
    /// The lines so far are those of plain `diff`, whose `<` and `>` anywhere else are prompts or quotations.
    is_in_plain_hunk: bool,
}

impl DiffMarker {
    /// Takes each line, without its newline. `has_return` says that it ended in a carriage return of its own.
    pub fn mark(&mut self, line: &mut String, has_return: bool) {
        let prefix_bytes = match line.as_bytes() {
            [b'+' | b'-', ..] => 1,
            [b'<' | b'>', ..] if self.is_in_plain_hunk => 2,
            [b'\\', ..] => return,
            _ => {
                self.is_in_plain_hunk = is_plain_header(line);
                return;
            }
        };
        if has_return {
            line.push(CARRIAGE_RETURN);
        } else if line.len() > prefix_bytes && line.ends_with([' ', '\t']) {
            line.push(LINE_END);
        }
    }
}

/// Such as `3,4c3`.
fn is_plain_header(line: &str) -> bool {
    let is_range = |text: &str| {
        let is_range_byte = |byte: u8| byte.is_ascii_digit() || byte == b',';
        !text.is_empty() && text.bytes().all(is_range_byte)
    };
    let ranges = line.split_once(['a', 'c', 'd']);
    ranges.is_some_and(|(old, new)| is_range(old) && is_range(new))
}
