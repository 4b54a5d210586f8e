//! Counts Ctrl-C and SIGTERM, which once they are counted no longer end this process.

use std::io;

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    pub fn listen() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (sender, receiver) = watch::channel(0);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    () = sender.closed() => return,
                }
                sender.send_modify(|count| *count += 1);
            }
        });
        Ok(Self(receiver))
    }

    pub fn count(&self) -> u32 {
        *self.0.borrow()
    }

    /// Returns once there have been `count` in all.
    pub async fn reach(&self, count: u32) {
        // The sender lives for as long as this receiver does.
        let _ = self.0.clone().wait_for(|so_far| *so_far >= count).await;
    }
}
