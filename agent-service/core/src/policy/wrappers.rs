//! Programs that start other programs, such as `sudo`, `xargs`, `find -exec` and `sh -c`.

use super::shell::Invocation;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];

/// A program whose arguments are its own options, then its own operands, then a command.
struct Wrapper {
    name: &'static str,
    /// How many operands come before the command, such as the host of `ssh`.
    operands: usize,
    /// The options that take the next word as their value, with spaces between them.
    options_with_value: &'static str,
}

const fn wrapper(name: &'static str, operands: usize, options_with_value: &'static str) -> Wrapper {
    Wrapper {
        name,
        operands,
        options_with_value,
    }
}

const SSH_OPTIONS: &str = "-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w";
const SUDO_OPTIONS: &str = "-u -g -C -D -h -p -R -T -U --user --group --chdir";

const WRAPPERS: [Wrapper; 20] = [
    wrapper("builtin", 0, ""),
    wrapper("busybox", 0, ""),
    wrapper("chroot", 1, "--userspec --groups"),
    wrapper("command", 0, ""),
    wrapper("coproc", 0, ""),
    wrapper("doas", 0, "-u -C"),
    wrapper("env", 0, "-u -C --unset --chdir"),
    wrapper("exec", 0, "-a"),
    wrapper("flock", 1, "-w -E --timeout"),
    wrapper("ionice", 0, "-c -n"),
    wrapper("nice", 0, "-n --adjustment"),
    wrapper("nohup", 0, ""),
    wrapper("setsid", 0, ""),
    wrapper("ssh", 1, SSH_OPTIONS),
    wrapper("stdbuf", 0, "-i -o -e"),
    wrapper("sudo", 0, SUDO_OPTIONS),
    wrapper("time", 0, "-f -o"),
    wrapper("timeout", 1, "-k -s --kill-after --signal"),
    wrapper("watch", 0, "-n --interval"),
    wrapper("xargs", 0, "-a -d -E -I -L -n -P -s --max-args --max-procs"),
];

impl Wrapper {
    fn takes_value(&self, option: &str) -> bool {
        let mut options = self.options_with_value.split_whitespace();
        options.any(|known| known == option)
    }
}

/// Something that a program starts.
pub enum Inner {
    /// A program and its arguments.
    Command(Vec<String>),
    /// Text that a shell will parse.
    Script(String),
}

/// What an invocation starts in turn.
pub fn inner(invocation: &Invocation) -> Vec<Inner> {
    let program = invocation.program();
    let arguments = invocation.arguments();
    match program {
        "eval" => vec![Inner::Script(arguments.join(" "))],
        "trap" => script_if_any(arguments.first()),
        // `command -v` only looks a program up.
        "command" if arguments.iter().any(|word| word.eq_ignore_ascii_case("-v")) => Vec::new(),
        "find" => find_commands(arguments),
        _ if SHELLS.contains(&program) || matches!(program, "su" | "runuser") => {
            script_if_any(command_option_value(arguments))
        }
        _ => match wrapped_command(program, arguments) {
            [] => Vec::new(),
            // These two join the words, and hand them to a shell.
            words if matches!(program, "ssh" | "watch") => vec![Inner::Script(words.join(" "))],
            // Its input adds operands that cannot be known.
            words if program == "xargs" => {
                vec![Inner::Command([words, &["{}".to_owned()]].concat())]
            }
            words => vec![Inner::Command(words.to_vec())],
        },
    }
}

fn script_if_any(script: Option<&String>) -> Vec<Inner> {
    match script {
        Some(script) => vec![Inner::Script(script.clone())],
        None => Vec::new(),
    }
}

/// The commands that `find` runs for its `-exec` and the like.
fn find_commands(arguments: &[String]) -> Vec<Inner> {
    let is_action =
        |word: &String| matches!(word.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir");
    let mut parts = arguments.split(is_action);
    let found = parts.next().and_then(only_name);
    let mut commands = Vec::new();
    for after_action in parts {
        let words = after_action
            .iter()
            .take_while(|word| *word != ";" && *word != "+");
        let words = words.map(|word| found.filter(|_| word == "{}").unwrap_or(word));
        commands.push(Inner::Command(words.cloned().collect()));
    }
    commands
}

/// The pattern that the name of all that these tests of `find` pass must match, if there is one.
fn only_name(tests: &[String]) -> Option<&String> {
    let widens = |word: &String| matches!(word.as_str(), "-o" | "-or" | "," | "!" | "-not");
    if tests.iter().any(widens) {
        return None;
    }
    tests.iter().skip_while(|word| *word != "-name").nth(1)
}

/// The script that a shell or `su` is given with `--command` or `-c`, which may be one of a group: `-lc`.
fn command_option_value(arguments: &[String]) -> Option<&String> {
    let is_command_option = |word: &str| {
        let is_short = word.starts_with('-') && !word.starts_with("--");
        word == "--command" || (is_short && word.contains('c'))
    };
    arguments
        .iter()
        .skip_while(|word| !is_command_option(word))
        .find(|word| !word.starts_with('-'))
}

/// The command among the arguments of one of the [`WRAPPERS`]. It is empty for any other program.
fn wrapped_command<'a>(program: &str, arguments: &'a [String]) -> &'a [String] {
    let Some(wrapper) = WRAPPERS.iter().find(|wrapper| wrapper.name == program) else {
        return &[];
    };
    let mut operands_left = wrapper.operands;
    let mut words = arguments;
    while let [word, rest @ ..] = words {
        if wrapper.takes_value(word) {
            words = rest.get(1..).unwrap_or_default();
        } else if word.starts_with('-') || is_assignment(word) {
            words = rest;
        } else if operands_left > 0 {
            operands_left -= 1;
            words = rest;
        } else {
            break;
        }
    }
    words
}

/// Whether it looks like `NAME=value`, which `env` and `sudo` take before the command.
fn is_assignment(word: &str) -> bool {
    word.split_once('=')
        .is_some_and(|(name, _)| !name.contains([' ', '/']))
}

/// Whether it takes its standard input for a script.
pub fn runs_its_input(invocation: &Invocation) -> bool {
    let program = invocation.program();
    let arguments = invocation.arguments();
    match program {
        "ssh" => wrapped_command(program, arguments).is_empty(),
        _ if SHELLS.contains(&program) => {
            let has_only_options = arguments.iter().all(|word| word.starts_with('-'));
            has_only_options || arguments.iter().any(|word| word == "-s")
        }
        _ => false,
    }
}
