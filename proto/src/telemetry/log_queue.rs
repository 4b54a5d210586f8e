//! Writes the log from a thread of its own, so that a reader who stops reading stops nothing else.
//!
//! Lines that do not fit in the queue are dropped, and counted in a warning once there is room again.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex, OnceLock, mpsc},
    time::Duration,
};

use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder};

/// The queue's slots are allocated at the start, so this is part of every process's memory.
const MAX_QUEUED_LINES: usize = 2048;

/// The longest that an exit waits for the log's reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// No log line is empty, so this one can ask the thread to say that it has come so far.
const FLUSH_MARK: &[u8] = b"";

/// Dropping it waits, for a limited time, until the queued lines are written.
pub(super) struct LogQueue {
    writer: NonBlocking,
    /// In a mutex only so that the queue is `Sync`.
    flushed: Mutex<mpsc::Receiver<()>>,
}

impl LogQueue {
    pub fn start() -> Self {
        let (report_flushed, flushed) = mpsc::channel();
        let dropped = Arc::new(OnceLock::new());
        let stderr = Stderr {
            report_flushed,
            dropped: dropped.clone(),
            dropped_and_reported: 0,
        };
        let (writer, guard) = NonBlockingBuilder::default()
            .lossy(true)
            .buffered_lines_limit(MAX_QUEUED_LINES)
            .thread_name("log")
            .finish(stderr);
        dropped.get_or_init(|| writer.error_counter());
        // Dropped with a full queue, the guard prints to standard output, which may be JSON or blocked too.
        std::mem::forget(guard);
        Self {
            writer,
            flushed: Mutex::new(flushed),
        }
    }

    pub fn writer(&self) -> NonBlocking {
        self.writer.clone()
    }
}

impl Drop for LogQueue {
    fn drop(&mut self) {
        // A full queue drops the mark too, and then has the whole timeout in which to drain.
        let _ = self.writer.write_all(FLUSH_MARK);
        if let Ok(flushed) = self.flushed.get_mut() {
            let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

/// The thread's end of the queue.
struct Stderr {
    report_flushed: mpsc::Sender<()>,
    dropped: Arc<OnceLock<ErrorCounter>>,
    dropped_and_reported: usize,
}

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.write_all(line)?;
        Ok(line.len())
    }

    fn write_all(&mut self, line: &[u8]) -> io::Result<()> {
        if line == FLUSH_MARK {
            let _ = self.report_flushed.send(());
        }
        io::stderr().write_all(line)
    }

    /// The thread calls this each time that it has emptied the queue.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        let lines = dropped - self.dropped_and_reported;
        self.dropped_and_reported = dropped;
        if lines > 0 {
            tracing::warn!(lines, "log lines were dropped: the log is read too slowly");
        }
        Ok(())
    }
}
