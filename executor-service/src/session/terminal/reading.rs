//! A read: the text since a cursor, cut to its limit, and the screen if that says more.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::Terminal;
use crate::{
    output::{
        Excerpt,
        screen::{Capture, Cursor},
    },
    session::Output,
    tmux::commands,
};

impl Terminal {
    /// Reads what has come since `cursor`, which the caller has checked.
    pub(super) async fn read(&mut self, cursor: u64, max_bytes: usize) -> io::Result<Output> {
        let mut state = self.state().await?;
        if let Some(exit) = self.pane.shell_exit() {
            self.replace_shell(exit).await?;
        }
        self.pane.link.emulator.seal();
        if state.is_at_prompt() && self.typist.is_done() {
            self.pane.transcript().heredocs.forget_expected();
            self.pane.transcript().pattern.forget_entered();
        }
        let unread = self.pane.transcript().read(cursor);
        if let Some(exit) = unread.shell_exit {
            state = exit.into();
            self.unreported_exit = None;
        }

        let needs_screen = self.pane.link.emulator.is_full_screen() || unread.text.is_empty();
        let screen = if needs_screen {
            Some(self.screen(max_bytes).await?)
        } else {
            None
        };
        // The screen counts against the limit, but the text always gets a quarter of it.
        let screen_bytes = screen.as_ref().map_or(0, String::len);
        let max_text_bytes = max_bytes.saturating_sub(screen_bytes).max(max_bytes / 4);
        let whole = Arc::new(unread.text);
        let saved = if whole.fits_in(max_text_bytes) {
            None
        } else {
            self.save(cursor, whole.clone()).await
        };
        let (text, omitted_bytes) = cut(&whole, max_text_bytes, saved.as_deref(), &unread.failures);
        Ok(Output {
            text,
            omitted_bytes,
            next_cursor: unread.next_cursor,
            screen,
            state,
            diversions: unread.diversions,
        })
    }

    async fn save(&mut self, cursor: u64, text: Arc<Excerpt>) -> Option<PathBuf> {
        if !self.pane.transcript().annotates {
            return None;
        }
        let saved = self.saved.save(&self.home, cursor, text).await;
        saved
            .inspect_err(|error| tracing::warn!(%error, "cannot save a session's output"))
            .ok()
    }

    async fn screen(&mut self, max_bytes: usize) -> io::Result<String> {
        let is_described =
            self.pane.link.emulator.is_full_screen() && self.pane.transcript().annotates;
        let link = &mut self.pane.link;
        let rows = if is_described {
            let styled = link
                .call(&[commands::capture_styled_screen(link.pane_id)])
                .await?;
            let cursor = link.call(&[commands::locate_cursor(link.pane_id)]).await?;
            Capture::parse(&styled).describe(parse_cursor(&cursor))
        } else {
            link.call(&[commands::capture_screen(link.pane_id)]).await?
        };
        let rows = self.pane.transcript().hide_secret(rows.trim_end());
        let (screen, _omitted_bytes) = Excerpt::from(rows.as_str()).cut(max_bytes, None);
        Ok(screen)
    }
}

/// As [`Excerpt::cut`], but first says which of the `failures` only the omitted part would have shown.
fn cut(
    whole: &Excerpt,
    limit: usize,
    saved: Option<&Path>,
    failures: &BTreeSet<i32>,
) -> (String, u64) {
    let note = |code: &i32| format!("[exit code {code} is among the omitted lines]\n");
    let room = failures.iter().map(|code| note(code).len()).sum::<usize>();
    let limit = if whole.fits_in(limit) {
        limit
    } else {
        limit.saturating_sub(room)
    };
    let (text, omitted_bytes) = whole.cut(limit, saved);
    let is_hidden = |code: &&i32| !text.contains(&format!("[exit code {code}]"));
    let notes: String = failures.iter().filter(is_hidden).map(note).collect();
    (notes + &text, omitted_bytes)
}

fn parse_cursor(text: &str) -> Option<Cursor> {
    let (column, row) = text.trim().split_once(' ')?;
    Some(Cursor {
        row: row.parse().ok()?,
        column: column.parse().ok()?,
    })
}
