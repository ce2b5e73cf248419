use serde_json::json;
use skep_model::Message;
use skep_model::agent::Event;
use skep_store::{Colony, Filter, Show, gateway_log};

use super::*;
use crate::RecallRequest;
use crate::launch::providers;
use crate::model_call::scene::{Scene, made_up_token};

const ON: &str = "summary.model = 'open/small'\ngateway.providers = 'open'";
const ANSWER: &str = r#"{"title": "Feed the walrus", "summary": "It has had its herring."}"#;

fn ending(status: Status) -> Ending {
    Ending {
        status,
        code: 0,
        reason: None,
        fix: None,
    }
}

fn say(spec: &StoredSpec, text: &str) {
    let event = LogEvent::Agent(Event::Text { text: text.into() });
    let mut log = EventLog::create(&spec.colony()).unwrap();
    log.add(event).unwrap();
}

/// A colony whose end is recorded, and whose lease this process still has.
fn ended(scene: &Scene, toml: &str, task: &str) -> StoredSpec {
    scene.models.answer("small", ANSWER);
    let folders = &scene.skep.folders;
    let config = scene.configure(toml);
    let mut settings = config.settings().unwrap();
    let agent = config.find_agent("mine", Some(task.into()), task.into(), &mut settings);
    providers::admit(&mut settings, task, None, folders).unwrap();
    let colony = Colony::create(folders).unwrap();
    let mut spec = StoredSpec::new(&colony, folders.clone(), settings, Vec::new());
    spec.agent = Some(agent.unwrap());
    spec.save().unwrap();
    let store = scene.skep.store().unwrap();
    store.insert(&spec).unwrap();
    store
        .set_ended(&spec.id, &ending(Status::Done), true)
        .unwrap();
    say(&spec, "All is tidy.");
    spec
}

/// Returns what the user is told.
fn sum_up(spec: &StoredSpec) -> String {
    let mut told = String::new();
    write(spec, &ending(Status::Done), &mut |message: Message| {
        told += &message.text
    });
    told
}

fn title(spec: &StoredSpec) -> Option<String> {
    Some(Summary::load(&spec.colony())?.title)
}

#[test]
fn no_model_is_asked_until_the_operator_names_one() {
    let scene = Scene::new();
    assert_eq!(
        sum_up(&ended(&scene, "gateway.providers = 'open'", "Tidy")),
        ""
    );
    assert!(scene.models.requests().is_empty());
}

#[test]
fn a_summary_comes_by_each_wire_and_is_charged_to_its_colony() {
    for wire in ["anthropic", "openai-chat", "openai-responses", "gemini"] {
        let scene = Scene::new();
        let provider = scene.models.provider("other", wire, "trusted");
        let toml = format!("{provider}summary.model = 'other/small'\nbudget.day = '$1'");
        let spec = ended(&scene, &toml, "Tidy");
        assert_eq!(sum_up(&spec), "", "{wire}");
        assert_eq!(title(&spec).unwrap(), "Feed the walrus");
        let totals = gateway_log::totals(&spec.colony()).unwrap();
        assert_eq!(totals.cost_usd, 0.0011, "{wire}");
    }
}

#[test]
fn a_budget_that_is_spent_stops_the_summarys_call() {
    for budget in ["budget.colony = '1k'", "budget.day = '$0.001'"] {
        let scene = Scene::new();
        let told = sum_up(&ended(&scene, &format!("{ON}\n{budget}"), "Tidy"));
        assert!(
            told.contains("no summary") && told.contains("budget"),
            "{told}"
        );
        assert!(scene.models.requests().is_empty());
    }
}

#[test]
fn a_conversation_goes_only_to_a_provider_that_may_see_all_that_its_colony_could() {
    for (providers, task) in [
        ("['safe']", "Tidy"),
        ("[]", "Tidy"),
        ("['safe', 'open']", "Tidy infra/main.tf"),
    ] {
        let scene = Scene::new();
        let toml = format!("summary.model = 'open/small'\ngateway.providers = {providers}");
        let told = sum_up(&ended(&scene, &toml, task));
        assert!(told.contains("could see restricted files"), "{told}");
        assert!(scene.models.requests().is_empty());
    }
}

#[test]
fn the_model_reads_a_bounded_conversation_with_no_secret_in_a_container() {
    let scene = Scene::new();
    let spec = ended(&scene, ON, "Tidy");
    for _ in 0..100 {
        say(&spec, &format!("{} {}", unique_word(), "é".repeat(999)));
    }
    say(&spec, &format!("The last word is {}", made_up_token()));
    sum_up(&spec);
    let request = &scene.models.requests()[0];
    assert!(request.len() < START_BYTES + END_BYTES + 2000);
    assert!(!request.contains(&made_up_token()));
    for part in ["<untrusted-", "All is tidy", "The last word"] {
        assert!(request.contains(part), "{part}");
    }
}

/// A message that repeats the one before it is dropped.
fn unique_word() -> String {
    skep_model::text::random_word().unwrap()
}

#[test]
fn a_models_words_are_kept_short_plain_and_redacted() {
    let scene = Scene::new();
    let spec = ended(&scene, ON, "Tidy");
    let split_token = made_up_token().replace('_', "\u{200b}_");
    let answer =
        json!({ "title": format!("a\n\x1b[2Jb {split_token}"), "summary": "x".repeat(9000) });
    scene
        .models
        .answer("small", &format!("Sure!\n```json\n{answer}\n```"));
    sum_up(&spec);
    let summary = Summary::load(&spec.colony()).unwrap();
    assert!(summary.title.starts_with("a [2Jb [REDACTED"), "{summary:?}");
    assert_eq!(summary.text.chars().count(), TEXT_WIDTH);
}

#[test]
fn an_answer_that_is_no_summary_is_reported_and_outdates_the_last() {
    for answer in [
        "",
        "No.",
        "} {",
        r#"{"title": " ", "summary": ""}"#,
        r#"{"title": 1}"#,
    ] {
        let scene = Scene::new();
        let spec = ended(&scene, ON, "Tidy");
        sum_up(&spec);
        say(&spec, "More is tidy.");
        scene.models.answer("small", answer);
        assert!(sum_up(&spec).contains("is no summary"), "{answer}");
        assert_eq!(title(&spec), None);
    }
}

#[test]
fn a_provider_that_is_down_unknown_or_hangs_is_reported() {
    for (model, cause) in [
        ("open/absent", "open failed"),
        ("open/hang", "no answer came in"),
        ("nobody/small", "there is no provider"),
    ] {
        let scene = Scene::new();
        let toml = format!(
            "summary.model = '{model}'\ngateway.providers = 'open'\nprovider.open.timeout = '1s'"
        );
        let told = sum_up(&ended(&scene, &toml, "Tidy"));
        assert!(told.contains(cause), "{told}");
    }
}

#[test]
fn one_conversation_is_paid_for_once() {
    let scene = Scene::new();
    let spec = ended(&scene, ON, "Tidy");
    sum_up(&spec);
    sum_up(&spec);
    assert_eq!(scene.models.requests().len(), 1);
}

#[test]
fn a_colony_that_was_flagged_or_stopped_gets_no_summary() {
    let scene = Scene::new();
    for status in [Status::Flagged, Status::Stopped] {
        write(&ended(&scene, ON, "Tidy"), &ending(status), &mut drop);
    }
    assert!(scene.models.requests().is_empty());
}

#[test]
fn a_chats_message_gets_no_summary() {
    let scene = Scene::new();
    let mut spec = ended(&scene, ON, "Tidy");
    spec.reading = Some(skep_model::reading::Reading::Chat);
    sum_up(&spec);
    assert!(scene.models.requests().is_empty());
}

#[test]
fn recall_finds_a_summary_that_came_after_an_earlier_search() {
    let scene = Scene::new();
    let spec = ended(&scene, ON, "Tidy");
    let request = RecallRequest {
        words: "herring",
        repository: None,
        limit: 1,
        sees: &|_| true,
    };
    assert!(scene.skep.recall(&request, &mut drop).unwrap().is_empty());
    sum_up(&spec);
    let found = scene.skep.recall(&request, &mut drop).unwrap();
    assert_eq!(found[0].summary.as_ref().unwrap().title, "Feed the walrus");
}

#[test]
fn the_lists_search_finds_a_title() {
    let scene = Scene::new();
    ended(&scene, ON, "Tidy");
    sum_up(&ended(&scene, ON, "Tidy"));
    let filter = Filter {
        show: Show::default(),
        search: "WALRUS",
        before: None,
        sees: &|_| true,
    };
    assert_eq!(
        scene
            .skep
            .store()
            .unwrap()
            .select(&filter, 9)
            .unwrap()
            .len(),
        1
    );
}
