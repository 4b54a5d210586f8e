//! Which keystrokes name a key. The executor presses them, and the safety policy must read them alike.

/// As tmux spells them. `end` and `0x41`, which tmux would also take for keys, are text.
const NAMED: [&str; 38] = [
    "Enter", "Escape", "Tab", "BTab", "Space", "BSpace", "Up", "Down", "Left", "Right", "Home",
    "End", "IC", "Insert", "DC", "Delete", "NPage", "PageDown", "PgDn", "PPage", "PageUp", "PgUp",
    "F1", "F2", "F3", "F4", "F5", "F6", "F7", "F8", "F9", "F10", "F11", "F12", "KPEnter", "KP+",
    "KP-", "KP*",
];

/// What a command's keystrokes stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keys<'a> {
    Text(&'a str),
    /// A key that is one byte on every terminal, such as `C-c` or `Enter`.
    Byte(u8),
    /// A key whose bytes depend on the terminal's modes, such as `Up`.
    Named(&'a str),
}

impl<'a> Keys<'a> {
    pub fn parse(keystrokes: &'a str) -> Self {
        // Models often end a control key with the newline that they end every command with.
        let name = match keystrokes.strip_suffix('\n') {
            Some(name) if name.starts_with("C-") => name,
            _ => keystrokes,
        };
        if let Some(byte) = single_byte(name) {
            return Self::Byte(byte);
        }
        let mut key = name;
        while let Some(rest) = ["C-", "M-", "S-"]
            .iter()
            .find_map(|modifier| key.strip_prefix(modifier))
        {
            key = rest;
        }
        let is_meta_character =
            name.contains("M-") && key.len() == 1 && key.as_bytes()[0].is_ascii_graphic();
        if NAMED.contains(&key) || is_meta_character {
            Self::Named(name)
        } else {
            Self::Text(keystrokes)
        }
    }
}

fn single_byte(name: &str) -> Option<u8> {
    match name.as_bytes() {
        b"Enter" => Some(b'\r'),
        b"Tab" => Some(b'\t'),
        b"Space" => Some(b' '),
        b"Escape" => Some(0x1b),
        b"BSpace" => Some(0x7f),
        b"C-Space" => Some(0),
        [b'C', b'-', key @ (b'@'..=b'_' | b'a'..=b'z')]
        | [b'^', key @ (b'A'..=b'Z' | b'a'..=b'z')] => Some(key & 0x1f),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_names_are_keys() {
        assert_eq!(Keys::parse("C-c"), Keys::Byte(3));
        assert_eq!(Keys::parse("C-c\n"), Keys::Byte(3));
        assert_eq!(Keys::parse("C-\\"), Keys::Byte(0x1c));
        assert_eq!(Keys::parse("Enter"), Keys::Byte(b'\r'));
        for name in ["Up", "C-Left", "M-x", "C-M-x", "F10"] {
            assert_eq!(Keys::parse(name), Keys::Named(name));
        }
    }

    #[test]
    fn everything_else_is_text() {
        for text in [
            "end", "enter", "0x41", "Enter\n", "Up ", "C-c C-c", "C-", "S-x", "q", "^", "",
        ] {
            assert_eq!(Keys::parse(text), Keys::Text(text));
        }
    }
}
