//! Folds the shell's echo of a heredoc into one line.
//!
//! 1. As text is typed, the lines that open, fill and end its heredocs are queued as expected echoes.
//! 2. When the output shows an opening line, the queue moves on to that heredoc's body.
//! 3. Each output line that is the shell's `>` and the next expected line is counted, and not shown.
//! 4. At the heredoc's end, or at any other output, one line with the count is written in their place.
//!
//! Only what was typed is folded, and only in its turn. So this works in nested shells, and leaves output
//! that looks like an echo alone.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    mem,
};

use super::{excerpt::Excerpt, syntax::Nesting};

/// How many expected lines an echo is compared with, in case other output has garbled those before it.
const LOOKAHEAD_LINES: usize = 3;

/// Bounds on what is remembered of text that may never be echoed.
const MAX_EXPECTED_LINES: usize = 1 << 18;
const MAX_TYPED_LINE_BYTES: usize = 2 << 20;

const LINE_ENDS: [char; 2] = ['\n', '\r'];

/// A typed line whose echo has not come yet.
enum Expected {
    /// The line with the `<<`, without its white space. It is kept as text, since its echo follows a prompt.
    Opener(String),
    Body {
        digest: u64,
        /// The least white space that its echo has, if its tabs arrived as text.
        least_spaces: usize,
    },
    Terminator {
        digest: u64,
    },
}

impl Expected {
    fn is_opener(&self) -> bool {
        matches!(self, Self::Opener(_))
    }

    fn is_terminator(&self) -> bool {
        matches!(self, Self::Terminator { .. })
    }

    fn is_echoed_as(&self, echoed_digest: u64, spaces: usize) -> bool {
        match *self {
            Self::Opener(_) => false,
            Self::Body {
                digest,
                least_spaces,
            } => digest == echoed_digest && spaces >= least_spaces,
            Self::Terminator { digest } => digest == echoed_digest,
        }
    }
}

#[derive(Default)]
pub struct EchoFilter {
    /// What has been typed since the last newline.
    typed_line: String,
    nesting: Nesting,
    /// The words that will end the heredocs which the typed text has opened and not yet closed.
    terminators: VecDeque<String>,
    expected: VecDeque<Expected>,
    /// How many lines have been folded since the count was last written.
    folded_lines: usize,
    /// The session's shell is asking for the rest of a command.
    pub is_continuing: bool,
}

impl EchoFilter {
    pub fn note_typed(&mut self, text: &str) {
        for piece in text.split_inclusive(LINE_ENDS) {
            self.typed_line.push_str(piece);
            if piece.ends_with(LINE_ENDS) {
                let line = mem::take(&mut self.typed_line);
                self.note_typed_line(line.trim_end_matches(LINE_ENDS));
            }
        }
        if self.expected.len() > MAX_EXPECTED_LINES || self.typed_line.len() > MAX_TYPED_LINE_BYTES
        {
            *self = Self {
                folded_lines: self.folded_lines,
                ..Self::default()
            };
        }
    }

    fn note_typed_line(&mut self, line: &str) {
        let Some(terminator) = self.terminators.front() else {
            self.terminators = self.nesting.terminators(line).into();
            if !self.terminators.is_empty() {
                let opener = visible(line).collect();
                self.expected.push_back(Expected::Opener(opener));
            }
            return;
        };
        let digest = digest(line);
        if line.trim_start_matches('\t') == terminator {
            self.terminators.pop_front();
            self.expected.push_back(Expected::Terminator { digest });
        } else {
            let least_spaces = if line.contains('\t') { spaces(line) } else { 0 };
            self.expected.push_back(Expected::Body {
                digest,
                least_spaces,
            });
        }
    }

    /// For when the shell has drawn a new prompt: no line, quote or heredoc is open any more.
    pub fn forget_open_input(&mut self) {
        self.typed_line = String::new();
        self.nesting = Nesting::default();
        self.terminators = VecDeque::new();
    }

    /// For when every echo that was going to come has come.
    pub fn forget_expected(&mut self) {
        self.terminators.clear();
        self.expected = VecDeque::new();
    }

    /// Says whether a line of output is folded. If not, the caller writes it to `out` next.
    pub fn fold(&mut self, line: &str, out: &mut Excerpt) -> bool {
        if let Some(next) = self.expected.front() {
            let is_in_heredoc = !next.is_opener();
            if is_in_heredoc && let Some(index) = self.position_of_echo(line) {
                self.fold_through(index, out);
                return true;
            }
            if line.contains("<<") {
                self.skip_past_opener(line);
            }
        }
        self.flush(out);
        false
    }

    /// Which of the next few expected lines this one is the echo of.
    fn position_of_echo(&self, line: &str) -> Option<usize> {
        let echo = line.strip_prefix('>')?;
        let echo = echo.strip_prefix(' ').unwrap_or(echo);
        let echoed = digest(echo);
        let mut candidates = self.expected.iter().take(LOOKAHEAD_LINES);
        candidates.position(|expected| expected.is_echoed_as(echoed, spaces(echo)))
    }

    /// Folds the echo of the expected line at `index`, and gives up on those before it.
    fn fold_through(&mut self, index: usize, out: &mut Excerpt) {
        let ends_heredoc = self.expected[index].is_terminator();
        self.expected.drain(..=index);
        self.folded_lines += 1;
        if ends_heredoc {
            self.flush(out);
        }
    }

    /// If `line` is the echo of an opening line, that heredoc's body is expected next.
    fn skip_past_opener(&mut self, line: &str) {
        let line: String = visible(line).collect();
        let is_echoed = |expected: &Expected| match expected {
            Expected::Opener(opener) => line.ends_with(opener),
            _ => false,
        };
        let Some(index) = self.expected.iter().position(is_echoed) else {
            return;
        };
        self.expected.drain(..=index);
        // With no end typed and no shell asking for one, this may be `<<` in a REPL whose prompt is `>`.
        if !self.is_continuing && !self.expected.iter().any(Expected::is_terminator) {
            self.forget_expected();
        }
    }

    /// Writes the line that stands for those folded so far.
    pub fn flush(&mut self, out: &mut Excerpt) {
        match self.folded_lines {
            0 => {}
            1 => out.push("> [heredoc: 1 line as typed]\n"),
            lines => out.push(&format!("> [heredoc: {lines} lines as typed]\n")),
        }
        self.folded_lines = 0;
    }
}

/// Readline echoes a tab as spaces and pads wide characters at the margin, so white space does not count.
fn visible(line: &str) -> impl Iterator<Item = char> {
    line.chars().filter(|character| !character.is_whitespace())
}

fn spaces(line: &str) -> usize {
    line.matches([' ', '\t']).count()
}

fn digest(line: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    for character in visible(line) {
        character.hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(typed: &str, printed: &str) -> String {
        let mut echoes = EchoFilter::default();
        let mut out = Excerpt::default();
        echoes.note_typed(typed);
        for line in printed.split_inclusive('\n') {
            if !echoes.fold(line, &mut out) {
                out.push(line);
            }
        }
        echoes.flush(&mut out);
        let (text, _omitted_bytes) = out.cut(10_000, None);
        text
    }

    #[test]
    fn the_echo_is_folded_and_the_same_text_as_output_is_not() {
        let typed = "sed 's/^/> /' <<-'E F'\n\ta\nb\nE F\n";
        let printed = "$ sed 's/^/> /' <<-'E F'\n>       a\n> b\n> E F\n> a\n> b\n";
        assert_eq!(
            shown(typed, printed),
            "$ sed 's/^/> /' <<-'E F'\n> [heredoc: 3 lines as typed]\n> a\n> b\n"
        );
    }

    #[test]
    fn a_line_that_lost_its_tab_is_not_said_to_be_as_typed() {
        let shown = shown("cat <<E\n\tcc x\nE\n", "$ cat <<E\n> cc x\n> E\n");
        assert_eq!(shown, "$ cat <<E\n> cc x\n> [heredoc: 1 line as typed]\n");
    }

    #[test]
    fn other_continuation_lines_stay() {
        let printed = "$ for i in $((1<<2)); do\n> cat <<<x\n> done\n";
        assert_eq!(
            shown("for i in $((1<<2)); do\ncat <<<x\ndone\n", printed),
            printed
        );
    }

    #[test]
    fn a_repl_with_the_same_prompt_is_left_alone() {
        let printed = "> x <<- 5\n> print(x)\n[1] 5\n";
        assert_eq!(shown("x <<- 5\nprint(x)\n", printed), printed);
    }

    #[test]
    fn output_in_the_middle_of_an_echo_stays() {
        let shown = shown(
            "cat >f <<E\na\nb\nc\nE\n",
            "$ cat >f <<E\n> a\n> tick\nb\n> c\n> E\n",
        );
        assert!(
            shown.contains("> tick\nb\n> [heredoc: 2 lines as typed]\n"),
            "{shown}"
        );
    }
}
