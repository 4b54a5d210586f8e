//! Cuts text into statements, each of which goes to one reader, and says which of them a reader could alter.

use crate::output::Nesting;

/// A quote or bracket that is open for more lines than this is taken for an apostrophe in prose.
const MAX_QUOTED_LINES: usize = 500;

/// A tty that cannot be seen may cut a line that is longer, if it comes while no line editor is up.
const LONG_LINE_BYTES: usize = 3000;

const BLOCK_KEYWORDS: [&str; 14] = [
    "async", "case", "class", "def", "elif", "else", "except", "finally", "for", "if", "match",
    "try", "while", "with",
];

const TRIPLE_QUOTES: [&str; 2] = ["\"\"\"", "'''"];

/// A line, with the lines that its quotes, brackets and heredocs take in.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub text: &'a str,
    pub has_heredoc: bool,
}

impl<'a> Statement<'a> {
    /// The first in `text`. If that never ends, it is the first line.
    pub fn first(text: &'a str) -> Self {
        Self::whole(text).unwrap_or_else(|| Self::first_line(text))
    }

    pub fn first_line(text: &'a str) -> Self {
        Self {
            text: text.split_inclusive('\n').next().unwrap_or_default(),
            has_heredoc: false,
        }
    }

    fn whole(text: &'a str) -> Option<Self> {
        let mut nesting = Nesting::default();
        let mut lines = text.split_inclusive('\n');
        let mut end = 0;
        let mut has_heredoc = false;
        for _ in 0..MAX_QUOTED_LINES {
            let line = lines.next()?;
            end += line.len();
            for terminator in nesting.terminators(line.trim_end()) {
                has_heredoc = true;
                lines.find(|line| {
                    end += line.len();
                    line.trim_matches(['\t', '\n']) == terminator
                })?;
            }
            if !nesting.is_open() {
                let text = &text[..end];
                return Some(Self { text, has_heredoc });
            }
        }
        None
    }

    /// Whether it begins an indented block of Python, which a REPL would indent once more.
    pub fn opens_block(&self) -> bool {
        let code = self.text.trim();
        let before_comment = code.split(" #").next().unwrap_or_default().trim_end();
        let ends_in_colon = code.ends_with(':') || before_comment.ends_with(':');
        !self.has_heredoc && ends_in_colon && begins_with_keyword(code)
    }

    pub fn is_indented(&self) -> bool {
        self.text.starts_with([' ', '\t']) && !self.text.trim().is_empty()
    }

    /// Whether it has a string of Python's in which a REPL's indentation would stay.
    pub fn has_long_string(&self) -> bool {
        !self.has_heredoc
            && TRIPLE_QUOTES
                .iter()
                .any(|quotes| self.text.contains(quotes))
    }
}

fn begins_with_keyword(code: &str) -> bool {
    let word = code.trim_start().split([' ', ':', '(']).next();
    word.is_some_and(|word| BLOCK_KEYWORDS.contains(&word))
}

/// Whether some reader could take the lines of `text` for anything but themselves.
pub fn is_delicate(text: &str) -> bool {
    text.lines().any(|line| {
        let may_open_block = begins_with_keyword(line) && line.contains([':', '(']);
        line.len() > LONG_LINE_BYTES
            || line.contains(['\t', '!'])
            || may_open_block
            || TRIPLE_QUOTES.iter().any(|quotes| line.contains(quotes))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_takes_in_its_heredocs_and_quotes_if_they_end() {
        for (first, rest) in [
            ("cat <<-A <<B\n\tx\n\tA\nB\n", "ls\n"),
            ("echo 'a\nb'\n", "ls\n"),
            ("def f(a,\n      b):\n", "    pass\n"),
            ("it's\n", "prose\n"),
            ("x = 1 << n\n", "y = 2\n"),
            ("no newline", ""),
        ] {
            assert_eq!(Statement::first(&format!("{first}{rest}")).text, first);
        }
    }

    #[test]
    fn a_shell_command_that_ends_in_a_colon_opens_no_block() {
        assert!(Statement::first("for x in xs:  # each\n").opens_block());
        assert!(!Statement::first("scp f host:\n").opens_block());
    }
}
