//! The task that owns a pane. It takes requests one at a time, types, and decides when a wait is over.
//! With nothing to type and no one waiting it sets no timer, so an idle session costs no CPU.

use std::{
    collections::{HashSet, VecDeque},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use deckhand_proto::{MAX_KEYSTROKE_BYTES, keys::Keys};
use tokio::sync::{mpsc, oneshot};

use super::{
    Error, Output, SendKeys, Sent,
    home::Home,
    pace::Pace,
    pane::Pane,
    proof::{Probe, Prober, State},
    typist::Typist,
    wait::{Answer, Wait},
};
use crate::{kernel::Evidence, output::Excerpt, tmux::commands};

/// How many results are kept for callers that repeat a sequence number.
const REMEMBERED: usize = 1024;

/// Start-up files that ask a question or run another shell bring no mark; after this long none is expected.
const MARK_TIMEOUT: Duration = Duration::from_millis(500);

/// A shell whose start-up files take longer is used as it is.
const START_TIMEOUT: Duration = Duration::from_secs(8);

const MAX_HELD_BYTES: usize = 4 * MAX_KEYSTROKE_BYTES;

pub enum Request {
    Send(SendKeys, Answer),
    Read {
        cursor: u64,
        max_bytes: usize,
        answer: oneshot::Sender<Result<Output, Error>>,
    },
    Interrupt(oneshot::Sender<Result<(), Error>>),
    LastSequence(oneshot::Sender<Result<u64, Error>>),
}

pub struct Terminal {
    pane: Pane,
    home: Arc<Home>,
    prober: Prober,
    folds_heredocs: bool,
    typist: Typist,
    wait: Option<Wait>,
    results: VecDeque<(u64, Sent)>,
    /// The shell exited and no caller has been told.
    unreported_exit: Option<Option<i32>>,
    /// The processes that there were when keys were last typed.
    known: HashSet<i32>,
    /// When keys were first typed since the terminal last wanted input.
    busy_since: Option<Instant>,
    /// The last state that was proved, with the output count that it holds for.
    proved: Option<(State, u64)>,
    /// How many prompts had been drawn at the last answer.
    prompts_answered: u64,
    pace: Pace,
}

impl Terminal {
    /// Returns once the shell is at its first prompt.
    pub async fn start(
        pane: Pane,
        home: Arc<Home>,
        prober: Prober,
        folds_heredocs: bool,
    ) -> io::Result<Self> {
        let mut terminal = Self {
            pane,
            home,
            prober,
            folds_heredocs,
            typist: Typist::default(),
            wait: None,
            results: VecDeque::new(),
            unreported_exit: None,
            known: HashSet::new(),
            busy_since: None,
            proved: None,
            prompts_answered: 0,
            pace: Pace::new(),
        };
        terminal.await_first_prompt().await?;
        Ok(terminal)
    }

    async fn await_first_prompt(&mut self) -> io::Result<()> {
        let began = Instant::now();
        while began.elapsed() < START_TIMEOUT {
            if self.pane.shell_exit().is_some() {
                return Err(io::Error::other(
                    "the shell exited as it started; check its start-up files",
                ));
            }
            self.pace.note_output(
                self.pane.link.bytes_seen,
                self.pane.link.emulator.prompts(),
                false,
            );
            let may_be_ready =
                self.pane.link.emulator.mark().is_some() || began.elapsed() > MARK_TIMEOUT;
            if self.pace.take_probe() && may_be_ready && self.prove(Duration::ZERO).await?.1 {
                break;
            }
            tokio::time::timeout_at(self.pace.next_probe.into(), self.pane.listen())
                .await
                .unwrap_or(Ok(()))?;
        }
        self.prompts_answered = self.pane.link.emulator.prompts();
        Ok(())
    }

    /// The pid of the pane's first process.
    pub fn keeper(&self) -> i32 {
        self.pane.pid
    }

    /// Serves requests until tmux fails.
    pub async fn run(&mut self, requests: &mut mpsc::Receiver<Request>) -> io::Result<()> {
        loop {
            let next_probe = self.is_watchful().then_some(self.pace.next_probe);
            let alarm = self
                .wait
                .as_ref()
                .map(Wait::next_check)
                .into_iter()
                .chain(next_probe)
                .min();
            tokio::select! {
                heard = self.pane.listen() => heard?,
                Some(request) = requests.recv() => self.serve(request).await?,
                () = tokio::time::sleep_until(alarm.unwrap_or(self.pace.next_probe).into()), if alarm.is_some() => {}
            }
            while self.advance().await? {
                // A flood may keep this going, and must not keep out the call that would stop it.
                if let Ok(request) = requests.try_recv() {
                    self.serve(request).await?;
                }
            }
        }
    }

    async fn serve(&mut self, request: Request) -> io::Result<()> {
        // A caller that has gone needs no answer.
        match request {
            Request::Send(keys, answer) => self.send(keys, answer).await?,
            Request::Read {
                cursor,
                max_bytes,
                answer,
            } => drop(answer.send(self.read(cursor, max_bytes).await?)),
            Request::LastSequence(answer) => drop(answer.send(Ok(self.last_sequence()))),
            Request::Interrupt(answer) => {
                let is_idle =
                    matches!(self.state().await?, State::AtPrompt { .. }) && self.typist.is_done();
                self.end_wait(None).await?;
                if !is_idle {
                    self.begin_typing(&Keys::Byte(0x03));
                    self.type_more().await?;
                }
                drop(answer.send(Ok(())));
            }
        }
        Ok(())
    }

    fn last_sequence(&self) -> u64 {
        let answered = self.results.back().map(|(sequence, _)| *sequence);
        self.wait
            .as_ref()
            .map(|wait| wait.sequence)
            .or(answered)
            .unwrap_or(0)
    }

    async fn send(&mut self, keys: SendKeys, answer: Answer) -> io::Result<()> {
        if let Some(wait) = self
            .wait
            .as_mut()
            .filter(|wait| wait.sequence == keys.sequence)
        {
            wait.answers.push(answer);
            return Ok(());
        }
        let last = self.last_sequence();
        if keys.sequence <= last {
            let known = self
                .results
                .iter()
                .rev()
                .find(|(sequence, _)| *sequence == keys.sequence);
            drop(
                answer.send(
                    known
                        .map(|(_, sent)| sent.clone())
                        .ok_or(Error::StaleSequence { last }),
                ),
            );
            return Ok(());
        } else if self.typist.held_bytes() + keys.keystrokes.len() > MAX_HELD_BYTES {
            drop(answer.send(Err(Error::TooMuchTypedAhead(MAX_HELD_BYTES))));
            return Ok(());
        }
        self.end_wait(None).await?;
        let mut wait = Wait::new(&keys, answer);
        if let Some(exit_code) = self.unreported_exit.take() {
            // These keys were meant for a shell with another folder and other variables.
            wait.typed = false;
            self.wait = Some(wait);
            return self.end_wait(Some(State::ShellExited { exit_code })).await;
        }
        if keys.keystrokes.is_empty() {
            // With nothing at work there is nothing whose end could be proved: the caller wants time to pass.
            wait.may_end_early &= self.busy_since.is_some();
        } else {
            self.known = self.pane.processes().pids();
            self.begin_typing(&Keys::parse(&keys.keystrokes));
        }
        self.pace.probe_now();
        self.wait = Some(wait);
        Ok(())
    }

    fn begin_typing(&mut self, keys: &Keys) {
        let heredocs = &mut self.pane.link.emulator.transcript().heredocs;
        match keys {
            Keys::Text(text) if self.folds_heredocs => heredocs.typed(text),
            Keys::Byte(b'\r' | b'\n') if self.folds_heredocs => heredocs.typed("\n"),
            _ => {}
        }
        self.typist.push(keys);
        self.busy_since.get_or_insert_with(Instant::now);
        self.proved = None;
    }

    /// Does what is due, and says whether more may be due at once.
    async fn advance(&mut self) -> io::Result<bool> {
        if let Some(exit_code) = self.pane.shell_exit() {
            return self.replace_shell(exit_code).await.map(|()| true);
        }
        let heard = self.pane.link.bytes_seen;
        self.pace.note_output(
            heard,
            self.pane.link.emulator.prompts(),
            !self.typist.is_done(),
        );
        if self.is_watchful() && self.pace.take_probe() {
            if self.typist.is_done() {
                self.try_to_end_early().await?
            } else {
                self.type_more().await?
            }
        }
        if let Some(wait) = self
            .wait
            .as_ref()
            .filter(|wait| wait.next_check() <= Instant::now())
        {
            let (is_over, state) = (wait.deadline <= Instant::now(), self.state().await?);
            if self.pane.shell_exit().is_some() {
                return Ok(true);
            } else if is_over
                || self
                    .wait
                    .as_mut()
                    .is_some_and(|wait| wait.is_overrun_by(&state))
            {
                self.end_wait(Some(state)).await?;
            }
        }
        Ok(self.pane.link.bytes_seen != heard || (self.is_watchful() && self.pace.is_hurried()))
    }

    /// Whether anything hangs on what the processes are doing.
    fn is_watchful(&self) -> bool {
        !self.typist.is_done() || self.wait.as_ref().is_some_and(|wait| wait.may_end_early)
    }

    async fn type_more(&mut self) -> io::Result<()> {
        if self.typist.type_next(&mut self.pane, self.prober).await? {
            self.pace.note_typing();
            self.wait
                .iter_mut()
                .for_each(|wait| wait.note_typing(!self.typist.is_done()));
        }
        Ok(())
    }

    async fn try_to_end_early(&mut self) -> io::Result<()> {
        let (probe, proved) = self
            .prove(self.wait.as_ref().map_or(Duration::MAX, Wait::time_left))
            .await?;
        if proved && probe.tree.has_new_background(self.pane.pid, &self.known) {
            self.wait
                .iter_mut()
                .for_each(|wait| wait.may_end_early = false);
        } else if proved {
            self.end_wait(Some(probe.state(&self.pane, Duration::ZERO)))
                .await?;
        } else if self.pace.is_hurried() {
            // The shortest pause there is, and one that lets the shell run.
            self.pane.link.round_trip().await?;
        }
        Ok(())
    }

    async fn prove(&mut self, horizon: Duration) -> io::Result<(Probe, bool)> {
        let (probe, proved) = self.prober.prove(&mut self.pane, horizon).await?;
        if proved && self.typist.is_done() {
            let state = probe.state(&self.pane, Duration::ZERO);
            let is_new_prompt = self.pane.link.emulator.prompts() != self.prompts_answered;
            if matches!(state, State::AtPrompt { .. }) && is_new_prompt {
                self.pane.link.emulator.transcript().heredocs.close();
            }
            self.proved = Some((state, self.pane.link.bytes_seen));
        }
        Ok((probe, proved))
    }

    /// The best account of the terminal now. Nothing is cut short by it, so it needs no proof.
    async fn state(&mut self) -> io::Result<State> {
        if let Some((state, _)) = self
            .proved
            .as_ref()
            .filter(|(_, seen)| *seen == self.pane.link.bytes_seen)
        {
            return Ok(state.clone());
        }
        // A reader whose timer is this long is an editor waiting for a key, not a program at work.
        let (probe, _) = self.prove(Duration::from_secs(1)).await?;
        if !matches!(probe.evidence, Evidence::Reading { .. }) {
            self.pane.link.round_trip().await?;
        }
        let busy_for = self
            .busy_since
            .map_or(Duration::ZERO, |since| since.elapsed());
        Ok(if self.typist.is_done() {
            probe.state(&self.pane, busy_for)
        } else {
            probe.running(&self.pane, busy_for)
        })
    }

    /// Answers everyone who waits, with `state` or else the present one.
    async fn end_wait(&mut self, state: Option<State>) -> io::Result<()> {
        let Some(wait) = self.wait.take() else {
            return Ok(());
        };
        let mut state = match state {
            Some(state) => state,
            None => self.state().await?,
        };
        let prompts = self.pane.link.emulator.prompts();
        if let State::AtPrompt { exit_code } = &mut state
            && std::mem::replace(&mut self.prompts_answered, prompts) == prompts
        {
            *exit_code = None;
        }
        if !matches!(state, State::Running { .. }) && self.typist.is_done() {
            self.busy_since = None;
        }
        if self.results.len() == REMEMBERED {
            self.results.pop_front();
        }
        self.results.push_back(wait.answer(state));
        Ok(())
    }

    async fn replace_shell(&mut self, exit_code: Option<i32>) -> io::Result<()> {
        (self.typist, self.busy_since, self.proved) = Default::default();
        self.pane.replace_shell(&self.home).await?;
        self.await_first_prompt().await?;
        self.pane
            .link
            .emulator
            .transcript()
            .note_shell_exit(exit_code);
        self.unreported_exit = self.wait.is_none().then_some(exit_code);
        self.end_wait(Some(State::ShellExited { exit_code })).await
    }

    async fn read(&mut self, cursor: u64, max_bytes: usize) -> io::Result<Result<Output, Error>> {
        if let Err(error) = self.pane.link.emulator.transcript().check(cursor) {
            return Ok(Err(error.into()));
        }
        let mut state = self.state().await?;
        if let Some(exit_code) = self.pane.shell_exit() {
            self.replace_shell(exit_code).await?;
        }
        let emulator = &mut self.pane.link.emulator;
        emulator.seal();
        if matches!(state, State::AtPrompt { .. }) && self.typist.is_done() {
            emulator.transcript().heredocs.forget();
        }
        let unread = emulator.transcript().read(cursor);
        if let Some(exit_code) = unread.shell_exit {
            (state, self.unreported_exit) = (State::ShellExited { exit_code }, None);
        }
        let mut screen = None;
        if emulator.is_full_screen() || unread.text.is_empty() {
            let rows = self
                .pane
                .link
                .call(&[commands::capture_screen(self.pane.link.pane)])
                .await?;
            let rows = self
                .pane
                .link
                .emulator
                .transcript()
                .hide_secret(rows.trim_end());
            screen = Some(Excerpt::from(rows.as_str()).cut(max_bytes).0);
        }
        let room = max_bytes
            .saturating_sub(screen.as_ref().map_or(0, String::len))
            .max(max_bytes / 4);
        let (text, omitted_bytes) = unread.text.cut(room);
        Ok(Ok(Output {
            text,
            omitted_bytes,
            next_cursor: unread.next_cursor,
            screen,
            state,
        }))
    }
}
