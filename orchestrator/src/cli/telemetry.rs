//! `skep telemetry`: shows what would be sent, and sets the switches.

use skep_core::Skep;
use skep_core::telemetry::{Preview, Source};
use skep_model::{Error, Result, text};
use skep_redact::Redactor;
use skep_telemetry::{Kind, Shown, Signal, Switches};

use super::colonies::Format;
use crate::output;

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Print what is on, and exactly what each kind sends or would send
    Show {
        /// Only this kind
        kind: Option<Kind>,
        /// For otlp, show this colony's last run [default: what waits to be sent, or else the newest colony's]
        #[arg(long, value_name = "ID")]
        colony: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Turn one kind on, or change its address
    On {
        /// Which kind
        kind: Kind,
        /// Where it goes; for otlp, OTEL_EXPORTER_OTLP_ENDPOINT can say so instead
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
    /// Turn one kind off, or all, and drop what waits to be sent
    Off {
        /// Only this kind
        kind: Option<Kind>,
    },
}

pub(super) fn run(args: Args) -> Result<u8> {
    let skep = Skep::from_env()?;
    match args {
        Args::Show {
            kind,
            colony,
            format,
        } => show(&skep, kind, colony.as_deref(), &format),
        Args::On { kind, to } => {
            let switches = skep.turn_telemetry_on(kind, to.as_deref(), &mut output::tell)?;
            output::say(format_args!("{kind} is on: {}", effect(kind, &switches)));
            Ok(0)
        }
        Args::Off { kind } => {
            skep.turn_telemetry_off(kind)?;
            match kind {
                Some(kind) => output::say(format_args!("{kind} is off")),
                None => output::say("all telemetry is off"),
            }
            Ok(0)
        }
    }
}

/// What happens now that `kind` is on.
fn effect(kind: Kind, switches: &Switches) -> String {
    let words = match (kind, &switches.otlp) {
        (Kind::Otlp, Some(otlp)) => {
            let lines = Signal::ALL.map(|signal| match otlp.collector.url(signal) {
                Some(url) => format!("\n{signal} go to {url}"),
                None => format!("\n{signal} are not sent"),
            });
            format!("each run and job is reported as it ends{}", lines.concat())
        }
        (Kind::Usage, _) => "counts go out after a run, at most once a day".to_owned(),
        (Kind::Map, _) => "a heartbeat goes out every 5 minutes while `skep serve` runs".to_owned(),
        _ => "`skep serve` takes heartbeats and usage from anyone who can reach it, and its cockpit shows the map"
            .to_owned(),
    };
    Redactor::new().redact_str(&words)
}

fn show(skep: &Skep, kind: Option<Kind>, colony: Option<&str>, format: &Format) -> Result<u8> {
    if colony.is_some() && kind.is_some_and(|kind| kind != Kind::Otlp) {
        return Err(Error::usage(
            "only otlp says anything of a single colony; leave --colony out",
        ));
    }
    let kinds = kind.map_or(Kind::ALL.to_vec(), |kind| vec![kind]);
    let previews = kinds
        .into_iter()
        .map(|kind| skep.preview_telemetry(kind, colony))
        .collect::<Result<Vec<_>>>()?;
    if format.json {
        return output::print(text::json(&previews));
    }
    output::print(Vec::from_iter(previews.iter().map(describe)).join("\n\n"))
}

fn describe(preview: &Preview) -> String {
    let state = match (preview.on, preview.held_back) {
        (false, _) => "off",
        (true, false) => "on",
        (true, true) => "on, but held back by the freeze or by SKEP_NO_WRITE",
    };
    let mut lines = vec![format!("{}: {state}", preview.kind)];
    for failure in &preview.failures {
        lines.push(format!("  The last try failed: {failure}"));
    }
    let sends = if preview.on { "sends" } else { "would send" };
    lines.push(match (&preview.source, preview.kind) {
        (_, Kind::Receiver) => "  It sends nothing.".to_owned(),
        (Source::Outbox, _) => "  This waits to be sent:".to_owned(),
        (Source::Colony(id), _) => format!("  For the last run of colony {id}, it {sends}:"),
        (Source::Present, _) => format!("  As things stand, it {sends}:"),
    });
    lines.extend(preview.requests.iter().map(describe_request));
    lines.join("\n")
}

fn describe_request(request: &Shown) -> String {
    let url = request.url.as_deref().unwrap_or("(no address)");
    let mut lines = vec![format!("  POST {url} as {}", request.content_type)];
    for name in &request.headers {
        lines.push(format!("  {name}: (not shown)"));
    }
    lines.push(format!("  {}", text::json(&request.body)));
    lines.join("\n")
}
