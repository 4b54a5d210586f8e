//! A shell's exported variables: reading what `shell/bashrc` leaves at each prompt, and giving them to a new shell.

use std::{
    collections::BTreeMap,
    fs::OpenOptions,
    io::{self, BufRead, BufReader, Read},
    iter::Peekable,
    os::unix::{ffi::OsStrExt, fs::OpenOptionsExt},
    path::Path,
};

use bytes::Bytes;
use deckhand_workspace::Shell;

/// No program could be started with more.
const MAX_BYTES: u64 = 2 << 20;

/// The shell keeps these itself.
const SHELLS_OWN: [&str; 4] = ["OLDPWD", "PWD", "SHLVL", "_"];

pub type Variables = BTreeMap<String, Bytes>;

pub fn is_shell_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.bytes().all(is_allowed)
}

/// The file has the output of `declare -px`, up to a zero byte.
pub fn read(path: &Path) -> io::Result<Variables> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let mut text = Vec::new();
    BufReader::new(file.take(MAX_BYTES)).read_until(0, &mut text)?;
    if text.pop() != Some(0) {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut variables = parse(&text);
    variables.retain(|name, _| !SHELLS_OWN.contains(&name.as_str()));
    Ok(variables)
}

/// The script that gives a shell the folder and the variables of `shell`.
pub fn script(workdir: &Path, shell: &Shell) -> Vec<u8> {
    let quoted = |text: &[u8]| {
        let parts: Vec<_> = text.split(|byte| *byte == b'\'').collect();
        [b"'", &parts.join(&br"'\''"[..])[..], b"'\n"].concat()
    };
    let mut script = b"builtin cd -- ".to_vec();
    script.extend(quoted(workdir.join(&shell.folder).as_os_str().as_bytes()));
    for name in shell.unset.iter().filter(|name| is_shell_name(name)) {
        script.extend(format!("unset {name}\n").bytes());
    }
    for (name, value) in shell
        .exported
        .iter()
        .filter(|(name, _)| is_shell_name(name))
    {
        script.extend(format!("export {name}=").bytes());
        script.extend(quoted(value));
    }
    script
}

/// Each statement is `declare -x NAME="VALUE"`, or has `$'VALUE'`. Arrays, which no program is given, are left out.
fn parse(text: &[u8]) -> Variables {
    let mut variables = Variables::new();
    let mut bytes = text.iter().copied().peekable();
    while bytes.peek().is_some() {
        let statement = unquote_line(&mut bytes);
        let Some(equals) = statement.iter().position(|byte| *byte == b'=') else {
            continue;
        };
        let head = String::from_utf8_lossy(&statement[..equals]);
        if let ["declare", flags, name] = head.split(' ').collect::<Vec<_>>()[..]
            && !flags.contains(['a', 'A'])
            && is_shell_name(name)
        {
            let value = Bytes::copy_from_slice(&statement[equals + 1..]);
            variables.insert(name.to_owned(), value);
        }
    }
    variables
}

/// Takes the bytes up to a newline that is outside quotes.
fn unquote_line(bytes: &mut Peekable<impl Iterator<Item = u8>>) -> Vec<u8> {
    let mut line = Vec::new();
    while let Some(byte) = bytes.next().filter(|byte| *byte != b'\n') {
        if byte == b'"' {
            while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
                line.extend(if byte == b'\\' {
                    bytes.next()
                } else {
                    Some(byte)
                });
            }
        } else if byte == b'$' && bytes.next_if_eq(&b'\'').is_some() {
            while let Some(byte) = bytes.next().filter(|byte| *byte != b'\'') {
                line.extend(if byte == b'\\' {
                    unescape(bytes)
                } else {
                    Some(byte)
                });
            }
        } else {
            line.push(byte);
        }
    }
    line
}

/// What follows a backslash in `$'…'`, as bash writes it.
fn unescape(bytes: &mut impl Iterator<Item = u8>) -> Option<u8> {
    Some(match bytes.next()? {
        b'a' => 0x07,
        b'b' => 0x08,
        b'E' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        first @ b'0'..=b'3' => {
            let digits = [first, bytes.next()?, bytes.next()?];
            u8::from_str_radix(str::from_utf8(&digits).ok()?, 8).ok()?
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_byte_survives_a_shell_in_either_locale() {
        let mut shell = Shell::default();
        shell.exported.insert("ALL".to_owned(), (1..=255).collect());
        shell
            .exported
            .insert("TEXT".to_owned(), "it's \"é\" $HOME `x` \\".into());
        shell.exported.insert("EMPTY".to_owned(), Bytes::new());
        let mut commands = script(Path::new("/"), &shell);
        commands.extend(b"declare -ax LIST=('a\nb' c); export BARE; declare -px");
        for locale in ["C", "C.UTF-8"] {
            let mut bash = Command::new("bash");
            bash.env("LC_ALL", locale).arg("-c");
            let printed = bash
                .arg(std::ffi::OsStr::from_bytes(&commands))
                .output()
                .unwrap();
            let found = parse(&printed.stdout);
            for (name, value) in &shell.exported {
                assert_eq!(found.get(name), Some(value), "{name} in {locale}");
            }
            assert!(!found.contains_key("LIST") && !found.contains_key("BARE"));
        }
    }
}
