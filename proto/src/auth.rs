//! Named bearer tokens, and the check that stands before every RPC but health.

use std::{
    fs,
    sync::{Arc, Mutex, PoisonError, RwLock},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use subtle::ConstantTimeEq;
use tonic::{Request, Status, service::Interceptor};

use crate::{flags, reason::Reason};

/// A shorter token could be guessed.
const MIN_TOKEN_BYTES: usize = 16;

/// The name of the token that a request came with.
#[derive(Clone, Debug)]
pub struct Caller(pub String);

impl Caller {
    /// With no tokens, only the owner of the socket or the process can call.
    pub fn of<T>(request: &Request<T>) -> String {
        request
            .extensions()
            .get::<Self>()
            .map_or("local", |caller| &caller.0)
            .to_owned()
    }
}

struct Token {
    name: String,
    secret: String,
    window: Mutex<RateWindow>,
}

impl Token {
    fn parse(line: &str) -> anyhow::Result<Self> {
        let (name, secret) = split(line);
        let is_printable = secret.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            secret.len() >= MIN_TOKEN_BYTES && is_printable,
            "a token needs at least {MIN_TOKEN_BYTES} printable ASCII characters; make one with \
             `openssl rand -hex 32`"
        );
        Ok(Self {
            name: name.to_owned(),
            secret: secret.to_owned(),
            window: Mutex::new(RateWindow::new()),
        })
    }
}

/// The calls made in the current second.
struct RateWindow {
    began: Instant,
    calls: u32,
}

impl RateWindow {
    fn new() -> Self {
        Self {
            began: Instant::now(),
            calls: 0,
        }
    }
}

/// Lets in the holders of its tokens, each at a limited rate. With no tokens it lets in everyone.
#[derive(Clone, Default)]
pub struct Gate {
    /// `None` lets in everyone.
    tokens: Option<Arc<RwLock<Arc<Vec<Token>>>>>,
    calls_per_second: Option<u32>,
    /// The lines that are not from a file, and the file's path.
    sources: Option<Arc<(String, String)>>,
}

impl Gate {
    /// Reads `NAME:TOKEN` lines. A line with no name is named `default`.
    pub fn parse(lines: &str, calls_per_second: Option<u32>) -> anyhow::Result<Self> {
        let tokens = parse_tokens(lines)?;
        Ok(Self {
            tokens: (!tokens.is_empty()).then(|| Arc::new(RwLock::new(Arc::new(tokens)))),
            calls_per_second,
            sources: None,
        })
    }

    /// Says where its lines came from, for [`Self::read_file`]. A pipe cannot be read again.
    pub(crate) fn set_sources(&mut self, fixed_lines: String, path: String) {
        if fs::metadata(&path).is_ok_and(|found| found.is_file()) {
            self.sources = Some(Arc::new((fixed_lines, path)));
        }
    }

    /// Its lines as they are now, if it has a file of them. This blocks.
    pub fn read_file(&self) -> Option<Result<String, String>> {
        let (fixed_lines, path) = self.sources.as_deref()?;
        Some(flags::text_file(path).map(|lines| format!("{fixed_lines}\n{lines}")))
    }

    /// Puts other tokens in place of those that it has. If there are none, it lets in nobody.
    pub fn replace(&self, lines: &str) -> anyhow::Result<()> {
        let new = Arc::new(parse_tokens(lines)?);
        if let Some(tokens) = &self.tokens {
            *tokens.write().unwrap_or_else(PoisonError::into_inner) = new;
        }
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.tokens.is_none()
    }

    /// The name and the secret of a token, given as `TOKEN` or `NAME:TOKEN`.
    pub fn identify(&self, offered: &str) -> Option<(String, String)> {
        let tokens = self.tokens();
        let (_, secret) = split(offered);
        let token = find(&tokens, secret.as_bytes())?;
        Some((token.name.clone(), token.secret.clone()))
    }

    /// A name has two while one replaces the other.
    pub fn secrets_of(&self, name: &str) -> Vec<String> {
        let tokens = self.tokens();
        let named = tokens.iter().filter(|token| token.name == name);
        named.map(|token| token.secret.clone()).collect()
    }

    fn tokens(&self) -> Arc<Vec<Token>> {
        let Some(tokens) = &self.tokens else {
            return Arc::default();
        };
        tokens
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn count_call(&self, token: &Token) -> Result<(), Status> {
        let Some(limit) = self.calls_per_second else {
            return Ok(());
        };
        let mut window = token.window.lock().unwrap_or_else(PoisonError::into_inner);
        if window.began.elapsed() >= Duration::from_secs(1) {
            *window = RateWindow::new();
        }
        window.calls = window.calls.saturating_add(1);
        if window.calls > limit {
            let message = format!(
                "over the limit of {limit} calls a second for the token {}",
                token.name
            );
            return Err(Reason::RATE_LIMITED.status(message));
        }
        Ok(())
    }
}

fn parse_tokens(lines: &str) -> anyhow::Result<Vec<Token>> {
    let lines = lines.lines().map(str::trim);
    let given = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let tokens: anyhow::Result<_> = given.map(Token::parse).collect();
    tokens.context("cannot use the tokens")
}

/// Every token is compared, so the time taken does not tell which one came close.
fn find<'a>(tokens: &'a [Token], offered: &[u8]) -> Option<&'a Token> {
    let is_offered = |token: &&Token| token.secret.as_bytes().ct_eq(offered).into();
    let matching: Vec<_> = tokens.iter().filter(is_offered).collect();
    matching.first().copied()
}

/// Splits `NAME:TOKEN`, so that one line serves both a server and its client.
pub(crate) fn split(line: &str) -> (&str, &str) {
    let (name, secret) = line.split_once(':').unwrap_or(("default", line));
    (name.trim(), secret.trim())
}

impl Interceptor for Gate {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if self.is_open() {
            return Ok(request);
        }
        let header = request
            .metadata()
            .get("authorization")
            .map(|value| value.as_bytes());
        let offered = header
            .and_then(|value| value.strip_prefix(b"Bearer "))
            .ok_or_else(|| {
                Status::unauthenticated(
                    "this service needs a token; pass --token or set DECKHAND_TOKEN",
                )
            })?;
        let tokens = self.tokens();
        let token = find(&tokens, offered)
            .ok_or_else(|| Status::unauthenticated("the token is not accepted"))?;
        self.count_call(token)?;
        request.extensions_mut().insert(Caller(token.name.clone()));
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(gate: &mut Gate, token: &str) -> Result<String, Status> {
        let mut request = Request::new(());
        request
            .metadata_mut()
            .insert("authorization", format!("Bearer {token}").parse().unwrap());
        gate.call(request).map(|request| Caller::of(&request))
    }

    #[test]
    fn a_token_names_its_caller() {
        let mut gate =
            Gate::parse("# team\nci: 0123456789abcdef\n\nfedcba9876543210\n", None).unwrap();
        assert_eq!(call(&mut gate, "0123456789abcdef").unwrap(), "ci");
        assert_eq!(call(&mut gate, "fedcba9876543210").unwrap(), "default");
        assert!(call(&mut gate, "0123456789abcde").is_err());
        assert!(gate.call(Request::new(())).is_err());
    }

    #[test]
    fn a_short_token_is_refused_without_being_shown() {
        let error = format!("{:#}", Gate::parse("ci:hunter2", None).err().unwrap());
        assert!(error.contains("16") && !error.contains("hunter2"));
    }

    #[test]
    fn calls_past_the_rate_are_refused_by_name() {
        let mut gate = Gate::parse("ci:0123456789abcdef", Some(2)).unwrap();
        let refusal = (0..100)
            .find_map(|_| call(&mut gate, "0123456789abcdef").err())
            .unwrap();
        assert!(
            Reason::RATE_LIMITED.is(&refusal) && refusal.message().contains("2 calls a second")
        );
    }
}
