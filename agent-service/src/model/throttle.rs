//! The limit that all runs share on calls to one endpoint. It halves when the server is busy and grows back
//! by a tenth a round, so runs wait their turn here instead of using up their retries together.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const GROWTH_PER_ANSWER: f64 = 0.1;

pub struct Throttle {
    most: usize,
    /// Fair, so that a call that was refused goes behind those that have not tried yet.
    free: Semaphore,
    state: Mutex<State>,
}

struct State {
    limit: f64,
    /// Free or held. It follows `limit` as turns end.
    permits: usize,
    /// Counts the halvings. A refusal of a call from before the last one is old news.
    round: u64,
}

pub struct Turn<'a> {
    throttle: &'a Throttle,
    round: u64,
}

impl Throttle {
    pub fn new(most: usize) -> Arc<Self> {
        let state = Mutex::new(State {
            limit: most as f64,
            permits: most,
            round: 0,
        });
        Arc::new(Self {
            most,
            free: Semaphore::new(most),
            state,
        })
    }

    pub async fn turn(&self) -> Turn<'_> {
        self.free
            .acquire()
            .await
            .expect("the semaphore is never closed")
            .forget();
        Turn {
            throttle: self,
            round: self.state.lock().round,
        }
    }
}

impl Turn<'_> {
    pub fn was_served(&self) {
        let mut state = self.throttle.state.lock();
        state.limit = (state.limit + GROWTH_PER_ANSWER).min(self.throttle.most as f64);
    }

    pub fn was_refused(&self) {
        let mut state = self.throttle.state.lock();
        if state.round == self.round {
            // What is left after the free permits are taken away is the calls in flight.
            state.permits -= self.throttle.free.forget_permits(usize::MAX);
            state.limit = (state.limit.min(state.permits as f64) / 2.0).max(1.0);
            state.round += 1;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = self.throttle.state.lock();
        state.permits -= 1;
        let missing = (state.limit as usize).saturating_sub(state.permits);
        state.permits += missing;
        self.throttle.free.add_permits(missing);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn all_turns(throttle: &Throttle) -> Vec<Turn<'_>> {
        std::iter::from_fn(|| throttle.turn().now_or_never()).collect()
    }

    #[test]
    fn a_round_of_refusals_halves_the_limit_once_and_answers_restore_it() {
        let throttle = Throttle::new(40);
        all_turns(&throttle).iter().for_each(Turn::was_refused);
        assert_eq!(all_turns(&throttle).len(), 20);
        (0..20).for_each(|_| all_turns(&throttle).iter().for_each(Turn::was_served));
        assert_eq!(all_turns(&throttle).len(), 40);
    }
}
