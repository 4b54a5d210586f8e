//! Carries a trace from one process to the next, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::{propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::codegen::http::HeaderMap;
use tracing::{Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The current span as a W3C `traceparent`, if traces are being made.
pub fn current_trace() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove("traceparent")
}

/// Makes `span` a child of a `traceparent`, and fills in its `trace_id` field for the logs.
pub fn continue_trace(span: Span, traceparent: Option<&str>) -> Span {
    if span.is_disabled() {
        return span;
    }
    if let Some(parent) = traceparent {
        let carrier = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
    let context = span.context().span().span_context().clone();
    if context.is_valid() {
        span.record("trace_id", context.trace_id().to_string());
    }
    span
}

/// The span for one incoming call. Health and reflection get none.
pub fn server_span(path: &str, headers: &HeaderMap) -> Span {
    let Some(method) = path
        .strip_prefix('/')
        .filter(|method| method.starts_with("deckhand."))
    else {
        return Span::none();
    };
    let parent = headers
        .get("traceparent")
        .and_then(|value| value.to_str().ok());
    // The pool asks this of every executor all the time, which is not worth a trace of its own.
    if parent.is_none() && method.ends_with("/GetCapacity") {
        return Span::none();
    }
    let span = tracing::info_span!(
        "rpc",
        otel.name = method,
        otel.kind = "server",
        rpc.system = "grpc",
        trace_id = Empty
    );
    continue_trace(span, parent)
}
