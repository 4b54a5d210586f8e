//! Finds the programs that a script would start, with a real bash grammar.
//!
//! 1. tree-sitter parses the script, and a [`Visitor`] walks the tree.
//! 2. Each simple command becomes an [`Invocation`], after those in its substitutions.
//! 3. What a wrapper starts, such as `sudo rm` or `sh -c '...'`, becomes an invocation too. So does a script
//!    that a shell is given on its standard input.
//! 4. Pipelines and redirections add to the invocations that were found inside them.
//!
//! The invocations are kept in one list, in order. So those inside a node are the ones from `first` on,
//! where `first` is the length that the list had before the node was visited.

use std::collections::BTreeSet;

use tree_sitter::{Node, Parser, Tree};

use super::wrappers::{self, Inner};

/// How deeply the syntax may nest. This bounds the stack and the time.
const MAX_DEPTH: usize = 120;

/// What a script within a script adds to the depth, since it has to be parsed afresh.
const SCRIPT_DEPTH: usize = MAX_DEPTH / 10;

/// The most programs in a script. With [`MAX_WIDTH`], this bounds the memory.
const MAX_INVOCATIONS: usize = 20_000;

/// The most programs that may feed one program, and the most redirections that it may have.
const MAX_WIDTH: usize = 64;

/// The script is past one of the limits above.
#[derive(Debug, thiserror::Error)]
#[error("the command is too large, or nested too deeply, to be checked")]
pub struct TooComplex;

/// One start of a program.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// The program and its arguments, with their quotes removed.
    pub words: Vec<String>,
    /// The programs before it in a pipeline, and those that it takes through `$(...)` or `<(...)`.
    pub fed_by: BTreeSet<String>,
    /// The files that it writes to with `>`.
    pub redirects: Vec<String>,
}

impl Invocation {
    fn new(words: Vec<String>, fed_by: BTreeSet<String>) -> Self {
        Self {
            words,
            fed_by,
            redirects: Vec::new(),
        }
    }

    /// The program's name, without its folder.
    pub fn program(&self) -> &str {
        let path = self.words.first().map_or("", String::as_str);
        path.rsplit_once('/').map_or(path, |(_, name)| name)
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }

    /// What it prints, roughly, if it is `echo` or `printf`.
    fn echoed_text(&self) -> Option<String> {
        if !matches!(self.program(), "echo" | "printf") {
            return None;
        }
        Some(self.arguments().last()?.replace("\\n", "\n"))
    }
}

pub fn invocations(script: &str) -> Result<Vec<Invocation>, TooComplex> {
    let mut found = Vec::new();
    visit_script(script, 0, &mut found)?;
    Ok(found)
}

/// Whether the script is bash with no syntax error.
pub fn is_well_formed(script: &str) -> bool {
    parse(script).is_some_and(|tree| !tree.root_node().has_error())
}

fn parse(script: &str) -> Option<Tree> {
    let bash = tree_sitter_bash::LANGUAGE.into();
    let mut parser = Parser::new();
    parser.set_language(&bash).ok()?;
    parser.parse(script, None)
}

fn visit_script(script: &str, depth: usize, found: &mut Vec<Invocation>) -> Result<(), TooComplex> {
    let tree = parse(script).ok_or(TooComplex)?;
    let mut visitor = Visitor { script, found };
    visitor.visit(tree.root_node(), depth)
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

fn is_redirect(node: &Node) -> bool {
    node.kind().ends_with("_redirect")
}

/// Whether it is a redirection such as `< <(curl ...)`.
fn redirects_to_process(node: Node) -> bool {
    let is_process = |target: &Node| target.kind() == "process_substitution";
    node.kind() == "file_redirect" && children(node).iter().any(is_process)
}

/// Walks the syntax tree of one script.
struct Visitor<'a> {
    script: &'a str,
    /// The invocations so far, with those of the scripts around this one.
    found: &'a mut Vec<Invocation>,
}

impl<'a> Visitor<'a> {
    fn visit(&mut self, node: Node, depth: usize) -> Result<(), TooComplex> {
        if depth > MAX_DEPTH || self.found.len() > MAX_INVOCATIONS {
            return Err(TooComplex);
        }
        if children(node).into_iter().filter(is_redirect).count() > MAX_WIDTH {
            return Err(TooComplex);
        }
        match node.kind() {
            "command" => self.visit_command(node, depth),
            "pipeline" => self.visit_pipeline(node, depth),
            "redirected_statement" => self.visit_redirected(node, depth),
            "list" => self.visit_list(node, depth),
            "subshell" if self.follows_a_word(node) => Ok(()),
            _ => self.visit_each(&children(node), depth + 1),
        }
    }

    /// Brackets just after a name are a call in some other language, as in `print(reboot)`, and no bash.
    fn follows_a_word(&self, node: Node) -> bool {
        let before = &self.script[..node.start_byte()];
        let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
        let word = before.rsplit(|character| !is_in_name(character)).next();
        let is_keyword =
            |word| ["if", "then", "elif", "else", "while", "until", "do", "time"].contains(&word);
        word.is_some_and(|word| !word.is_empty() && !is_keyword(word))
    }

    fn visit_each(&mut self, nodes: &[Node], depth: usize) -> Result<(), TooComplex> {
        for node in nodes {
            self.visit(*node, depth)?;
        }
        Ok(())
    }

    /// In the grammar, `a && b && c` nests once for each command. It is unrolled, so as not to count as deep.
    fn visit_list(&mut self, list: Node, depth: usize) -> Result<(), TooComplex> {
        let mut pending = vec![list];
        while let Some(node) = pending.pop() {
            match node.kind() {
                "list" => pending.extend(children(node).into_iter().rev()),
                _ => self.visit(node, depth + 1)?,
            }
        }
        Ok(())
    }

    fn visit_command(&mut self, command: Node, depth: usize) -> Result<(), TooComplex> {
        let parts = children(command);
        let first_substituted = self.found.len();
        self.visit_each(&parts, depth + 1)?;
        let fed_by = self.programs_from(first_substituted)?;

        let words = parts
            .iter()
            .filter(|part| !is_redirect(part) && part.kind() != "variable_assignment")
            .map(|part| self.unquoted(*part))
            .collect();
        let first_own = self.found.len();
        self.add_invocation(Invocation::new(words, fed_by), depth)?;

        for redirect in parts.into_iter().filter(is_redirect) {
            self.apply_redirect(redirect, first_own, depth)?;
        }
        Ok(())
    }

    /// Adds an invocation, and whatever it starts in turn.
    fn add_invocation(&mut self, invocation: Invocation, depth: usize) -> Result<(), TooComplex> {
        let started = wrappers::inner(&invocation);
        let fed_by = invocation.fed_by.clone();
        self.found.push(invocation);
        for inner in started {
            if depth > MAX_DEPTH {
                return Err(TooComplex);
            }
            match inner {
                Inner::Script(script) => visit_script(&script, depth + SCRIPT_DEPTH, self.found)?,
                Inner::Command(words) => {
                    let wrapped = Invocation::new(words, fed_by.clone());
                    self.add_invocation(wrapped, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn visit_pipeline(&mut self, pipeline: Node, depth: usize) -> Result<(), TooComplex> {
        let mut upstream = BTreeSet::new();
        // What the stage before this one prints, where that is known.
        let mut input: Option<String> = None;
        for stage in children(pipeline) {
            let first = self.found.len();
            self.visit(stage, depth + 1)?;
            self.add_feeders(&upstream, first);
            upstream.extend(self.programs_from(first)?);
            if upstream.len() > MAX_WIDTH {
                return Err(TooComplex);
            }
            let output = self.found[first..].last().and_then(Invocation::echoed_text);
            if let Some(input) = &input {
                self.give_input(input, first, depth)?;
            }
            input = output;
        }
        Ok(())
    }

    fn visit_redirected(&mut self, statement: Node, depth: usize) -> Result<(), TooComplex> {
        let parts = children(statement);
        let first = self.found.len();
        self.visit_each(&parts, depth + 1)?;
        for part in parts {
            if redirects_to_process(part) {
                let programs = self.programs_from(first)?;
                self.add_feeders(&programs, first);
            }
            self.apply_redirect(part, first, depth)?;
        }
        Ok(())
    }

    /// If `node` is a redirection, applies it to the invocations from `first` on.
    fn apply_redirect(&mut self, node: Node, first: usize, depth: usize) -> Result<(), TooComplex> {
        let parts = children(node);
        match node.kind() {
            "file_redirect" => self.apply_file_redirect(node, &parts, first),
            "herestring_redirect" => {
                let input = self.unquoted(*parts.last().unwrap_or(&node));
                self.give_input(&input, first, depth)?;
            }
            "heredoc_redirect" => {
                for part in parts {
                    match part.kind() {
                        "heredoc_body" => self.give_input(self.text(part), first, depth)?,
                        _ => self.apply_redirect(part, first, depth)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds a copy of the last invocation from `first` on, with the file that it is redirected to.
    fn apply_file_redirect(&mut self, redirect: Node, parts: &[Node], first: usize) {
        let mut invocation = self.found[first..].last().cloned().unwrap_or_default();
        let mut words = parts
            .iter()
            .filter(|part| part.kind() != "file_descriptor")
            .map(|part| self.unquoted(*part));
        let file = words.next();
        if self.text(redirect).contains('>') {
            invocation.redirects.extend(file);
        }
        // The grammar gives the words after the file to the redirection, though they are arguments.
        invocation.words.extend(words);
        self.found.push(invocation);
    }

    /// Text on standard input is a script if one of the invocations from `first` on runs what it reads.
    fn give_input(&mut self, input: &str, first: usize, depth: usize) -> Result<(), TooComplex> {
        if self.found[first..].iter().any(wrappers::runs_its_input) {
            visit_script(input, depth + SCRIPT_DEPTH, self.found)?;
        }
        Ok(())
    }

    /// Notes that the invocations from `first` on take the output of `programs`.
    fn add_feeders(&mut self, programs: &BTreeSet<String>, first: usize) {
        for invocation in &mut self.found[first..] {
            invocation.fed_by.extend(programs.iter().cloned());
        }
    }

    /// The programs of the invocations from `first` on.
    fn programs_from(&self, first: usize) -> Result<BTreeSet<String>, TooComplex> {
        let programs: BTreeSet<String> = self.found[first..]
            .iter()
            .map(|invocation| invocation.program().to_owned())
            .collect();
        if programs.len() > MAX_WIDTH {
            return Err(TooComplex);
        }
        Ok(programs)
    }

    fn text(&self, node: Node) -> &'a str {
        &self.script[node.byte_range()]
    }

    /// A word without its quotes, or as it stands if they do not balance.
    fn unquoted(&self, word: Node) -> String {
        let text = self.text(word);
        // shlex does not know `$'...'`. Of its escapes only `\n` matters here, since that ends a command.
        let quoted = match text.strip_prefix("$'") {
            Some(rest) => format!("'{}", rest.replace("\\n", "\n")),
            None => text.to_owned(),
        };
        match shlex::split(&quoted) {
            Some(words) => words.join(" "),
            None => quoted,
        }
    }
}
