//! Has a model with no tools read a CI log, in a colony that holds nothing else. Only an answer that fits the schema
//! leaves it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_forge::{Check, Forge};
use skep_gateway::Wire;

use super::Job;
use crate::agent::prompt;
use crate::colony::Status;
use crate::config::Mode;
use crate::error::{Context, Error, Result};
use crate::run::errand;
use crate::settings::Settings;

/// The ends of this many logs fit a prompt.
const MAX_LOGS: usize = 3;
const MAX_LOG: usize = 24 << 10;
/// These leave no room for a paragraph of instructions.
const MAX_FAILURES: usize = 8;
const MAX_FIELD: usize = 200;

const ORDER: &str = r#"Say why this CI run failed. Answer with one JSON object and nothing else:
{"kind": "build" | "test" | "lint" | "dependency" | "infrastructure" | "other",
 "failures": [{"file": path or null, "line": number or null, "test": name or null, "cause": your own words}]}
Give up to 8 failures, and up to 200 characters for each text."#;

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

pub(super) fn summarise(job: &Job, forge: &dyn Forge, red: &[Check]) -> Result<String> {
    let log = |check: &Check| {
        let log = skep_redact::Redactor::new().redact_str(&forge.log(check)?);
        Ok(log[log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG))..].to_owned())
    };
    let logs = red.iter().take(MAX_LOGS).map(log).collect::<Result<Vec<_>>>()?;
    let (prompt, gateway) = (prompt::compose_with(ORDER, &logs, Mode::Hardened)?, &job.spec.settings.gateway);
    let wires = [Wire::Messages, Wire::Chat, Wire::Responses];
    let spoken = wires.into_iter().find_map(|wire| Some((wire, gateway.speaks(wire)?)));
    let (wire, provider) = spoken.ok_or_else(|| Error::usage("the colony has no model provider"))?;
    let model = match (job.policy.config.maybe::<String>("fix.model")?, provider) {
        (Some(model), _) => model,
        (None, "anthropic") => "claude-haiku-4-5".to_owned(),
        (None, "openai") => "gpt-5.4-mini".to_owned(),
        (None, _) => return Err(Error::usage(format_args!("name a model of {provider} in `fix.model`"))),
    };
    let messages = json!([{ "role": "user", "content": prompt }]);
    let (url, request) = match wire {
        Wire::Messages => (
            "${ANTHROPIC_BASE_URL:-https://api.anthropic.com}/v1/messages",
            json!({ "model": model, "max_tokens": 2048, "messages": messages }),
        ),
        Wire::Chat => (
            "${OPENAI_BASE_URL:-https://api.openai.com/v1}/chat/completions",
            json!({ "model": model, "messages": messages }),
        ),
        _ => ("${OPENAI_BASE_URL:-https://api.openai.com/v1}/responses", json!({ "model": model, "input": messages })),
    };
    let call = format!(
        r#"cd /harness/out; exec curl -fsS "{url}" -H "Authorization: Bearer $SKEP_GATEWAY_TOKEN" \
           -H 'anthropic-version: 2023-06-01' --json @request.json -o reply.json"#
    );

    let mut spec = errand::spec(&job.spec, "reading the CI's log", ["sh", "-c", &call].map(Into::into).into())?;
    spec.settings = bare(gateway.clone(), spec.settings);
    let out = spec.colony().out();
    std::fs::write(out.join("request.json"), request.to_string()).cannot("write the model's request")?;
    let record = errand::run(&spec, job.store, &|| false)?;
    let reply = skep_git::read_output(&out, "reply.json").ok().flatten().filter(|_| record.status == Status::Done);
    let reply =
        reply.ok_or_else(|| Error::failed(format_args!("the model's call failed; see `skep status {}`", record.id)))?;
    fitted(&reply).ok_or_else(|| Error::failed("the model's answer does not fit the schema"))
}

/// A colony that has the model and nothing else. It boots skep's own image, as another may lack curl.
fn bare(gateway: crate::gateway::Settings, settings: Settings) -> Settings {
    Settings {
        gateway,
        egress: settings.egress.closed(),
        image: skep_assets::BASE_IMAGE.to_owned(),
        image_digest: None,
        programs: None,
        mounts: Vec::new(),
        environment: Vec::new(),
        ..settings
    }
}

/// The answer in a reply of any wire, written anew.
fn fitted(reply: &str) -> Option<String> {
    let reply: Value = serde_json::from_str(reply).ok()?;
    let blocks = |list: &Value| list.as_array()?.iter().find_map(|block| block["text"].as_str().map(str::to_owned));
    let text = (blocks(&reply["content"]))
        .or_else(|| reply["choices"][0]["message"]["content"].as_str().map(str::to_owned))
        .or_else(|| reply["output"].as_array()?.iter().find_map(|item| blocks(&item["content"])))?;
    let summary: Summary = serde_json::from_str(text.trim().trim_matches('`').trim_start_matches("json")).ok()?;
    let fits = |text: &String| text.chars().count() <= MAX_FIELD && !text.contains(char::is_control);
    let mut texts = summary.failures.iter().flat_map(|it| it.file.iter().chain(&it.test).chain([&it.cause]));
    (summary.failures.len() <= MAX_FAILURES && texts.all(fits)).then(|| json!(summary).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_read_in_skeps_own_image_whatever_the_colony_booted() {
        let home = tempfile::tempdir().unwrap().path().to_owned();
        let folders = crate::folders::Folders { config: home.clone(), state: home.clone(), cache: home };
        let usual = crate::config::Config::general(&folders).unwrap().settings().unwrap();
        let own = Settings { image: "alpine".into(), image_digest: Some(skep_image::Digest::of(b"")), ..usual.clone() };
        assert_eq!(json!(bare(usual.gateway.clone(), own)), json!(usual));
    }

    #[test]
    fn only_an_answer_that_fits_the_schema_gets_through() {
        let replies = |text: &str| {
            let blocks = json!([{ "type": "text", "text": text }]);
            [
                json!({ "content": blocks }),
                json!({ "choices": [{ "message": { "content": text } }] }),
                json!({ "output": [{}, { "content": blocks }] }),
            ]
            .map(|reply| fitted(&reply.to_string()).is_some())
        };
        let with = |cause: &str| json!({ "kind": "test", "failures": [{ "cause": cause, "line": 3 }] }).to_string();
        assert_eq!(replies(&format!("```json\n{}\n```", with("off by one"))), [true; 3]);
        let unfit = [
            with(&"x".repeat(201)),
            with("a\nb"),
            format!("Sure: {}", with("a")),
            r#"{"kind": "run this", "failures": []}"#.to_owned(),
            r#"{"kind": "test", "failures": [], "log": "raw"}"#.to_owned(),
        ];
        assert!(unfit.iter().all(|text| replies(text) == [false; 3]));
    }
}
