//! Sets up the process's logging and tracing.

use std::{io, time::Duration};

use dispatchd_domain::{Code, Result, cause_chain};
use opentelemetry::{Key, KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithTonicConfig, tonic_types::transport::ClientTlsConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, filter_fn},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::{genai, json_log::JsonLine};

const SERVICE: &str = "dispatchd";
/// A collector that is down must not hold up a stop.
const LAST_EXPORT: Duration = Duration::from_secs(2);

pub struct Settings<'a> {
    /// In the syntax of `RUST_LOG`.
    pub filter: &'a str,
    pub format: LogFormat,
    /// How spans are exported, if they are. The SDK reads the rest of `OTEL_*` itself.
    pub export: Option<Transport>,
    /// Whether spans hold prompts, replies, arguments and results.
    pub captures_content: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    Text { colours: bool },
    Json,
}

#[derive(Clone, Copy)]
pub enum Transport {
    Http,
    Grpc { tls: bool },
}

pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Must be called inside a multi-threaded tokio runtime.
    pub fn start(settings: &Settings<'_>) -> Result<Self> {
        let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        let logs = match settings.format {
            LogFormat::Text { colours } => logs.with_ansi(colours).boxed(),
            LogFormat::Json => logs.event_format(JsonLine).boxed(),
        };
        let events = EnvFilter::new(settings.filter).and(filter_fn(|site| site.is_event()));

        // With nothing to export them to, trace ids still tie a task's log lines together.
        let has_spans = settings.export.is_some() || settings.format == LogFormat::Json;
        let provider = has_spans.then(|| provider(settings.export)).transpose()?;
        // Log lines stay out of spans, since they may quote what someone wrote.
        let our_spans = filter_fn(move |site| {
            has_spans && site.is_span() && site.target().starts_with("dispatchd_telemetry")
        });
        let spans = provider.as_ref().map(|provider| {
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer(SERVICE))
                .with_location(false)
                .with_target(false)
                .with_threads(false)
                .with_tracked_inactivity(false)
        });
        // An absent layer with no filter of its own would have every span made, for nobody.
        let spans = spans.with_filter(our_spans.with_max_level_hint(LevelFilter::INFO));
        genai::capture_content(settings.captures_content && settings.export.is_some());

        let subscriber = tracing_subscriber::registry().with(logs.with_filter(events)).with(spans);
        if let Err(error) = subscriber.try_init() {
            tracing::debug!(%error, "logging is set up already");
        }
        Ok(Self(provider))
    }

    /// Exports the spans that have ended. It blocks.
    pub fn stop(self) {
        if let Some(Err(error)) = self.0.map(|spans| spans.shutdown_with_timeout(LAST_EXPORT)) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

fn provider(export: Option<Transport>) -> Result<SdkTracerProvider> {
    let provider = SdkTracerProvider::builder().with_resource(resource());
    let Some(transport) = export else { return Ok(provider.build()) };
    let exporter = SpanExporter::builder();
    let exporter = match transport {
        Transport::Http => exporter.with_http().build(),
        Transport::Grpc { tls: false } => exporter.with_tonic().build(),
        // Left to itself, the exporter would trust no authority.
        Transport::Grpc { tls: true } => exporter
            .with_tonic()
            .with_tls_config(ClientTlsConfig::new().with_native_roots())
            .build(),
    };
    let exporter = exporter.map_err(|error| {
        Code::Misconfigured
            .because(format!("OTEL_EXPORTER_OTLP_* cannot be used: {}", cause_chain(&error)))
    })?;
    Ok(provider.with_batch_exporter(exporter).build())
}

fn resource() -> Resource {
    let given = Resource::builder().build().get(&Key::new("service.name"));
    let name = given.filter(|name| !name.as_str().starts_with("unknown_service"));
    Resource::builder()
        .with_service_name(name.unwrap_or_else(|| SERVICE.into()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .build()
}
