//! A session as an agent uses it, with the sequence numbers and the cursor kept for the test.

use std::{fs, path::PathBuf, sync::Arc};

use deckhand_proto::{dial::ExecutorClient, v1::*};

use crate::{Executor, until};

/// A duration, in seconds, that only a wait with no proof uses up.
pub const LONG: f64 = 40.0;

pub struct Terminal {
    pub executor: Arc<Executor>,
    pub client: ExecutorClient,
    pub session: OpenSessionResponse,
    /// Where the next read starts.
    pub cursor: u64,
    /// Goes into every request to send keys.
    pub trusts_signs: bool,
    /// The last sequence number that was used.
    sequence: u64,
}

impl Terminal {
    /// A terminal in an executor of its own.
    pub async fn start() -> Self {
        Executor::start(&[]).await.open().await
    }

    /// A terminal as the agent's default profile asks for it, in an executor with these flags.
    pub async fn for_a_model(flags: &[&str]) -> Self {
        let request = OpenSessionRequest {
            annotate_output: true,
            ..Default::default()
        };
        let executor = Executor::start(flags).await;
        let mut terminal = executor.try_open(request).await.unwrap();
        terminal.trusts_signs = true;
        terminal
    }

    /// Opens a session, and reads its first prompt.
    pub async fn open(
        executor: Arc<Executor>,
        mut client: ExecutorClient,
        request: OpenSessionRequest,
    ) -> tonic::Result<Self> {
        let session = client.open_session(request).await?.into_inner();
        let mut terminal = Self {
            executor,
            client,
            session,
            cursor: 0,
            trusts_signs: false,
            sequence: 0,
        };
        terminal.read().await;
        Ok(terminal)
    }

    pub fn id(&self) -> String {
        self.session.session_id.clone()
    }

    /// A request with the next sequence number.
    pub fn keys(&mut self, keystrokes: &str, duration_seconds: f64) -> SendKeysRequest {
        self.sequence += 1;
        SendKeysRequest {
            session_id: self.id(),
            sequence: self.sequence,
            keystrokes: keystrokes.to_owned(),
            duration_seconds,
            trust_signs: self.trusts_signs,
            ..Default::default()
        }
    }

    pub async fn try_send(&mut self, request: SendKeysRequest) -> tonic::Result<SendKeysResponse> {
        Ok(self.client.send_keys(request).await?.into_inner())
    }

    pub async fn send(&mut self, keystrokes: &str, duration: f64) -> SendKeysResponse {
        let request = self.keys(keystrokes, duration);
        self.try_send(request).await.unwrap()
    }

    /// A request for what is new.
    pub fn reading(&self) -> ReadOutputRequest {
        ReadOutputRequest {
            session_id: self.id(),
            cursor: self.cursor,
            ..Default::default()
        }
    }

    pub async fn try_read(
        &mut self,
        request: ReadOutputRequest,
    ) -> tonic::Result<ReadOutputResponse> {
        let output = self.client.read_output(request).await?.into_inner();
        self.cursor = output.next_cursor;
        Ok(output)
    }

    pub async fn read(&mut self) -> ReadOutputResponse {
        self.try_read(self.reading()).await.unwrap()
    }

    /// Types, waits for at most `duration`, and reads.
    pub async fn step(&mut self, keystrokes: &str, duration: f64) -> Step {
        let request = self.keys(keystrokes, duration);
        self.step_with(request).await
    }

    /// A step whose wait also ends at a pattern.
    pub async fn step_until(&mut self, keystrokes: &str, pattern: &str) -> Step {
        let request = SendKeysRequest {
            until: pattern.to_owned(),
            ..self.keys(keystrokes, LONG)
        };
        self.step_with(request).await
    }

    async fn step_with(&mut self, request: SendKeysRequest) -> Step {
        let duration = request.duration_seconds;
        let sent = self.try_send(request).await.unwrap();
        let output = self.read().await;
        Step {
            ended_by: sent.ended_by(),
            diversions: output.diversions,
            state: sent.state.unwrap(),
            typed: sent.typed,
            ended_early: sent.waited_seconds < duration,
            text: output.text,
            screen: output.screen,
            omitted_bytes: output.omitted_bytes,
        }
    }

    /// A step whose wait must end early.
    pub async fn run(&mut self, keystrokes: &str) -> Step {
        let step = self.step(keystrokes, LONG).await;
        assert!(
            step.ended_early,
            "the wait after {keystrokes:.200?} was whole: {step:#?}"
        );
        step
    }

    /// Types a command that goes on, and returns once `program` is the one that runs.
    pub async fn begin(&mut self, keystrokes: &str, program: &str) {
        let mut state = self.send(keystrokes, 0.05).await.state.unwrap();
        until(&format!("{program} runs"), async || {
            if state.activity() == Activity::Running && state.program == program {
                return true;
            }
            state = self.send("", 0.05).await.state.unwrap();
            false
        })
        .await;
    }

    /// Binds the session to `client`, and returns its last sequence number.
    pub async fn reattach(&self, client: &mut ExecutorClient, epoch: u64) -> tonic::Result<u64> {
        let request = ReattachRequest {
            session_id: self.id(),
            secret: self.session.secret.clone(),
            epoch,
        };
        Ok(client.reattach(request).await?.into_inner().last_sequence)
    }

    pub async fn close(&mut self) {
        let request = CloseSessionRequest {
            session_id: self.id(),
        };
        self.client.close_session(request).await.unwrap();
    }

    /// In the folder where the shell starts.
    pub fn path(&self, name: &str) -> PathBuf {
        self.executor.path("work").join(name)
    }

    pub fn file(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// The number on the line that a command writes to a file, once it is there.
    pub async fn pid_in(&self, name: &str) -> i32 {
        let is_written = async || self.path(name).exists() && self.file(name).ends_with('\n');
        until(&format!("{name} is written"), is_written).await;
        self.file(name).trim().parse().unwrap()
    }
}

/// How a wait ended, and what was read after it.
#[derive(Debug)]
pub struct Step {
    pub state: TerminalState,
    pub typed: bool,
    pub ended_early: bool,
    pub ended_by: WaitEnd,
    pub diversions: Vec<Diversion>,
    pub text: String,
    pub screen: Option<String>,
    pub omitted_bytes: u64,
}

impl Step {
    /// Asserts that these are whole lines of the text, in this order.
    #[track_caller]
    pub fn shows(&self, lines: &[&str]) -> &Self {
        let mut rest = self.text.lines();
        for line in lines {
            assert!(
                rest.any(|shown| shown == *line),
                "no line {line:?} in its place: {self:#?}"
            );
        }
        self
    }

    #[track_caller]
    pub fn mentions(&self, part: &str) -> &Self {
        assert!(self.text.contains(part), "no {part:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn lacks(&self, part: &str) -> &Self {
        assert!(!self.text.contains(part), "{part:?} is shown: {self:#?}");
        self
    }

    #[track_caller]
    pub fn has_on_screen(&self, part: &str) -> &Self {
        let screen = self.screen.as_ref();
        let is_shown = screen.is_some_and(|screen| screen.contains(part));
        assert!(is_shown, "no {part:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn is_at_prompt(&self, exit_code: i32) -> &Self {
        assert_eq!(self.state.activity(), Activity::AtPrompt, "{self:#?}");
        assert_eq!(self.state.exit_code, Some(exit_code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn waits_in(&self, program: &str) -> &Self {
        assert_eq!(
            self.state.activity(),
            Activity::WaitingForInput,
            "{self:#?}"
        );
        assert_eq!(self.state.program, program, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn ended_at(&self, end: WaitEnd) -> &Self {
        assert_eq!(self.ended_by, end, "{self:#?}");
        self
    }

    /// Asserts that the wait lasted its whole duration.
    #[track_caller]
    pub fn was_whole(&self) -> &Self {
        assert!(!self.ended_early, "the wait ended early: {self:#?}");
        self
    }
}
