//! Where a service is.

use std::{fmt, path::PathBuf, str::FromStr};

/// `unix:PATH`, `HOST:PORT` or `exec:COMMAND`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    Tcp(String),
    /// A shell command that speaks gRPC on its standard input and output.
    Exec(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an address; write unix:PATH, HOST:PORT or exec:COMMAND")]
pub struct BadAddress(String);

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let is_host_and_port = |(host, port): (&str, &str)| {
            !host.is_empty() && !host.contains(['/', '@', ' ']) && port.parse::<u16>().is_ok()
        };
        match text.split_once(':') {
            Some(("unix", path)) if !path.is_empty() => Ok(Self::Unix(path.into())),
            Some(("exec", command)) if !command.trim().is_empty() => {
                Ok(Self::Exec(command.to_owned()))
            }
            _ if text.rsplit_once(':').is_some_and(is_host_and_port) => {
                Ok(Self::Tcp(text.to_owned()))
            }
            _ => Err(BadAddress(text.to_owned())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(host_and_port) => f.write_str(host_and_port),
            Self::Exec(command) => write!(f, "exec:{command}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_parse() {
        for text in [
            "unix:/a b/c.sock",
            "host:1",
            "[::1]:7070",
            "exec:ssh h deckhand-executor stdio",
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "host",
            "http://host:1",
            "unix:",
            "exec: ",
            ":80",
            "host:99999",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
