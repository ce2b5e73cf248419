//! Turns redacted reports and the metrics' totals into OTLP's messages.

use std::collections::BTreeMap;
use std::time::SystemTime;

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1 as logs;
use opentelemetry_proto::tonic::metrics::v1 as metrics;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as trace;
use prost::Message;
use serde_json::json;

use crate::metrics::{ALL, Instrument, Series, Shape, Totals};
use crate::report::Value;
use crate::{Attributes, Log, Otlp, Redacted, Severity, Signal, Span, TraceId};

/// The most spans or log records in one request, as in OpenTelemetry's SDKs.
const BATCH_SIZE: usize = 512;

/// The body of one request to a collector.
pub struct Batch(Request);

enum Request {
    Traces(ExportTraceServiceRequest),
    Metrics(ExportMetricsServiceRequest),
    Logs(ExportLogsServiceRequest),
}

impl Batch {
    /// The report's spans and log records, and then the totals.
    pub fn all_of(report: &Redacted, totals: &Totals, otlp: &Otlp) -> Vec<Self> {
        let Redacted(report) = report;
        let spans = report.spans.chunks(BATCH_SIZE);
        let logs = report.logs.chunks(BATCH_SIZE);
        spans
            .map(|spans| traces_request(report.trace, spans, otlp))
            .chain(logs.map(|logs| logs_request(report.trace, logs, otlp)))
            .chain([metrics_request(totals, otlp)])
            .map(Self)
            .collect()
    }

    /// What it holds.
    pub fn signal(&self) -> Signal {
        match self.0 {
            Request::Traces(_) => Signal::Traces,
            Request::Metrics(_) => Signal::Metrics,
            Request::Logs(_) => Signal::Logs,
        }
    }

    pub(crate) fn from_protobuf(signal: Signal, bytes: &[u8]) -> Option<Self> {
        Some(Self(match signal {
            Signal::Traces => Request::Traces(Message::decode(bytes).ok()?),
            Signal::Metrics => Request::Metrics(Message::decode(bytes).ok()?),
            Signal::Logs => Request::Logs(Message::decode(bytes).ok()?),
        }))
    }

    pub(crate) fn to_protobuf(&self) -> Vec<u8> {
        match &self.0 {
            Request::Traces(request) => request.encode_to_vec(),
            Request::Metrics(request) => request.encode_to_vec(),
            Request::Logs(request) => request.encode_to_vec(),
        }
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        match &self.0 {
            Request::Traces(request) => json!(request),
            Request::Metrics(request) => json!(request),
            Request::Logs(request) => json!(request),
        }
    }
}

fn nanos(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos() as u64
}

fn any_value(value: Value) -> Option<AnyValue> {
    let value = match value {
        Value::Text(text) => any_value::Value::StringValue(text),
        Value::Count(count) => any_value::Value::IntValue(count),
        Value::Amount(amount) => any_value::Value::DoubleValue(amount),
    };
    Some(AnyValue { value: Some(value) })
}

fn key_value(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.to_owned(),
        value: any_value(value),
        ..KeyValue::default()
    }
}

fn attributes(attributes: &Attributes) -> Vec<KeyValue> {
    let all = attributes.0.iter();
    all.map(|(key, value)| key_value(key, value.clone()))
        .collect()
}

fn labels(labels: &BTreeMap<String, String>) -> Vec<KeyValue> {
    let all = labels.iter();
    all.map(|(key, text)| key_value(key, Value::Text(text.clone())))
        .collect()
}

fn resource(otlp: &Otlp) -> Option<Resource> {
    let own = [
        ("service.name", "skep"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("service.instance.id", otlp.id.as_str()),
    ];
    let mut all = BTreeMap::from(own.map(|(key, text)| (key.to_owned(), text.to_owned())));
    all.extend(otlp.collector.resource.clone());
    Some(Resource {
        attributes: labels(&all),
        ..Resource::default()
    })
}

fn scope() -> Option<InstrumentationScope> {
    Some(InstrumentationScope {
        name: "skep".to_owned(),
        ..InstrumentationScope::default()
    })
}

fn traces_request(trace: TraceId, spans: &[Span], otlp: &Otlp) -> Request {
    let scope_spans = trace::ScopeSpans {
        scope: scope(),
        spans: spans.iter().map(|one| span(trace, one)).collect(),
        ..Default::default()
    };
    Request::Traces(ExportTraceServiceRequest {
        resource_spans: vec![trace::ResourceSpans {
            resource: resource(otlp),
            scope_spans: vec![scope_spans],
            ..Default::default()
        }],
    })
}

fn span(trace: TraceId, span: &Span) -> trace::Span {
    let kind = if span.is_request {
        trace::span::SpanKind::Client
    } else {
        trace::span::SpanKind::Internal
    };
    let mut status = trace::Status::default();
    if span.attributes.0.contains_key("error.type") {
        status.set_code(trace::status::StatusCode::Error);
    }
    trace::Span {
        trace_id: trace.0.into(),
        span_id: span.id.0.into(),
        parent_span_id: span.parent.map(|id| id.0.into()).unwrap_or_default(),
        name: span.name.clone(),
        kind: kind.into(),
        start_time_unix_nano: nanos(span.start),
        end_time_unix_nano: nanos(span.end.max(span.start)),
        attributes: attributes(&span.attributes),
        status: Some(status),
        ..Default::default()
    }
}

fn logs_request(trace: TraceId, records: &[Log], otlp: &Otlp) -> Request {
    let scope_logs = logs::ScopeLogs {
        scope: scope(),
        log_records: records.iter().map(|log| log_record(trace, log)).collect(),
        ..Default::default()
    };
    Request::Logs(ExportLogsServiceRequest {
        resource_logs: vec![logs::ResourceLogs {
            resource: resource(otlp),
            scope_logs: vec![scope_logs],
            ..Default::default()
        }],
    })
}

fn log_record(trace: TraceId, log: &Log) -> logs::LogRecord {
    let severity = match log.severity {
        Severity::Info => logs::SeverityNumber::Info,
        Severity::Warn => logs::SeverityNumber::Warn,
        Severity::Error => logs::SeverityNumber::Error,
    };
    logs::LogRecord {
        time_unix_nano: nanos(log.time),
        observed_time_unix_nano: nanos(log.time),
        severity_number: severity.into(),
        severity_text: format!("{severity:?}").to_uppercase(),
        event_name: log.name.to_owned(),
        body: any_value(Value::Text(log.name.to_owned())),
        attributes: attributes(&log.attributes),
        trace_id: trace.0.into(),
        span_id: log.span.0.into(),
        ..Default::default()
    }
}

fn metrics_request(totals: &Totals, otlp: &Otlp) -> Request {
    let period = Period {
        start: nanos(totals.start),
        end: nanos(SystemTime::now()),
    };
    let measured = ALL.iter().filter_map(|instrument| {
        let series = totals.series.get(instrument.name)?;
        Some(metric(instrument, series, period))
    });
    let scope_metrics = metrics::ScopeMetrics {
        scope: scope(),
        metrics: measured.collect(),
        ..Default::default()
    };
    Request::Metrics(ExportMetricsServiceRequest {
        resource_metrics: vec![metrics::ResourceMetrics {
            resource: resource(otlp),
            scope_metrics: vec![scope_metrics],
            ..Default::default()
        }],
    })
}

/// What the totals cover, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy)]
struct Period {
    start: u64,
    end: u64,
}

fn metric(instrument: &Instrument, all: &[Series], period: Period) -> metrics::Metric {
    let aggregation_temporality = metrics::AggregationTemporality::Cumulative.into();
    let numbers = all.iter().map(|series| number(series, period));
    let data = match instrument.shape {
        Shape::Gauge => metrics::metric::Data::Gauge(metrics::Gauge {
            data_points: numbers.collect(),
        }),
        Shape::Counter => metrics::metric::Data::Sum(metrics::Sum {
            data_points: numbers.collect(),
            aggregation_temporality,
            is_monotonic: true,
        }),
        Shape::Histogram(bounds) => {
            let points = all.iter().map(|series| histogram(series, bounds, period));
            metrics::metric::Data::Histogram(metrics::Histogram {
                data_points: points.collect(),
                aggregation_temporality,
            })
        }
    };
    metrics::Metric {
        name: instrument.name.to_owned(),
        description: instrument.description.to_owned(),
        unit: instrument.unit.to_owned(),
        data: Some(data),
        ..Default::default()
    }
}

fn number(series: &Series, period: Period) -> metrics::NumberDataPoint {
    metrics::NumberDataPoint {
        attributes: labels(&series.labels),
        start_time_unix_nano: period.start,
        time_unix_nano: period.end,
        value: Some(metrics::number_data_point::Value::AsDouble(series.sum)),
        ..Default::default()
    }
}

fn histogram(series: &Series, bounds: &[f64], period: Period) -> metrics::HistogramDataPoint {
    metrics::HistogramDataPoint {
        attributes: labels(&series.labels),
        start_time_unix_nano: period.start,
        time_unix_nano: period.end,
        count: series.buckets.iter().sum(),
        sum: Some(series.sum),
        bucket_counts: series.buckets.clone(),
        explicit_bounds: bounds.to_vec(),
        ..Default::default()
    }
}
