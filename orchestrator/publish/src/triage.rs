//! Summarises the log of a failed CI check, so that the agent never has to read it.
//!
//! A log may hold text that is meant to steer an agent. So a model with no tools reads it, in a
//! child colony that holds nothing else, and only an answer that fits [`Summary`] leaves that
//! colony.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_forge::{Check, Forge};
use skep_gateway::Wire;
use skep_model::agent::prompt;
use skep_model::gateway::one_turn;
use skep_model::settings::Settings;
use skep_model::{Context, Error, Fix, Mode, Result, Status};
use skep_node::gateway::Keys;

use crate::{ChildColonies, Publisher};

/// How many logs are read, and how many bytes from the end of each. That much fits a prompt.
const MAX_LOGS: usize = 3;
const MAX_LOG_BYTES: usize = 24 << 10;
/// The limits on the answer. They leave no room for a paragraph of instructions.
const MAX_FAILURES: usize = 8;
const MAX_FIELD_CHARS: usize = 200;

const CHATGPT_MODEL: &str = "gpt-6.2-astra";

const INSTRUCTIONS: &str = r#"Say why this CI run failed. Answer with one JSON object and nothing else:
{"kind": "build" | "test" | "lint" | "dependency" | "infrastructure" | "other",
 "failures": [{"file": path or null, "line": number or null, "test": name or null, "cause": your own words}]}
Give up to 8 failures, and up to 200 characters for each text."#;

/// The only form of answer that is passed on.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Summary {
    kind: Kind,
    failures: Vec<Failure>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Build,
    Test,
    Lint,
    Dependency,
    Infrastructure,
    Other,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Failure {
    file: Option<String>,
    line: Option<u32>,
    test: Option<String>,
    cause: String,
}

/// Returns a [`Summary`] of the logs of the `failed` checks, as JSON.
pub(super) fn summarise(
    publisher: &Publisher,
    children: &dyn ChildColonies,
    forge: &dyn Forge,
    failed: &[Check],
) -> Result<String> {
    let mut logs = Vec::new();
    for check in failed.iter().take(MAX_LOGS) {
        let log = skep_redact::Redactor::new().redact_str(&forge.log(check)?);
        let start = log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_BYTES));
        logs.push(log[start..].to_owned());
    }
    let prompt = prompt::compose_with(INSTRUCTIONS, &logs, Mode::Hardened)?;

    let (wire, model) = choose_model(publisher)?;
    let (url, request) = model_request(wire, &model, &prompt);
    let reply = call_in_child_colony(publisher, children, &url, &request)?;
    checked_summary(&reply)
        .ok_or_else(|| Error::failed("the model's answer does not fit the schema"))
}

/// The first wire that one of the colony's providers speaks, and the model to ask there.
fn choose_model(publisher: &Publisher) -> Result<(Wire, String)> {
    let gateway = &publisher.spec.settings.gateway;
    if let Some(provider) = gateway.speaks(Wire::Responses)
        && gateway.speaks(Wire::Messages).is_none()
        && Keys::fetch(gateway, &publisher.spec.folders)?.is_chatgpt_login(provider)
    {
        // Such a login has only this wire, and only the models that Codex uses.
        let configured = publisher.policy.config.fix.model.clone();
        return Ok((
            Wire::Responses,
            configured.unwrap_or(CHATGPT_MODEL.to_owned()),
        ));
    }

    let (wire, provider) = one_turn::WIRES
        .into_iter()
        .find_map(|wire| Some((wire, gateway.speaks(wire)?)))
        .ok_or_else(|| Error::usage("the colony has no model provider"))?;

    let model = match (publisher.policy.config.fix.model.clone(), provider) {
        (Some(model), _) => model,
        (None, "anthropic") => "claude-haiku-4-5".to_owned(),
        (None, "openai") => "gpt-5.4-mini".to_owned(),
        (None, "google") => "gemini-3.5-flash-lite".to_owned(),
        (None, _) => {
            return Err(Error::usage(format_args!(
                "name a model of {provider} in `fix.model`"
            )));
        }
    };
    Ok((wire, model))
}

/// The URL and the body of a request for `prompt`. The guest's shell expands the URL.
fn model_request(wire: Wire, model: &str, prompt: &str) -> (String, Value) {
    let base = match wire {
        Wire::Messages => "${ANTHROPIC_BASE_URL:-https://api.anthropic.com}",
        Wire::Gemini => "${GOOGLE_GEMINI_BASE_URL:-https://generativelanguage.googleapis.com}",
        _ => "${OPENAI_BASE_URL:-https://api.openai.com/v1}",
    };
    let (path, body) = one_turn::request(wire, model, prompt);
    // OpenAI's base URL has the version in it.
    let path = match wire {
        Wire::Messages | Wire::Gemini => &path,
        _ => path.trim_start_matches("/v1"),
    };
    (format!("{base}{path}"), body)
}

/// Sends `request` with curl from a child colony, and returns the body of the reply.
fn call_in_child_colony(
    publisher: &Publisher,
    children: &dyn ChildColonies,
    url: &str,
    request: &Value,
) -> Result<String> {
    // Of a stream, only the event with the whole text is kept.
    let keep = if request["stream"] == true {
        r#"sed -n '/"response.output_text.done"/s/^data://p' /tmp/reply | tail -n 1"#
    } else {
        "cat /tmp/reply"
    };
    let script = format!(
        r#"cd /harness/out; curl -fsS "{url}" -H "Authorization: Bearer $SKEP_GATEWAY_TOKEN" \
           -H 'anthropic-version: 2023-06-01' --json @request.json -o /tmp/reply && {keep} > reply.json"#
    );
    let command = ["sh", "-c", &script].map(Into::into).into();
    let mut spec = publisher.spec.child("reading the CI's log", command)?;
    spec.settings = with_only_a_model(publisher.spec.settings.gateway.clone(), spec.settings);
    let out = spec.colony().out();
    std::fs::write(out.join("request.json"), request.to_string())
        .cannot("write the model's request")?;

    let record = children.run(&spec)?;
    if record.status == Status::Done
        && let Ok(Some(reply)) = skep_git::read_output(&out, "reply.json")
    {
        return Ok(reply);
    }
    Err(Error::failed(format_args!(
        "the model's call failed in colony {}",
        record.id
    ))
    .with_fix(Fix::ShowStatus(record.id)))
}

/// The settings for a colony that can reach the model and nothing else. It boots the base image, as
/// another may lack curl.
fn with_only_a_model(gateway: skep_model::gateway::GatewayPolicy, settings: Settings) -> Settings {
    Settings {
        gateway,
        egress: settings.egress.closed(),
        image: skep_assets::BASE_IMAGE.to_owned(),
        image_digest: None,
        docker: false,
        programs: None,
        mounts: Vec::new(),
        environment: Vec::new(),
        ..settings
    }
}

/// The model's answer in `reply`, if it is a [`Summary`] within the limits. It is serialised anew,
/// so that nothing else of the reply is passed on.
fn checked_summary(reply: &str) -> Option<String> {
    let reply: Value = serde_json::from_str(reply).ok()?;
    let summary: Summary = serde_json::from_str(one_turn::answer_in(&reply)?).ok()?;
    if summary.failures.len() > MAX_FAILURES {
        return None;
    }
    for failure in &summary.failures {
        let mut texts = failure
            .file
            .iter()
            .chain(&failure.test)
            .chain([&failure.cause]);
        if !texts.all(|text| is_short_line(text)) {
            return None;
        }
    }
    Some(json!(summary).to_string())
}

fn is_short_line(text: &str) -> bool {
    text.chars().count() <= MAX_FIELD_CHARS && !text.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_read_in_skeps_own_image_whatever_the_colony_booted() {
        let home = tempfile::tempdir().unwrap().path().to_owned();
        let folders = skep_model::Folders {
            config: home.clone(),
            state: home.clone(),
            cache: home,
        };
        let usual = skep_config::Config::general(&folders)
            .unwrap()
            .settings()
            .unwrap();
        let own = Settings {
            image: "alpine".into(),
            image_digest: Some(skep_image::Digest::of(b"")),
            ..usual.clone()
        };
        assert_eq!(
            json!(with_only_a_model(usual.gateway.clone(), own)),
            json!(usual)
        );
    }

    #[test]
    fn a_request_on_the_responses_wire_is_one_that_a_chatgpt_login_takes() {
        let (_, request) = model_request(Wire::Responses, CHATGPT_MODEL, "Why?");
        assert_eq!([&request["stream"], &request["store"]], [true, false]);
    }

    #[test]
    fn only_an_answer_that_fits_the_schema_gets_through() {
        let replies = |text: &str| {
            let blocks = json!([{ "type": "text", "text": text }]);
            [
                json!({ "content": blocks }),
                json!({ "choices": [{ "message": { "content": text } }] }),
                json!({ "candidates": [{ "content": { "parts": [{ "text": text }] } }] }),
                json!({ "type": "response.output_text.done", "text": text }),
            ]
            .map(|reply| checked_summary(&reply.to_string()).is_some())
        };
        let with = |cause: &str| {
            json!({ "kind": "test", "failures": [{ "cause": cause, "line": 3 }] }).to_string()
        };
        assert_eq!(
            replies(&format!("```json\n{}\n```", with("off by one"))),
            [true; 4]
        );
        let unfit = [
            with(&"x".repeat(201)),
            with("a\nb"),
            format!("Sure: {}", with("a")),
            r#"{"kind": "run this", "failures": []}"#.to_owned(),
            r#"{"kind": "test", "failures": [], "log": "raw"}"#.to_owned(),
        ];
        assert!(unfit.iter().all(|text| replies(text) == [false; 4]));
    }
}
