//! Two colonies use models on one day's budget: one on vetted files, and one on plain ones.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use self::collector::{Collector, attribute, named, settle};
use super::provider::provider;
use crate::user::{Ran, User};

#[path = "../../telemetry/collector.rs"]
mod collector;

/// `ask URL TOKEN MODEL` prints the status, and leaves the answer in /tmp/answer. Reading the
/// system's whole bundle of roots would take most of the test's time in the lab.
const ASK: &str = r#"ask() { curl -sS --cacert "$NODE_EXTRA_CA_CERTS" "$1" -H "Authorization: Bearer $2" -o /tmp/answer -w '%{http_code}\n' \
    -d "{\"model\": \"$3\", \"max_tokens\": 1000, \"max_output_tokens\": 1000}"; }
"#;

const VETTED_WORK: &str = r#"cat "$1"; ls infra 2>/dev/null || echo no infra
ask https://api.anthropic.com/v1/messages "$SKEP_GATEWAY_TOKEN" any; grep -o 'trust level vetted' /tmp/answer
ask "$OPENAI_BASE_URL/responses" "$OPENAI_API_KEY" own
ask "$OPENAI_BASE_URL/responses" "$OPENAI_API_KEY" hang
"#;

const PLAIN_WORK: &str = r#"ls; git log -p | grep -c 'confidentia[l]' || true
echo "${CLAUDE_CODE_OAUTH_TOKEN%%SKEP*} ${ANTHROPIC_API_KEY-unset} ${OPENAI_API_KEY-unset}"
ask https://api.openai.com/v1/responses mine any; grep -o 'add --provider openai' /tmp/answer
ask https://api.anthropic.com/v1/messages mine any
for turn in 1 2 3; do ask https://api.anthropic.com/v1/messages "$CLAUDE_CODE_OAUTH_TOKEN" claude-haiku-4-5; cat /tmp/answer >> answers; done
grep -c "$CLAUDE_CODE_OAUTH_TOKEN" answers; env > environment; exit 9
"#;

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    run_without_key: Ran,
    colonies_without_key: Vec<Value>,
    run_with_key_in_variable: Ran,
    vetted_run: Ran,
    plain_run: Ran,
    plain_status: String,
    plain_gateway_log: String,
    /// The stored files that hold the key, and then the number of saved environments among all that
    /// were searched.
    search_for_key: String,
    /// What a collector was sent of the plain run.
    spans: Vec<Value>,
    metrics: Vec<Value>,
    collector_has_key: bool,
}

fn key() -> String {
    ["made", "up", &"k".repeat(30)].join("-")
}

/// `skep run FLAGS`, with the key for both providers.
fn run(user: &User, flags: &str) -> Command {
    let mut command = user.skep_command(&format!("run {flags}").split(' ').collect::<Vec<_>>());
    command
        .env("INHOUSE_KEY", key())
        .env("CLAUDE_CODE_OAUTH_TOKEN", key());
    command
}

fn story() -> Observed {
    let user = User::with(&[
        (".skep/sensitivity.toml", "vetted = ['billing/']\n"),
        ("billing/rates", "confidential rates\n"),
        ("infra/hosts", "confidential hosts\n"),
        ("old.key", "confidential key\n"),
        ("vetted", &format!("{ASK}{VETTED_WORK}")),
        ("plain", &format!("{ASK}{PLAIN_WORK}")),
    ]);
    user.sh("git rm -q old.key; git commit -qm Remove");
    let key = key();
    let (config, hung) = provider(&user, &key);
    // A request reserves about 1,580 tokens. The first colony takes 1,100 and 1,580, which leaves
    // room for two more.
    user.configure(&format!(
        "{config}budget.day = 5500\nfiles.unmask = ['hosts']"
    ));
    let search = format!(
        "cd ../.local/state; grep -rl --exclude='*.ext4' {key} . || true; \
         grep -rl SKEP_GATEWAY_TOKEN= --include=environment . | wc -l"
    );
    let finish = |flags| Ran::from(run(&user, flags).output().unwrap());
    let collector = Collector::answering(200);
    let otlp = ["telemetry", "on", "otlp", "--to", &collector.url];
    user.skep(&otlp).ok();
    Observed {
        run_without_key: user.run(&["--provider", "anthropic"], "true"),
        colonies_without_key: user.colonies(),
        run_with_key_in_variable: finish("--provider inhouse --env INHOUSE_KEY -- true"),
        vetted_run: run_until_a_request_hangs(&user, &hung),
        plain_run: finish("--provider anthropic --allow * --budget $1 -- sh -e plain"),
        plain_status: user.newest("status"),
        plain_gateway_log: fs::read_to_string(user.colony_folder().join("gateway.jsonl")).unwrap(),
        spans: {
            settle(&user);
            collector.spans()
        },
        metrics: collector.metrics(),
        collector_has_key: collector.has_seen(&key),
        search_for_key: user.sh(&search),
    }
}

/// Runs [`VETTED_WORK`], and kills the keeper during its last request. The result's `stdout` has the
/// lines from before that request.
fn run_until_a_request_hangs(user: &User, hung: &mpsc::Receiver<()>) -> Ran {
    let flags = "--provider anthropic --provider inhouse -- sh -e vetted billing/rates";
    let mut cli = run(user, flags)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines: Vec<_> = BufReader::new(cli.stdout.as_mut().unwrap())
        .lines()
        .take(5)
        .map(Result::unwrap)
        .collect();
    // Unless the provider has answered one request, it may never get the one that hangs.
    assert!(
        lines.get(4).is_some_and(|status| status == "200"),
        "{lines:?} {:?}",
        cli.kill()
            .and_then(|()| cli.wait_with_output())
            .map(Ran::from)
    );

    hung.recv().unwrap();
    let (_, keeper) = user
        .processes()
        .into_iter()
        .find(|(name, _)| name == "skep-keeper")
        .unwrap();
    kill_process(Pid::from_raw(keeper).unwrap(), Signal::KILL).unwrap();
    Ran {
        stdout: lines.join("\n"),
        ..cli.wait_with_output().unwrap().into()
    }
}

fn vetted_lines() -> Vec<&'static str> {
    STORY.vetted_run.stdout.lines().collect()
}

/// The words that [`PLAIN_WORK`] printed.
fn plain_words() -> Vec<&'static str> {
    STORY.plain_run.stdout.split_whitespace().collect()
}

#[test]
fn a_provider_with_no_key_starts_no_colony_and_says_how_to_add_one() {
    let advice = "`skep login claude` or `skep secret set ANTHROPIC_API_KEY`";
    STORY.run_without_key.assert_ends(2, advice);
    assert!(STORY.colonies_without_key.is_empty());
}

#[test]
fn a_providers_key_cannot_be_passed_as_a_variable() {
    let reason = "the variable INHOUSE_KEY would hand the colony the real value";
    STORY.run_with_key_in_variable.assert_ends(2, reason);
}

#[test]
fn a_colony_sees_only_the_files_that_its_providers_mark_allows() {
    assert_eq!(vetted_lines()[..2], ["confidential rates", "no infra"]);
    assert_eq!(plain_words()[..3], ["README.md", "plain", "vetted"]);
}

#[test]
fn a_task_on_vetted_files_reaches_only_a_vetted_provider() {
    assert_eq!(vetted_lines()[2..], ["403", "trust level vetted", "200"]);
}

#[test]
fn a_run_warns_of_a_provider_that_its_task_bars() {
    let warning = "403 for anthropic: the task names billing/rates, which is vetted";
    STORY.vetted_run.assert_ends(125, warning);
}

#[test]
fn a_run_names_the_files_that_are_masked_for_its_provider() {
    STORY
        .plain_run
        .assert_ends(9, "billing/rates (masked)")
        .assert_ends(9, "too sensitive for anthropic");
}

#[test]
fn the_history_holds_no_masked_file() {
    assert_eq!(plain_words()[3], "0");
}

#[test]
fn a_colony_has_a_placeholder_only_for_the_credential_in_use() {
    assert_eq!(plain_words()[4..7], ["sk-ant-oat01-", "unset", "unset"]);
}

#[test]
fn a_provider_that_was_not_named_is_refused_with_the_flag_to_add() {
    assert_eq!(plain_words()[7..11], ["403", "add", "--provider", "openai"]);
}

#[test]
fn a_request_with_a_token_of_the_colonys_own_making_is_refused() {
    assert_eq!(plain_words()[11], "401");
}

#[test]
fn the_days_budget_counts_another_colonys_unfinished_request() {
    assert_eq!(plain_words()[12..15], ["200", "200", "402"]);
}

#[test]
fn a_key_that_the_provider_echoes_arrives_as_the_placeholder() {
    assert_eq!(plain_words()[15..], ["2"]);
}

#[test]
fn a_spent_budget_ends_in_its_own_status() {
    STORY
        .plain_run
        .assert_ends(9, "the day's budget of 5500 tokens is spent");
    assert_eq!(STORY.plain_status, "budget-spent");
}

#[test]
fn a_run_ends_with_its_usage_and_cost() {
    let usage = "3 requests, 200 tokens in (0 cached), 2000 out, $0.0102";
    STORY.plain_run.assert_ends(9, usage);
}

#[test]
fn the_gateways_log_says_which_request_failed_and_why() {
    let failures: Vec<_> = STORY
        .plain_gateway_log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["failure"].clone())
        .collect();
    assert_eq!(json!(failures), json!([null, null, "budget-spent"]));
}

#[test]
fn no_key_is_in_a_colonys_variables_or_its_folder() {
    assert_eq!(STORY.search_for_key, "1\n");
}

fn nanos(span: &Value, field: &str) -> u64 {
    span[field].as_str().unwrap().parse().unwrap()
}

/// The spans of the plain run. A run that failed to start comes before it.
fn plain_spans() -> Vec<Value> {
    let trace = &STORY.spans.last().unwrap()["traceId"];
    let spans = STORY.spans.iter().filter(|span| span["traceId"] == *trace);
    spans.cloned().collect()
}

#[test]
fn a_runs_trace_has_its_queue_its_boot_and_its_model_calls_in_order() {
    let spans = plain_spans();
    let run = named(&spans, "run");
    let mut reached = nanos(run, "startTimeUnixNano");
    for name in ["queue", "boot", "chat claude-haiku-4-5"] {
        let span = named(&spans, name);
        assert_eq!(span["parentSpanId"], run["spanId"]);
        assert!(reached <= nanos(span, "startTimeUnixNano"), "{span}");
        reached = nanos(span, "endTimeUnixNano");
    }
    assert!(reached <= nanos(run, "endTimeUnixNano"));
}

#[test]
fn a_call_that_the_budget_refuses_is_a_failed_span() {
    let mut calls = plain_spans();
    calls.retain(|span| span["name"] == "chat claude-haiku-4-5");
    let errors = calls.iter().map(|call| attribute(call, "error.type"));
    assert_eq!(Vec::from_iter(errors), ["", "", "budget-spent"]);
    assert_eq!(calls[2]["status"]["code"], "STATUS_CODE_ERROR");
}

#[test]
fn the_metrics_have_the_tokens_that_the_provider_counted() {
    let usage = named(&STORY.metrics, "gen_ai.client.token.usage");
    let points = usage["histogram"]["dataPoints"].as_array().unwrap();
    let sums = points.iter().map(|point| point["sum"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(sums), [200.0, 2000.0]);
}

#[test]
fn the_collector_never_gets_the_key() {
    assert!(!STORY.spans.is_empty() && !STORY.collector_has_key);
}
