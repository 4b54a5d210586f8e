//! The service's OpenTelemetry metrics.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Histogram, UpDownCounter},
};

use deckhand_core::{answer::Usage, outcome::Outcome};

struct Instruments {
    runs: Counter<u64>,
    queued: UpDownCounter<i64>,
    tokens: Histogram<u64>,
    cost: Counter<f64>,
    step_time: Histogram<f64>,
}

static METRICS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = global::meter("deckhand");
    let powers_of_four = |from: f64| (0..12).map(|power| from * 4f64.powi(power)).collect();
    Instruments {
        runs: meter
            .u64_counter("deckhand.runs")
            .with_description("Runs that stopped, by outcome")
            .build(),
        queued: meter
            .i64_up_down_counter("deckhand.runs.queued")
            .with_description("Runs that wait for room")
            .build(),
        tokens: meter
            .u64_histogram("gen_ai.client.token.usage")
            .with_unit("{token}")
            .with_boundaries(powers_of_four(1.0))
            .build(),
        cost: meter.f64_counter("deckhand.cost").with_unit("USD").build(),
        step_time: meter
            .f64_histogram("deckhand.step.duration")
            .with_unit("s")
            .with_boundaries(powers_of_four(0.001))
            .build(),
    }
});

pub fn run_stopped(outcome: &Outcome) {
    let reason = outcome.incomplete().map(|reason| serde_json::json!(reason));
    let reason = reason
        .as_ref()
        .and_then(|name| name.as_str())
        .unwrap_or_default()
        .to_owned();
    METRICS.runs.add(
        1,
        &[
            KeyValue::new("outcome", outcome.name()),
            KeyValue::new("reason", reason),
        ],
    );
}

pub fn model_answered(model: &str, usage: &Usage) {
    let model = KeyValue::new("gen_ai.request.model", model.to_owned());
    for (kind, tokens) in [("input", usage.prompt), ("output", usage.completion)] {
        METRICS.tokens.record(
            tokens,
            &[model.clone(), KeyValue::new("gen_ai.token.type", kind)],
        );
    }
    usage
        .cost
        .into_iter()
        .for_each(|cost| METRICS.cost.add(cost, std::slice::from_ref(&model)));
}

pub fn step_ended(took: Duration) {
    METRICS.step_time.record(took.as_secs_f64(), &[]);
}

/// How many runs the journal holds for whichever replica first has room.
pub fn queued_in_journal(runs: usize) {
    static COUNTED: AtomicI64 = AtomicI64::new(0);
    METRICS.queued.add(
        runs as i64 - COUNTED.swap(runs as i64, Ordering::Relaxed),
        &[],
    );
}

/// Counts a run as queued until `waiting` ends or is dropped.
pub async fn queued<T>(waiting: impl Future<Output = T>) -> T {
    struct Place;
    impl Drop for Place {
        fn drop(&mut self) {
            METRICS.queued.add(-1, &[]);
        }
    }
    METRICS.queued.add(1, &[]);
    let _place = Place;
    waiting.await
}
