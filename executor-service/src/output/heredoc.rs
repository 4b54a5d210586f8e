//! Folds the shell's echo of a heredoc into one line.
//!
//! A line is folded only if it is the very line that was typed, in its turn, behind the shell's `>`, after
//! the line that opened the heredoc. So this works in nested shells, and leaves lookalikes alone.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{excerpt::Excerpt, syntax::Nesting};

/// How many typed lines may be passed over when other output has garbled their echo.
const LOOKAHEAD: usize = 3;

/// Bounds on what is remembered of text that may never be echoed.
const MAX_EXPECTED: usize = 1 << 18;
const MAX_TYPED_LINE_BYTES: usize = 2 << 20;

enum Expected {
    Opener(String),
    Body(u64),
    Terminator(u64),
}

#[derive(Default)]
pub struct EchoFilter {
    typed_line: String,
    nesting: Nesting,
    /// Of the heredocs that the typed text has opened and not yet closed.
    terminators: VecDeque<String>,
    expected: VecDeque<Expected>,
    folded: usize,
    /// The session's shell is asking for the rest of a command.
    pub is_continuing: bool,
}

impl EchoFilter {
    pub fn typed(&mut self, text: &str) {
        for piece in text.split_inclusive(['\n', '\r']) {
            self.typed_line.push_str(piece);
            if piece.ends_with(['\n', '\r']) {
                let line = std::mem::take(&mut self.typed_line);
                self.typed_whole_line(line.trim_end_matches(['\n', '\r']));
            }
        }
        if self.expected.len() > MAX_EXPECTED || self.typed_line.len() > MAX_TYPED_LINE_BYTES {
            *self = Self {
                folded: self.folded,
                ..Self::default()
            };
        }
    }

    fn typed_whole_line(&mut self, line: &str) {
        match self.terminators.front() {
            Some(word) if line.trim_start_matches('\t') == word => {
                self.terminators.pop_front();
                self.expected.push_back(Expected::Terminator(digest(line)));
            }
            Some(_) => self.expected.push_back(Expected::Body(digest(line))),
            None => {
                self.terminators = self.nesting.terminators(line).into();
                if !self.terminators.is_empty() {
                    self.expected
                        .push_back(Expected::Opener(visible(line).collect()));
                }
            }
        }
    }

    /// The shell has drawn a new prompt, so no line and no heredoc is being typed.
    pub fn close(&mut self) {
        (self.typed_line, self.nesting, self.terminators) = Default::default();
    }

    /// Every echo that was going to come has been passed.
    pub fn forget(&mut self) {
        self.terminators.clear();
        self.expected = VecDeque::new();
    }

    /// Writes `line` to `out`, unless it is folded.
    pub fn pass(&mut self, line: &str, out: &mut Excerpt) {
        if let Some(front) = self.expected.front() {
            if !matches!(front, Expected::Opener(_)) && self.fold(line, out) {
                return;
            }
            if line.contains("<<") {
                self.find_opener(line);
            }
        }
        self.flush(out);
        out.push(line);
    }

    fn find_opener(&mut self, line: &str) {
        let line: String = visible(line).collect();
        let opens =
            |typed: &Expected| matches!(typed, Expected::Opener(opener) if line.ends_with(opener));
        if let Some(index) = self.expected.iter().position(opens) {
            self.expected.drain(..=index);
            // With no end typed and no shell asking for one, this may be `<<` in a REPL whose prompt is `>`.
            if !self.is_continuing
                && !self
                    .expected
                    .iter()
                    .any(|typed| matches!(typed, Expected::Terminator(_)))
            {
                self.forget();
            }
        }
    }

    fn fold(&mut self, line: &str, out: &mut Excerpt) -> bool {
        let Some(echoed) = line.strip_prefix('>').map(digest) else {
            return false;
        };
        let matches = |typed: &Expected| matches!(typed, Expected::Body(d) | Expected::Terminator(d) if *d == echoed);
        let Some(index) = self.expected.iter().take(LOOKAHEAD).position(matches) else {
            return false;
        };
        self.folded += 1;
        if matches!(
            self.expected.drain(..=index).next_back(),
            Some(Expected::Terminator(_))
        ) {
            self.flush(out);
        }
        true
    }

    pub fn flush(&mut self, out: &mut Excerpt) {
        match std::mem::take(&mut self.folded) {
            0 => {}
            1 => out.push("> [heredoc: 1 line as typed]\n"),
            lines => out.push(&format!("> [heredoc: {lines} lines as typed]\n")),
        }
    }
}

/// Readline echoes a tab as spaces and pads wide characters at the margin, so white space does not count.
fn visible(line: &str) -> impl Iterator<Item = char> {
    line.chars().filter(|character| !character.is_whitespace())
}

fn digest(line: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    visible(line).for_each(|character| character.hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(typed: &str, printed: &str) -> String {
        let (mut filter, mut out) = (EchoFilter::default(), Excerpt::default());
        filter.typed(typed);
        printed
            .split_inclusive('\n')
            .for_each(|line| filter.pass(line, &mut out));
        filter.flush(&mut out);
        out.cut(10_000).0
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
