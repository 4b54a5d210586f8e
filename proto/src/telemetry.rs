//! Logs, and traces and metrics over OTLP, set by the standard `OTEL_*` variables.
//!
//! Exporters work on threads of their own behind bounded queues, so a dead collector slows nothing.

use std::{collections::HashMap, env, io::IsTerminal, time::Duration};

use opentelemetry::{
    global,
    propagation::TextMapPropagator,
    trace::{TraceContextExt, TracerProvider},
};
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::{
    Resource, metrics::SdkMeterProvider, propagation::TraceContextPropagator,
    trace::SdkTracerProvider,
};
use tonic::codegen::http::HeaderMap;
use tracing::{Level, Span, field::Empty};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, prelude::*};

/// The longest that an exit waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object a line, with the id of its trace.
    Json,
}

/// Holds the exporters; [`Telemetry::flush`] sends what they still have.
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

/// Logs go to standard error, at `default_level` unless `DECKHAND_LOG` says otherwise.
pub fn init(
    service: &'static str,
    format: LogFormat,
    default_level: &str,
) -> anyhow::Result<Telemetry> {
    let mut resource = Resource::builder();
    if env::var_os("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name(service);
    }
    let resource = resource.build();
    let tracer = || SdkTracerProvider::builder().with_resource(resource.clone());
    let traces = match protocol("TRACES").as_deref() {
        Some("grpc") => {
            Some(tracer().with_batch_exporter(SpanExporter::builder().with_tonic().build()?))
        }
        Some(_) => Some(tracer().with_batch_exporter(SpanExporter::builder().with_http().build()?)),
        // With no exporter there are still trace ids for the logs.
        None => (format == LogFormat::Json).then(tracer),
    }
    .map(|builder| builder.build());
    let metrics = match protocol("METRICS").as_deref() {
        Some("grpc") => Some(MetricExporter::builder().with_tonic().build()?),
        Some(_) => Some(MetricExporter::builder().with_http().build()?),
        None => None,
    }
    .map(|to| {
        SdkMeterProvider::builder()
            .with_resource(resource.clone())
            .with_periodic_exporter(to)
            .build()
    });
    metrics.iter().cloned().for_each(global::set_meter_provider);

    let levels =
        env::var("DECKHAND_LOG").unwrap_or_else(|_| format!("error,deckhand={default_level}"));
    // genai logs whole response bodies, in which a provider may quote the key. kube logs what it also returns.
    let levels = EnvFilter::builder().parse_lossy(format!("{levels},genai=off,kube_client=off"));
    let logs = fmt::layer().with_writer(std::io::stderr);
    let logs = match format {
        LogFormat::Text => logs
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false)
            .boxed(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .boxed(),
    };
    let spans = traces.as_ref().map(|provider| {
        let ours = Targets::new().with_target("deckhand", Level::INFO);
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("deckhand"))
            .with_filter(ours)
    });
    // Not `try_init`: with its bridge from `log`, a filtered record can take the thread's next event with it.
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry()
            .with(logs.with_filter(levels))
            .with(spans),
    )?;
    Ok(Telemetry { traces, metrics })
}

/// The OTLP protocol for a signal, if it is to be exported at all.
fn protocol(signal: &str) -> Option<String> {
    let set = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let otlp = |name| {
        set(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
            .or(set(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let disabled = set("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || set(&format!("OTEL_{signal}_EXPORTER")).is_some_and(|value| value == "none");
    otlp("ENDPOINT")
        .filter(|_| !disabled)
        .map(|_| otlp("PROTOCOL").unwrap_or_default())
}

impl Telemetry {
    pub async fn flush(self) {
        let (done, flushed) = tokio::sync::oneshot::channel();
        // Not `spawn_blocking`: the runtime would wait for that at exit, however long a collector hangs.
        std::thread::spawn(move || {
            let _ = self.traces.map(|provider| provider.shutdown());
            let _ = self.metrics.map(|provider| provider.shutdown());
            let _ = done.send(());
        });
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, flushed).await;
    }
}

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

pub(crate) fn server_span(path: &str, headers: &HeaderMap) -> Span {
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
