//! When to look at a terminal next.
//!
//! A program can begin to read without printing, so a wait looks again and again, less often with time.
//! Output brings a look once it pauses, and the shell's prompt brings one at once.

use std::time::{Duration, Instant};

const SOONEST: Duration = Duration::from_millis(1);
const LATEST: Duration = Duration::from_millis(250);

/// The shell prints its prompt just before it reads, so the look that a prompt brings may come too soon.
const LOOKS_AFTER_A_PROMPT: u8 = 3;

pub struct Pace {
    pub next_look: Instant,
    last_look: Instant,
    /// When there was last output or typing.
    stirred: Instant,
    /// The counts of bytes and of prompts that have been taken into account.
    bytes: u64,
    prompts: u64,
    quick_looks: u8,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            next_look: now,
            last_look: now,
            stirred: now,
            bytes: 0,
            prompts: 0,
            quick_looks: 0,
        }
    }

    pub fn note_output(&mut self, bytes: u64, prompts: u64, is_typing: bool) {
        if std::mem::replace(&mut self.bytes, bytes) != bytes {
            self.stirred = Instant::now();
            // Typing does not wait for a pause, which a job in the background may never make.
            let latest = if is_typing {
                self.next_look
            } else {
                self.last_look + LATEST
            };
            self.next_look = latest.min(self.stirred + SOONEST);
        }
        if std::mem::replace(&mut self.prompts, prompts) != prompts {
            self.quick_looks = LOOKS_AFTER_A_PROMPT;
        }
    }

    pub fn note_typing(&mut self) {
        self.stirred = Instant::now();
        self.next_look = self.stirred + SOONEST;
    }

    pub fn look_now(&mut self) {
        self.next_look = Instant::now();
    }

    /// Whether a look is due. If so, it counts as taken.
    pub fn take_look(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next_look || self.is_hurried();
        if is_due {
            self.quick_looks = self.quick_looks.saturating_sub(1);
            self.last_look = now;
            self.next_look = now + ((now - self.stirred) / 4).clamp(SOONEST, LATEST);
        }
        is_due
    }

    /// Whether the next look should not wait for a timer, whose shortest tick is a millisecond.
    pub fn is_hurried(&self) -> bool {
        self.quick_looks > 0
    }
}
