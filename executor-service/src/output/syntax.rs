//! Just enough of the shell's syntax to tell the `<<` of a heredoc from one in a string, a sum or a comment.

/// The characters that end an unquoted word.
const WORD_ENDS: [char; 9] = [' ', '\t', ';', '|', '&', '<', '>', '(', ')'];

#[derive(Clone, Copy, PartialEq)]
enum Context {
    SingleQuote,
    DoubleQuote,
    /// Inside `(...)` or `$(...)`.
    Commands,
    /// Inside `((...))` or `$((...))`. Each of the two brackets opens one.
    Arithmetic,
}

/// Follows the quotes and brackets of a script, line by line.
#[derive(Default)]
pub struct Nesting {
    /// What the lines so far have opened and not closed, innermost last.
    open: Vec<Context>,
}

impl Nesting {
    /// Whether a quote or a bracket is open.
    pub fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Takes the next line, and returns the words that will end the heredocs which it opens.
    pub fn terminators(&mut self, line: &str) -> Vec<String> {
        let mut terminators = Vec::new();
        let mut characters = line.char_indices();
        while let Some((index, character)) = characters.next() {
            let (before, rest) = line.split_at(index);
            let opens_substitution = character == '(' && before.ends_with('$');
            // The first arm that matches holds, so each context's catch-all hides the arms below it.
            match (self.open.last(), character) {
                (Some(Context::SingleQuote), '\'')
                | (Some(Context::DoubleQuote), '"')
                | (Some(Context::Commands | Context::Arithmetic), ')') => {
                    self.open.pop();
                }
                (Some(Context::SingleQuote), _) => {}
                (_, '\\') => {
                    let _escaped = characters.next();
                }
                (Some(Context::DoubleQuote), _) if !opens_substitution => {}
                (_, '\'') => self.open.push(Context::SingleQuote),
                (_, '"') => self.open.push(Context::DoubleQuote),
                (Some(Context::Arithmetic), '(') => self.open.push(Context::Arithmetic),
                (Some(Context::Arithmetic), _) => {}
                (_, '(') if rest.starts_with("((") => self.open.push(Context::Arithmetic),
                (_, '(') => self.open.push(Context::Commands),
                (_, '#') if before.is_empty() || before.ends_with(char::is_whitespace) => break,
                (_, '<') if !before.ends_with('<') => terminators.extend(terminator(rest)),
                _ => {}
            }
        }
        terminators
    }
}

/// If `text` begins with a heredoc's operator, as in `<<-'EOF'`, the word that will end it.
fn terminator(text: &str) -> Option<String> {
    let text = text
        .strip_prefix("<<")?
        .trim_start_matches('-')
        .trim_start();
    let word = match text.chars().next()? {
        quote @ ('\'' | '"') => text[1..].split(quote).next()?,
        _ => text.trim_start_matches('\\').split(WORD_ENDS).next()?,
    };
    (!word.is_empty()).then(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terminators(text: &str) -> Vec<String> {
        let mut nesting = Nesting::default();
        text.lines()
            .flat_map(|line| nesting.terminators(line))
            .collect()
    }

    #[test]
    fn heredocs_are_found_however_they_are_spelled() {
        assert_eq!(
            terminators("cat <<A <<-'B b' >f; cat<< \\C|wc"),
            ["A", "B b", "C"]
        );
        assert_eq!(terminators("git commit -m \"it's $(cat <<\"D\""), ["D"]);
        assert_eq!(
            terminators("echo $((1 << (2))) $# \\' # it's\ncat <<E"),
            ["E"]
        );
    }

    #[test]
    fn other_uses_of_the_operator_are_not() {
        for text in [
            "cat <<<a",
            "echo '<<a'",
            "echo \"\n1 << a\n\"",
            "((b = 1 << a))",
            "ls # <<a",
            "cat <<",
        ] {
            assert_eq!(terminators(text), [""; 0], "{text}");
        }
    }
}
