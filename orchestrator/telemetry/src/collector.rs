//! Where OTLP goes, and how: what `--to` and the standard `OTEL_*` variables said.
//!
//! The variables are read once, when the switch is turned on. Runs start from many shells and
//! services, and one that was set up for another program must not redirect skep's data or headers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{env, fmt, fs};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use skep_model::{Context, Error, Folders, Result, text};
use skep_redact::Redactor;
use skep_secrets::Sealed;
use skep_store::vault;

use crate::{Batch, Post, post};

/// What the vault is told that it seals.
const PURPOSE: &str = "the headers for a collector";
/// The defaults of the OpenTelemetry specification.
const DEFAULT_TIMEOUT_MS: u64 = 10_000;
const DEFAULT_INTERVAL_MS: u64 = 60_000;

/// One of OTLP's three kinds of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    /// Spans.
    Traces,
    /// Gauges, counters and histograms.
    Metrics,
    /// Events.
    Logs,
}

impl Signal {
    /// Each signal.
    pub const ALL: [Self; 3] = [Self::Traces, Self::Metrics, Self::Logs];

    /// As it is spelled in a variable's name.
    fn capitals(self) -> String {
        self.to_string().to_uppercase()
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::variant(self, f)
    }
}

/// The `OTEL_*` variables that are set and not empty, and which of them were asked for.
pub struct Variables {
    values: BTreeMap<String, String>,
    used: BTreeSet<String>,
}

/// A variable that is set.
struct Variable {
    name: String,
    value: String,
}

impl Variables {
    /// Those of this process.
    pub fn from_env() -> Self {
        let mut values = BTreeMap::new();
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            if name.starts_with("OTEL_") && !value.trim().is_empty() {
                values.insert(name.into_owned(), value.trim().to_owned());
            }
        }
        Self {
            values,
            used: BTreeSet::new(),
        }
    }

    /// Whether they forbid this signal. That can only narrow, so it holds in any process.
    pub fn forbid(&self, signal: Signal) -> bool {
        let says = |name: &str, word| {
            let value = self.values.get(name);
            value.is_some_and(|value| value.eq_ignore_ascii_case(word))
        };
        says("OTEL_SDK_DISABLED", "true") || says(&exporter_variable(signal), "none")
    }

    /// The names of those that [`Collector::new`] had no use for.
    pub fn unused(&self) -> Vec<&str> {
        let names = self.values.keys().filter(|name| !self.used.contains(*name));
        names.map(String::as_str).collect()
    }

    fn get(&mut self, name: &str) -> Option<Variable> {
        self.used.insert(name.to_owned());
        Some(Variable {
            name: name.to_owned(),
            value: self.values.get(name)?.clone(),
        })
    }

    /// The exporter's `option` for this signal, or else for all.
    fn option(&mut self, signal: Signal, option: &str) -> Option<Variable> {
        let general = self.get(&format!("OTEL_EXPORTER_OTLP_{option}"));
        self.own_option(signal, option).or(general)
    }

    fn own_option(&mut self, signal: Signal, option: &str) -> Option<Variable> {
        self.get(&format!(
            "OTEL_EXPORTER_OTLP_{}_{option}",
            signal.capitals()
        ))
    }
}

fn exporter_variable(signal: Signal) -> String {
    format!("OTEL_{}_EXPORTER", signal.capitals())
}

impl Variable {
    /// The error does not quote the value, which may be a secret.
    fn wrong(&self, rule: &str) -> Error {
        Error::usage(format_args!("{} {rule}", self.name))
    }

    fn milliseconds(&self) -> Result<u64> {
        match self.value.parse() {
            Ok(milliseconds) if milliseconds > 0 => Ok(milliseconds),
            _ => Err(self.wrong("must be a number of milliseconds, above 0")),
        }
    }

    fn pairs(&self) -> Result<Vec<(String, String)>> {
        let malformed = || self.wrong("must have the form name=value,name=value");
        let mut pairs = Vec::new();
        for item in self.value.split(',').filter(|item| !item.trim().is_empty()) {
            let (name, value) = item.split_once('=').ok_or_else(malformed)?;
            let value = percent_decode_str(value.trim()).decode_utf8();
            let value = value.map_err(|_| malformed())?;
            if name.trim().is_empty() || value.contains(char::is_control) {
                return Err(malformed());
            }
            pairs.push((name.trim().to_owned(), value.into_owned()));
        }
        Ok(pairs)
    }

    fn headers(&self) -> Result<Vec<(String, String)>> {
        let headers = self.pairs()?;
        let is_name_character = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        for (name, value) in &headers {
            if !name.chars().all(is_name_character) || !value.is_ascii() {
                return Err(self.wrong("has a name or a value that no HTTP header can have"));
            }
        }
        Ok(headers)
    }

    fn protocol(&self) -> Result<Protocol> {
        match &*self.value.to_lowercase() {
            "http/protobuf" => Ok(Protocol::Protobuf),
            "http/json" => Ok(Protocol::Json),
            "grpc" => Err(self.wrong(
                "asks for gRPC, which skep does not speak; set it to http/protobuf, and name the collector's HTTP port, \
                 usually 4318",
            )),
            _ => Err(self.wrong("must be http/protobuf or http/json")),
        }
    }

    fn roots(&self) -> Result<String> {
        let unusable = |cause: &dyn fmt::Display| {
            self.wrong(&format!("must name a file of PEM certificates: {cause}"))
        };
        let pem = fs::read_to_string(&self.value).map_err(|cause| unusable(&cause))?;
        skep_http::Client::new(Some(pem.as_bytes())).map_err(|cause| unusable(&cause))?;
        Ok(pem)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Protocol {
    Protobuf,
    Json,
}

/// Where one signal goes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Endpoint {
    url: String,
    protocol: Protocol,
    timeout_ms: u64,
    /// The names and the values, sealed, as one is usually a key.
    headers: Option<String>,
    /// More certificates to trust, in PEM.
    roots: Option<String>,
}

/// The settings for OTLP. The default has no address, and serves to show what would be sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Collector {
    endpoints: BTreeMap<Signal, Endpoint>,
    /// The attributes that the operator gave the resource.
    pub(crate) resource: BTreeMap<String, String>,
    interval_ms: Option<u64>,
}

impl Collector {
    /// Reads the settings. `to` is the collector's base address. There is no default for that.
    pub fn new(to: Option<&str>, variables: &mut Variables, folders: &Folders) -> Result<Self> {
        let base = base_address(to, variables)?;
        let disabled = variables.get("OTEL_SDK_DISABLED");
        if let Some(disabled) = disabled
            && disabled.value.eq_ignore_ascii_case("true")
        {
            return Err(disabled.wrong("forbids sending anything; unset it first"));
        }

        let mut endpoints = BTreeMap::new();
        for signal in Signal::ALL {
            if let Some(url) = url_for(signal, base.as_deref(), variables)? {
                endpoints.insert(signal, Endpoint::new(url, signal, variables, folders)?);
            }
        }
        if endpoints.is_empty() {
            return Err(Error::usage(
                "no signal has an address; add --to URL, such as http://localhost:4318, or set \
                 OTEL_EXPORTER_OTLP_ENDPOINT, and leave an OTEL_*_EXPORTER that is not `none`",
            ));
        }

        let interval = variables.get("OTEL_METRIC_EXPORT_INTERVAL");
        Ok(Self {
            endpoints,
            resource: resource(variables)?,
            interval_ms: interval.map(|set| set.milliseconds()).transpose()?,
        })
    }

    /// Where that signal goes, if anywhere.
    pub fn url(&self, signal: Signal) -> Option<&str> {
        Some(&self.endpoints.get(&signal)?.url)
    }

    /// Whether a network could read a header on its way.
    pub fn exposes_headers(&self) -> bool {
        self.endpoints.values().any(|endpoint| {
            let url = skep_http::Url::parse(&endpoint.url);
            endpoint.headers.is_some() && !url.is_ok_and(|url| url.is_confidential())
        })
    }

    /// How often a server sends the metrics.
    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.interval_ms.unwrap_or(DEFAULT_INTERVAL_MS))
    }

    /// The request that delivers `batch`.
    pub fn post(&self, batch: &Batch, folders: &Folders) -> Result<Post> {
        let mut post = Post::json(None, batch.to_json());
        let endpoint = self.endpoints.get(&batch.signal());
        if endpoint.is_none_or(|endpoint| endpoint.protocol == Protocol::Protobuf) {
            post.protobuf = Some(batch.to_protobuf());
        }
        if let Some(endpoint) = endpoint {
            post.url = Some(endpoint.url.clone());
            post.headers = endpoint.open_headers(folders)?;
            post.timeout = Duration::from_millis(endpoint.timeout_ms);
            post.roots = endpoint.roots.clone();
        }
        Ok(post)
    }
}

fn base_address(to: Option<&str>, variables: &mut Variables) -> Result<Option<String>> {
    let flag = to.map(|to| post::base_url(to, "--to")).transpose()?;
    let Some(variable) = variables.get("OTEL_EXPORTER_OTLP_ENDPOINT") else {
        return Ok(flag);
    };
    let named = post::base_url(&variable.value, &variable.name)?;
    // The variables' headers are meant for the variable's server.
    if flag.is_some_and(|flag| flag != named) {
        return Err(variable.wrong("names another address than --to; unset it, or leave --to out"));
    }
    Ok(Some(named))
}

fn url_for(
    signal: Signal,
    base: Option<&str>,
    variables: &mut Variables,
) -> Result<Option<String>> {
    if let Some(exporter) = variables.get(&exporter_variable(signal)) {
        match &*exporter.value.to_lowercase() {
            "otlp" => {}
            "none" => return Ok(None),
            _ => return Err(exporter.wrong("must be otlp or none")),
        }
    }
    if let Some(own) = variables.own_option(signal, "ENDPOINT") {
        post::check_url(&own.value, &own.name)?;
        return Ok(Some(own.value));
    }
    Ok(base.map(|base| format!("{base}/v1/{signal}")))
}

fn resource(variables: &mut Variables) -> Result<BTreeMap<String, String>> {
    let mut resource = BTreeMap::new();
    if let Some(attributes) = variables.get("OTEL_RESOURCE_ATTRIBUTES") {
        resource.extend(attributes.pairs()?);
    }
    if let Some(name) = variables.get("OTEL_SERVICE_NAME") {
        resource.insert("service.name".to_owned(), name.value);
    }

    // They are stored, so they are redacted now. A name such as `password` is what gives its value
    // away, so the redactor sees both together.
    let redactor = Redactor::new();
    let redacted = resource.iter().map(|(name, value)| {
        let pair = redactor.redact_str(&format!("{name}={value}"));
        let (name, value) = pair.split_once('=').unwrap_or((&pair, ""));
        (name.to_owned(), value.to_owned())
    });
    Ok(redacted.collect())
}

impl Endpoint {
    fn new(
        url: String,
        signal: Signal,
        variables: &mut Variables,
        folders: &Folders,
    ) -> Result<Self> {
        let mut endpoint = Self {
            url,
            protocol: Protocol::Protobuf,
            timeout_ms: DEFAULT_TIMEOUT_MS,
            headers: None,
            roots: None,
        };
        if let Some(protocol) = variables.option(signal, "PROTOCOL") {
            endpoint.protocol = protocol.protocol()?;
        }
        if let Some(timeout) = variables.option(signal, "TIMEOUT") {
            endpoint.timeout_ms = timeout.milliseconds()?;
        }
        if let Some(certificate) = variables.option(signal, "CERTIFICATE") {
            endpoint.roots = Some(certificate.roots()?);
        }
        if let Some(headers) = variables.option(signal, "HEADERS") {
            let plain = text::json(&headers.headers()?);
            let sealed = vault::of(folders).seal(PURPOSE, plain.as_bytes())?;
            endpoint.headers = Some(sealed.to_string());
        }
        Ok(endpoint)
    }

    fn open_headers(&self, folders: &Folders) -> Result<Vec<(String, String)>> {
        const READING: &str = "read the collector's headers";
        let Some(sealed) = &self.headers else {
            return Ok(Vec::new());
        };
        let sealed: Sealed = serde_json::from_value(sealed.as_str().into()).cannot(READING)?;
        let plain = vault::of(folders).open(PURPOSE, &sealed)?;
        serde_json::from_slice(&plain).cannot(READING)
    }
}
