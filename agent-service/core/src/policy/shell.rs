//! The programs that a script would start, found with a real bash grammar.

use std::collections::BTreeSet;

use tree_sitter::{Node, Parser, Tree};

use super::wrappers::{self, Inner};

/// Of the syntax, and of scripts within scripts. It bounds the stack and the time.
const MAX_DEPTH: usize = 120;
const SCRIPT_DEPTH: usize = MAX_DEPTH / 10;

/// These bound the memory: the programs in a script, and the feeders or redirections of one of them.
const MAX_INVOCATIONS: usize = 20_000;
const MAX_WIDTH: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// With their quotes removed.
    pub words: Vec<String>,
    /// The programs before it in a pipeline, and those that it takes through `$(...)` or `<(...)`.
    pub fed_by: BTreeSet<String>,
    /// The files that it writes to with `>`.
    pub redirects: Vec<String>,
}

impl Invocation {
    pub fn program(&self) -> &str {
        self.words
            .first()
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default()
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

/// `None` if the script is too large or too deeply nested.
pub fn invocations(script: &str) -> Option<Vec<Invocation>> {
    let mut found = Vec::new();
    read(script, 0, &mut found).map(|()| found)
}

pub fn is_well_formed(script: &str) -> bool {
    parse(script).is_some_and(|tree| !tree.root_node().has_error())
}

fn parse(script: &str) -> Option<Tree> {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_bash::LANGUAGE.into())
        .ok()?;
    parser.parse(script, None)
}

fn read(script: &str, depth: usize, found: &mut Vec<Invocation>) -> Option<()> {
    Reader { script, found }.visit(parse(script)?.root_node(), depth)
}

struct Reader<'a> {
    script: &'a str,
    found: &'a mut Vec<Invocation>,
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

impl Reader<'_> {
    fn visit(&mut self, node: Node, depth: usize) -> Option<()> {
        let is_redirect = |child: &Node| child.kind().ends_with("_redirect");
        if depth > MAX_DEPTH
            || self.found.len() > MAX_INVOCATIONS
            || children(node).into_iter().filter(is_redirect).count() > MAX_WIDTH
        {
            return None;
        }
        match node.kind() {
            "command" => self.command(node, depth),
            "pipeline" => self.pipeline(node, depth),
            "redirected_statement" => self.redirected(node, depth),
            // `a && b && c` nests once for each command, so it is unrolled.
            "list" => {
                let mut pending = vec![node];
                while let Some(node) = pending.pop() {
                    match node.kind() {
                        "list" => pending.extend(children(node).into_iter().rev()),
                        _ => self.visit(node, depth + 1)?,
                    }
                }
                Some(())
            }
            _ => children(node)
                .into_iter()
                .try_for_each(|child| self.visit(child, depth + 1)),
        }
    }

    fn command(&mut self, node: Node, depth: usize) -> Option<()> {
        let (first, parts) = (self.found.len(), children(node));
        parts
            .iter()
            .try_for_each(|part| self.visit(*part, depth + 1))?;
        let (fed_by, own) = (self.programs(first)?, self.found.len());
        let (redirects, words): (Vec<_>, Vec<_>) = parts
            .into_iter()
            .partition(|part| part.kind().ends_with("_redirect"));
        let words = words
            .into_iter()
            .filter(|part| part.kind() != "variable_assignment");
        let words = words.map(|word| self.word(word)).collect();
        self.invoke(
            Invocation {
                words,
                fed_by,
                redirects: Vec::new(),
            },
            depth,
        )?;
        redirects
            .into_iter()
            .try_for_each(|redirect| self.redirect(redirect, own, depth))
    }

    /// Adds an invocation, and whatever it starts in turn.
    fn invoke(&mut self, invocation: Invocation, depth: usize) -> Option<()> {
        let (inner, fed_by) = (wrappers::inner(&invocation), invocation.fed_by.clone());
        self.found.push(invocation);
        inner.into_iter().try_for_each(|inner| match inner {
            _ if depth > MAX_DEPTH => None,
            Inner::Script(script) => read(&script, depth + SCRIPT_DEPTH, self.found),
            Inner::Command(words) => self.invoke(
                Invocation {
                    words,
                    fed_by: fed_by.clone(),
                    redirects: Vec::new(),
                },
                depth + 1,
            ),
        })
    }

    fn pipeline(&mut self, node: Node, depth: usize) -> Option<()> {
        let (mut upstream, mut echoed) = (BTreeSet::new(), None::<String>);
        for stage in children(node) {
            let first = self.found.len();
            self.visit(stage, depth + 1)?;
            self.found[first..]
                .iter_mut()
                .for_each(|invocation| invocation.fed_by.extend(upstream.iter().cloned()));
            upstream.extend(self.programs(first)?);
            if upstream.len() > MAX_WIDTH {
                return None;
            }
            let echo = self.found[first..]
                .last()
                .filter(|last| matches!(last.program(), "echo" | "printf"));
            let text = echo
                .and_then(|echo| echo.arguments().last())
                .map(|text| text.replace("\\n", "\n"));
            if let Some(input) = std::mem::replace(&mut echoed, text) {
                self.feed(&input, first, depth)?;
            }
        }
        Some(())
    }

    fn redirected(&mut self, node: Node, depth: usize) -> Option<()> {
        let (first, parts) = (self.found.len(), children(node));
        parts
            .iter()
            .try_for_each(|part| self.visit(*part, depth + 1))?;
        for part in parts {
            if part.kind() == "file_redirect"
                && children(part)
                    .iter()
                    .any(|file| file.kind() == "process_substitution")
            {
                let fed_by = self.programs(first)?;
                self.found[first..]
                    .iter_mut()
                    .for_each(|invocation| invocation.fed_by.extend(fed_by.iter().cloned()));
            }
            self.redirect(part, first, depth)?;
        }
        Some(())
    }

    /// Applies a redirection to the invocations from `first` on.
    fn redirect(&mut self, node: Node, first: usize, depth: usize) -> Option<()> {
        let parts = children(node);
        match node.kind() {
            "file_redirect" => {
                let mut words = parts
                    .iter()
                    .filter(|part| part.kind() != "file_descriptor")
                    .map(|part| self.word(*part));
                // The grammar gives the words after the file to the redirection, though they are arguments.
                let (file, arguments) = (words.next(), words.collect::<Vec<_>>());
                let mut invocation = self.found[first..].last().cloned().unwrap_or_default();
                invocation
                    .redirects
                    .extend(file.filter(|_| self.text(node).contains('>')));
                invocation.words.extend(arguments);
                self.found.push(invocation);
            }
            "herestring_redirect" => {
                self.feed(&self.word(*parts.last().unwrap_or(&node)), first, depth)?
            }
            "heredoc_redirect" => {
                for part in parts {
                    match part.kind() {
                        "heredoc_body" => {
                            self.feed(&self.script[part.byte_range()], first, depth)?
                        }
                        _ => self.redirect(part, first, depth)?,
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Text on standard input is a script if one of the invocations from `first` on runs what it reads.
    fn feed(&mut self, input: &str, first: usize, depth: usize) -> Option<()> {
        let is_run = self.found[first..].iter().any(wrappers::runs_its_input);
        if is_run {
            read(input, depth + SCRIPT_DEPTH, self.found)
        } else {
            Some(())
        }
    }

    fn programs(&self, first: usize) -> Option<BTreeSet<String>> {
        let names: BTreeSet<_> = self.found[first..]
            .iter()
            .map(|invocation| invocation.program().to_owned())
            .collect();
        (names.len() <= MAX_WIDTH).then_some(names)
    }

    fn text(&self, node: Node) -> &str {
        &self.script[node.byte_range()]
    }

    fn word(&self, node: Node) -> String {
        let text = self.text(node);
        let quoted = text.strip_prefix("$'").map_or_else(
            || text.to_owned(),
            |rest| format!("'{}", rest.replace("\\n", "\n")),
        );
        shlex::split(&quoted).map_or(quoted, |words| words.join(" "))
    }
}
