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
    pane::Pane,
    proof::{Judge, Look, State},
    typist::Typist,
    wait::{Answer, Wait},
};
use crate::{
    kernel::Evidence,
    output::{Excerpt, Mark},
    tmux::commands,
};

/// How many results are kept for callers that repeat a sequence number.
const REMEMBERED: usize = 1024;

/// A program can begin to read without printing, so a wait looks again and again, less often with time.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const SLOWEST_LOOK: Duration = Duration::from_millis(50);

/// The shell prints its prompt just before it reads, so the look that a prompt brings may come too soon.
const LOOKS_AFTER_A_PROMPT: u8 = 3;

/// A shell whose start-up files take longer is used as it is.
const START_TIMEOUT: Duration = Duration::from_secs(8);

const MAX_HELD_BYTES: usize = 4 * MAX_KEYSTROKE_BYTES;

pub enum Request {
    Send(SendKeys, Answer),
    Read { cursor: u64, max_bytes: usize, answer: oneshot::Sender<Result<Output, Error>> },
    Interrupt(oneshot::Sender<Result<(), Error>>),
    LastSequence(oneshot::Sender<Result<u64, Error>>),
}

pub struct Terminal {
    pane: Pane,
    home: Arc<Home>,
    judge: Judge,
    folds_heredocs: bool,
    typist: Typist,
    wait: Option<Wait>,
    results: VecDeque<(u64, Sent)>,
    /// The shell exited and no caller has been told.
    unreported_exit: Option<Option<i32>>,
    /// The processes that there were when keys were last typed.
    known: HashSet<i32>,
    /// When keys were last typed, and when they first were since the terminal last wanted input.
    typed_at: Instant,
    busy_since: Option<Instant>,
    /// The last state that was proved, with the output count that it holds for.
    proved: Option<(State, u64)>,
    /// The prompt counts at the last answer and at the last look.
    prompts_answered: u64,
    prompts_looked_at: u64,
    quick_looks: u8,
    next_look: Instant,
    /// When output or typing last made it likely that things had changed.
    stirred: (Instant, u64),
}

impl Terminal {
    /// Returns once the shell is at its first prompt.
    pub async fn start(pane: Pane, home: Arc<Home>, judge: Judge, folds_heredocs: bool) -> io::Result<Self> {
        let now = Instant::now();
        let mut terminal = Self {
            pane,
            home,
            judge,
            folds_heredocs,
            typist: Typist::default(),
            wait: None,
            results: VecDeque::new(),
            unreported_exit: None,
            known: HashSet::new(),
            typed_at: now,
            busy_since: None,
            proved: None,
            prompts_answered: 0,
            prompts_looked_at: 0,
            quick_looks: 0,
            next_look: now,
            stirred: (now, 0),
        };
        terminal.await_first_prompt().await?;
        Ok(terminal)
    }

    async fn await_first_prompt(&mut self) -> io::Result<()> {
        let began = Instant::now();
        while began.elapsed() < START_TIMEOUT {
            if self.pane.shell_exit().await?.is_some() {
                return Err(io::Error::other("the shell exited as it started; check its start-up files"));
            }
            // Start-up files that ask a question or run another shell bring no mark.
            let has_mark = self.pane.link.emulator.mark().is_some();
            if (has_mark || began.elapsed() > 10 * SLOWEST_LOOK) && self.prove(Duration::ZERO).await?.1 {
                break;
            }
            let pause = if has_mark { FIRST_LOOK } else { SLOWEST_LOOK };
            tokio::time::timeout(pause, self.pane.link.listen()).await.unwrap_or(Ok(()))?;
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
            let alarm = match &self.wait {
                Some(wait) if !wait.may_end_early && self.typist.is_done() => Some(wait.next_check()),
                Some(wait) => Some(wait.next_check().min(self.next_look)),
                None => (!self.typist.is_done()).then_some(self.next_look),
            };
            tokio::select! {
                heard = self.pane.link.listen() => heard?,
                Some(request) = requests.recv() => self.serve(request).await?,
                () = tokio::time::sleep_until(alarm.unwrap_or(self.next_look).into()), if alarm.is_some() => {}
            }
            while self.advance().await? {}
        }
    }

    async fn serve(&mut self, request: Request) -> io::Result<()> {
        // A caller that has gone needs no answer.
        match request {
            Request::Send(keys, answer) => self.send(keys, answer).await?,
            Request::Read { cursor, max_bytes, answer } => {
                drop(answer.send(self.read(cursor, max_bytes).await?))
            }
            Request::LastSequence(answer) => drop(answer.send(Ok(self.last_sequence()))),
            Request::Interrupt(answer) => {
                let is_idle = matches!(self.state().await?, State::AtPrompt { .. }) && self.typist.is_done();
                self.end_wait(None).await?;
                if !is_idle {
                    self.begin_typing(&Keys::Byte(0x03));
                    self.typist.type_next(&mut self.pane, self.judge).await?;
                }
                drop(answer.send(Ok(())));
            }
        }
        Ok(())
    }

    fn last_sequence(&self) -> u64 {
        let answered = self.results.back().map(|(sequence, _)| *sequence);
        self.wait.as_ref().map(|wait| wait.sequence).or(answered).unwrap_or(0)
    }

    async fn send(&mut self, keys: SendKeys, answer: Answer) -> io::Result<()> {
        if let Some(wait) = self.wait.as_mut().filter(|wait| wait.sequence == keys.sequence) {
            wait.answers.push(answer);
            return Ok(());
        }
        let last = self.last_sequence();
        if keys.sequence <= last {
            let known = self.results.iter().rev().find(|(sequence, _)| *sequence == keys.sequence);
            drop(answer.send(known.map(|(_, sent)| sent.clone()).ok_or(Error::StaleSequence { last })));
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
        self.next_look = Instant::now();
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
        if let Some(exit_code) = self.pane.shell_exit().await? {
            return self.replace_shell(exit_code).await.map(|()| true);
        }
        let now = Instant::now();
        if self.stirred.1 != self.pane.link.bytes_seen {
            self.stirred = (now, self.pane.link.bytes_seen);
            self.next_look =
                self.next_look.min(now + if self.typist.is_done() { 2 * FIRST_LOOK } else { FIRST_LOOK });
        }
        let emulator = &self.pane.link.emulator;
        if std::mem::replace(&mut self.prompts_looked_at, emulator.prompts()) != emulator.prompts() {
            self.quick_looks = LOOKS_AFTER_A_PROMPT;
        }
        let is_due = now >= self.next_look;
        if is_due {
            self.next_look = now + ((now - self.stirred.0) / 4).clamp(FIRST_LOOK, SLOWEST_LOOK);
        }
        if !self.typist.is_done() {
            if is_due && self.typist.type_next(&mut self.pane, self.judge).await? {
                (self.typed_at, self.stirred.0, self.next_look) = (now, now, Instant::now() + FIRST_LOOK);
                self.wait.iter_mut().for_each(|wait| wait.note_typing(!self.typist.is_done()));
                return Ok(true);
            }
        } else if (is_due || self.quick_looks > 0) && self.try_to_end_early().await? {
            return Ok(true);
        }
        let Some(wait) = self.wait.as_ref().filter(|wait| wait.next_check() <= now) else { return Ok(false) };
        let is_over = wait.deadline <= now;
        let state = self.state().await?;
        if is_over || self.wait.as_mut().is_some_and(|wait| wait.is_overrun_by(&state)) {
            self.end_wait(Some(state)).await?;
        }
        Ok(true)
    }

    /// Says whether it spoke to tmux, and so may have heard something new.
    async fn try_to_end_early(&mut self) -> io::Result<bool> {
        let is_quick = self.quick_looks > 0;
        self.quick_looks = self.quick_looks.saturating_sub(1);
        let Some(wait) = self.wait.as_ref().filter(|wait| wait.may_end_early) else { return Ok(false) };
        let (look, proved) = self.prove(wait.deadline.saturating_duration_since(self.typed_at)).await?;
        if !proved {
            if is_quick {
                self.pane.link.round_trip().await?;
            }
            return Ok(is_quick || matches!(look.evidence, Evidence::Reading { .. }));
        }
        if look.tree.has_new_background(self.pane.pid, &self.known) {
            self.wait.iter_mut().for_each(|wait| wait.may_end_early = false);
        } else {
            self.end_wait(Some(look.state(&self.pane, Duration::ZERO))).await?;
        }
        Ok(true)
    }

    async fn prove(&mut self, horizon: Duration) -> io::Result<(Look, bool)> {
        let (look, proved) = self.judge.prove(&mut self.pane, horizon).await?;
        if proved && self.typist.is_done() {
            let state = look.state(&self.pane, Duration::ZERO);
            if matches!(state, State::AtPrompt { .. }) {
                self.pane.link.emulator.transcript().heredocs.close();
            }
            (self.proved, self.quick_looks) = (Some((state, self.pane.link.bytes_seen)), 0);
        }
        Ok((look, proved))
    }

    /// The best account of the terminal now. Nothing is cut short by it, so it needs no proof.
    async fn state(&mut self) -> io::Result<State> {
        if let Some((state, _)) = self.proved.as_ref().filter(|(_, seen)| *seen == self.pane.link.bytes_seen)
        {
            return Ok(state.clone());
        }
        // A reader whose timer is this long is an editor waiting for a key, not a program at work.
        let (look, _) = self.prove(Duration::from_secs(1)).await?;
        if !matches!(look.evidence, Evidence::Reading { .. }) {
            self.pane.link.round_trip().await?;
        }
        Ok(look.state(&self.pane, self.busy_since.map_or(Duration::ZERO, |since| since.elapsed())))
    }

    /// Answers everyone who waits, with `state` or else the present one.
    async fn end_wait(&mut self, state: Option<State>) -> io::Result<()> {
        let Some(wait) = self.wait.take() else { return Ok(()) };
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
        self.pane.link.emulator.transcript().note_shell_exit(exit_code);
        self.unreported_exit = self.wait.is_none().then_some(exit_code);
        self.end_wait(Some(State::ShellExited { exit_code })).await
    }

    async fn read(&mut self, cursor: u64, max_bytes: usize) -> io::Result<Result<Output, Error>> {
        if let Err(error) = self.pane.link.emulator.transcript().check(cursor) {
            return Ok(Err(error.into()));
        }
        let mut state = self.state().await?;
        if let Some(Mark::Exited(exit_code)) = self.pane.link.emulator.mark() {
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
            let rows = self.pane.link.call(&[commands::capture_screen()]).await?;
            let rows = self.pane.link.emulator.transcript().hide_secret(rows.trim_end());
            screen = Some(Excerpt::from(rows.as_str()).cut(max_bytes).0);
        }
        let room = max_bytes.saturating_sub(screen.as_ref().map_or(0, String::len)).max(max_bytes / 4);
        let (text, omitted_bytes) = unread.text.cut(room);
        Ok(Ok(Output { text, omitted_bytes, next_cursor: unread.next_cursor, screen, state }))
    }
}
