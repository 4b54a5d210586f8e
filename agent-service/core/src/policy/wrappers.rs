//! Programs that start other programs.

use super::shell::Invocation;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];

/// Each program's options that take a value, and how many operands come before the command.
const WRAPPERS: [(&str, &str, usize); 20] = [
    ("builtin", "", 0),
    ("busybox", "", 0),
    ("chroot", "--userspec --groups", 1),
    ("command", "", 0),
    ("coproc", "", 0),
    ("doas", "-u -C", 0),
    ("env", "-u -C --unset --chdir", 0),
    ("exec", "-a", 0),
    ("flock", "-w -E --timeout", 1),
    ("ionice", "-c -n", 0),
    ("nice", "-n --adjustment", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    (
        "ssh",
        "-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w",
        1,
    ),
    ("stdbuf", "-i -o -e", 0),
    (
        "sudo",
        "-u -g -C -D -h -p -R -T -U --user --group --chdir",
        0,
    ),
    ("time", "-f -o", 0),
    ("timeout", "-k -s --kill-after --signal", 1),
    ("watch", "-n --interval", 0),
    ("xargs", "-a -d -E -I -L -n -P -s --max-args --max-procs", 0),
];

pub enum Inner {
    Command(Vec<String>),
    Script(String),
}

/// What an invocation starts in turn.
pub fn inner(invocation: &Invocation) -> Vec<Inner> {
    let (program, arguments) = (invocation.program(), invocation.arguments());
    match program {
        "eval" => vec![Inner::Script(arguments.join(" "))],
        "trap" => arguments
            .first()
            .cloned()
            .map(Inner::Script)
            .into_iter()
            .collect(),
        "command" if arguments.iter().any(|word| word.eq_ignore_ascii_case("-v")) => Vec::new(),
        "find" => {
            let actions = arguments
                .split(|word| matches!(word.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir"));
            let command = |words: &[String]| {
                words
                    .iter()
                    .take_while(|word| *word != ";")
                    .cloned()
                    .collect()
            };
            actions
                .skip(1)
                .map(|words| Inner::Command(command(words)))
                .collect()
        }
        _ if SHELLS.contains(&program) || matches!(program, "su" | "runuser") => {
            let is_c = |word: &String| {
                word == "--command"
                    || word.starts_with('-') && !word.starts_with("--") && word.contains('c')
            };
            let script = arguments
                .iter()
                .skip_while(|word| !is_c(word))
                .find(|word| !word.starts_with('-'));
            script.cloned().map(Inner::Script).into_iter().collect()
        }
        _ => match wrapped(program, arguments) {
            [] => Vec::new(),
            words if matches!(program, "ssh" | "watch") => vec![Inner::Script(words.join(" "))],
            words => vec![Inner::Command(words.to_vec())],
        },
    }
}

fn wrapped<'a>(program: &str, mut words: &'a [String]) -> &'a [String] {
    let Some(&(_, valued, mut operands)) = WRAPPERS.iter().find(|(name, ..)| *name == program)
    else {
        return &[];
    };
    while let [word, rest @ ..] = words {
        words = match word {
            _ if valued.split_whitespace().any(|option| option == word) => {
                rest.get(1..).unwrap_or_default()
            }
            _ if word.starts_with('-')
                || word
                    .split_once('=')
                    .is_some_and(|(name, _)| !name.contains([' ', '/'])) =>
            {
                rest
            }
            _ if operands == 0 => break,
            _ => {
                operands -= 1;
                rest
            }
        };
    }
    words
}

/// Whether it takes its standard input for a script.
pub fn runs_its_input(invocation: &Invocation) -> bool {
    let (program, arguments) = (invocation.program(), invocation.arguments());
    match program {
        "ssh" => wrapped(program, arguments).is_empty(),
        _ if SHELLS.contains(&program) => {
            arguments.iter().all(|word| word.starts_with('-'))
                || arguments.iter().any(|word| word == "-s")
        }
        _ => false,
    }
}
