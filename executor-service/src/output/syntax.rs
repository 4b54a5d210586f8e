//! Just enough of the shell's syntax to tell the `<<` of a heredoc from one in a string, a sum or a comment.

#[derive(Clone, Copy, PartialEq)]
enum Open {
    SingleQuote,
    DoubleQuote,
    Commands,
    Arithmetic,
}

/// What the lines so far have opened and not closed.
#[derive(Default)]
pub struct Nesting(Vec<Open>);

impl Nesting {
    /// Takes the next line, and returns the words that will end the heredocs which it opens.
    pub fn terminators(&mut self, line: &str) -> Vec<String> {
        let (mut words, mut characters) = (Vec::new(), line.char_indices());
        while let Some((index, character)) = characters.next() {
            let (before, rest) = line.split_at(index);
            match (self.0.last(), character) {
                (Some(Open::SingleQuote), '\'')
                | (Some(Open::DoubleQuote), '"')
                | (Some(Open::Commands | Open::Arithmetic), ')') => _ = self.0.pop(),
                (Some(Open::SingleQuote), _) => {}
                (_, '\\') => _ = characters.next(),
                (Some(Open::DoubleQuote), _) if !(character == '(' && before.ends_with('$')) => {}
                (_, '\'') => self.0.push(Open::SingleQuote),
                (_, '"') => self.0.push(Open::DoubleQuote),
                (Some(Open::Arithmetic), '(') => self.0.push(Open::Arithmetic),
                (Some(Open::Arithmetic), _) => {}
                (_, '(') if rest.starts_with("((") => self.0.push(Open::Arithmetic),
                (_, '(') => self.0.push(Open::Commands),
                (_, '#') if before.is_empty() || before.ends_with(char::is_whitespace) => break,
                (_, '<') if !before.ends_with('<') => {
                    words.extend(rest.strip_prefix("<<").and_then(terminator))
                }
                _ => {}
            }
        }
        words
    }
}

fn terminator(after_operator: &str) -> Option<String> {
    let text = after_operator.trim_start_matches('-').trim_start();
    let word = match text.chars().next()? {
        quote @ ('\'' | '"') => text[1..].split(quote).next()?,
        _ => text
            .trim_start_matches('\\')
            .split([' ', '\t', ';', '|', '&', '<', '>', '(', ')'])
            .next()?,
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
