//! The service's OpenTelemetry metrics.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use deckhand_core::{answer::Usage, outcome::Outcome};
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Histogram, UpDownCounter},
};

const HISTOGRAM_BOUNDARIES: i32 = 12;

struct Instruments {
    runs: Counter<u64>,
    queued: UpDownCounter<i64>,
    tokens: Histogram<u64>,
    cost: Counter<f64>,
    call_limit: Gauge<u64>,
    step_time: Histogram<f64>,
}

static METRICS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = global::meter("deckhand");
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
        call_limit: meter
            .u64_gauge("deckhand.model.call_limit")
            .with_description("How many calls may be in flight to a model")
            .with_unit("{call}")
            .build(),
        step_time: meter
            .f64_histogram("deckhand.step.duration")
            .with_unit("s")
            .with_boundaries(powers_of_four(0.001))
            .build(),
    }
});

fn powers_of_four(first: f64) -> Vec<f64> {
    (0..HISTOGRAM_BOUNDARIES)
        .map(|power| first * 4f64.powi(power))
        .collect()
}

fn model_attribute(model: &str) -> KeyValue {
    KeyValue::new("gen_ai.request.model", model.to_owned())
}

pub fn run_stopped(outcome: &Outcome) {
    // Its name in the journal and in a run's result, or null.
    let reason = serde_json::json!(outcome.incomplete());
    let attributes = [
        KeyValue::new("outcome", outcome.name()),
        KeyValue::new("reason", reason.as_str().unwrap_or_default().to_owned()),
    ];
    METRICS.runs.add(1, &attributes);
}

pub fn model_answered(model: &str, usage: &Usage) {
    for (kind, tokens) in [("input", usage.prompt), ("output", usage.completion)] {
        let attributes = [
            model_attribute(model),
            KeyValue::new("gen_ai.token.type", kind),
        ];
        METRICS.tokens.record(tokens, &attributes);
    }
    if let Some(cost) = usage.cost {
        METRICS.cost.add(cost, &[model_attribute(model)]);
    }
}

/// `server` is the endpoint's host and port.
pub fn model_call_limit(model: &str, server: &str, calls: usize) {
    let attributes = [
        model_attribute(model),
        KeyValue::new("server", server.to_owned()),
    ];
    METRICS.call_limit.record(calls as u64, &attributes);
}

pub fn step_ended(took: Duration) {
    METRICS.step_time.record(took.as_secs_f64(), &[]);
}

/// How many runs the journal holds for whichever replica first has room.
pub fn queued_in_journal(runs: usize) {
    static COUNTED: AtomicI64 = AtomicI64::new(0);
    let counted_before = COUNTED.swap(runs as i64, Ordering::Relaxed);
    METRICS.queued.add(runs as i64 - counted_before, &[]);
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
