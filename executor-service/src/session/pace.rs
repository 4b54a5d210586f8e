//! When to probe at a terminal next.
//!
//! A program can begin to read without printing, so a wait looks again and again, less often with time.
//! Output brings a probe once it pauses, and the shell's prompt brings one at once.

use std::time::{Duration, Instant};

const SOONEST: Duration = Duration::from_millis(1);
const LATEST: Duration = Duration::from_millis(250);

/// The shell prints its prompt just before it reads, so the probe that a prompt brings may come too soon.
const PROBES_AFTER_A_PROMPT: u8 = 3;

pub struct Pace {
    pub next_probe: Instant,
    last_probe: Instant,
    /// When there was last output or typing.
    last_activity: Instant,
    /// The counts of bytes and of prompts that have been taken into account.
    bytes: u64,
    prompts: u64,
    quick_probes: u8,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            next_probe: now,
            last_probe: now,
            last_activity: now,
            bytes: 0,
            prompts: 0,
            quick_probes: 0,
        }
    }

    pub fn note_output(&mut self, bytes: u64, prompts: u64, is_typing: bool) {
        if std::mem::replace(&mut self.bytes, bytes) != bytes {
            self.last_activity = Instant::now();
            // Typing does not wait for a pause, which a job in the background may never make.
            let latest = if is_typing {
                self.next_probe
            } else {
                self.last_probe + LATEST
            };
            self.next_probe = latest.min(self.last_activity + SOONEST);
        }
        if std::mem::replace(&mut self.prompts, prompts) != prompts {
            self.quick_probes = PROBES_AFTER_A_PROMPT;
        }
    }

    pub fn note_typing(&mut self) {
        self.last_activity = Instant::now();
        self.next_probe = self.last_activity + SOONEST;
    }

    pub fn probe_now(&mut self) {
        self.next_probe = Instant::now();
    }

    /// Whether a probe is due. If so, it counts as taken.
    pub fn take_probe(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.next_probe || self.is_hurried();
        if is_due {
            self.quick_probes = self.quick_probes.saturating_sub(1);
            self.last_probe = now;
            self.next_probe = now + ((now - self.last_activity) / 4).clamp(SOONEST, LATEST);
        }
        is_due
    }

    /// Whether the next probe should not wait for a timer, whose shortest tick is a millisecond.
    pub fn is_hurried(&self) -> bool {
        self.quick_probes > 0
    }
}
