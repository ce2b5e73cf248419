use skep_model::{Message, Stage};
use skep_secrets::Secret;
use skep_store::Colony;

use super::*;
use crate::model_call::scene::{Scene, made_up_token};

const MIXED: &str = "agent.mine.ladder = ['open/low', 'open/middle', 'safe/high']\n";
const JUDGED: &str = "routing.classifier = 'open/judge'\n";

/// The spec that a launch of `work` with the model `auto` comes to.
fn try_launch(scene: &Scene, toml: &str, work: &Work) -> Result<StoredSpec> {
    let folders = &scene.skep.folders;
    let config = scene.configure(&format!("colony.model = 'auto'\n{toml}"));
    let mut settings = config.settings()?;
    let ladder = Ladder::plan(&config, work, &settings, None, folders, &mut drop)?.unwrap();
    let agent = ladder.provisional_agent(&mut settings)?;
    providers::admit(&mut settings, &work.text(), None, folders)?;
    let mut spec = StoredSpec::new(
        &Colony::create(folders)?,
        folders.clone(),
        settings,
        Vec::new(),
    );
    spec.agent = Some(agent);
    ladder.choose(&mut spec, &config, &mut drop)?;
    Ok(spec)
}

fn launch(scene: &Scene, toml: &str, task: &str) -> StoredSpec {
    try_launch(scene, toml, &Work::agent("mine", task).unwrap()).unwrap()
}

/// The colony's first provider, and the model that its agent is told.
fn rung(spec: &StoredSpec) -> String {
    let mut variables = spec.agent.as_ref().unwrap().variables.iter();
    let (_, model) = variables.find(|(name, _)| name == "SKEP_MODEL").unwrap();
    format!("{}/{model}", spec.settings.gateway.given[0])
}

fn last_choice(spec: &StoredSpec) -> String {
    let routing = spec.routing.as_ref().unwrap();
    routing.choices.last().unwrap().to_string()
}

fn store_secret(scene: &Scene, name: &str, value: &str) {
    let secrets = skep_store::vault::secrets(&scene.skep.folders).file_only();
    let value = Secret::new(value.to_owned());
    secrets.set(name, || Ok(value)).unwrap();
}

fn sees_infra(spec: &StoredSpec) -> bool {
    !spec.settings.rules.is_sensitive(b"infra/main.tf")
}

#[test]
fn the_classifiers_grade_picks_the_rung_and_is_recorded_with_its_cost() {
    let scene = Scene::new();
    scene.models.answer("judge", "**2**. It is ordinary.");
    let spec = launch(&scene, &format!("{MIXED}{JUDGED}"), "Tidy");
    assert_eq!(rung(&spec), "open/middle");
    assert_eq!(
        last_choice(&spec),
        "open/middle, as open/judge graded the task 2 of 3 (110 tokens, $0.0011)"
    );
}

#[test]
fn jev_is_asked_for_a_choice_with_its_key_and_under_a_budget() {
    let scene = Scene::new();
    scene.models.answer("jev-latest", "3");
    store_secret(&scene, "JEV", "marzipan");
    let provider = scene.models.provider("typesafe", "typesafe", "none");
    let toml = format!(
        "{MIXED}{provider}provider.typesafe.secret = 'JEV'\nbudget.day = '$1'\n\
         routing.classifier = 'typesafe/jev-latest'"
    );
    let choice = last_choice(&launch(&scene, &toml, "Tidy"));
    assert!(
        choice.starts_with("safe/high") && choice.ends_with("$0.0011)"),
        "{choice}"
    );
    let request = &scene.models.requests()[0];
    assert!(
        request.contains("Bearer marzipan") && !request.contains("max_"),
        "{request}"
    );
}

#[test]
fn a_colony_is_never_given_a_provider_whose_wire_takes_no_limit() {
    let scene = Scene::new();
    let provider = scene.models.provider("typesafe", "typesafe", "none");
    let config = scene.configure(&format!("{provider}gateway.providers = 'typesafe'"));
    let error = config.settings().unwrap_err().to_string();
    assert!(error.contains("only for `routing.classifier`"), "{error}");
}

#[test]
fn a_colony_has_the_masks_of_its_own_rungs_provider() {
    let scene = Scene::new();
    for (grade, is_trusted) in [("1", false), ("3", true)] {
        scene.models.answer("judge", grade);
        let spec = launch(&scene, &format!("{MIXED}{JUDGED}"), "Tidy");
        assert_eq!(sees_infra(&spec), is_trusted);
        assert_eq!(spec.settings.gateway.given.len(), 1);
    }
}

#[test]
fn the_classifier_gets_only_the_redacted_task() {
    let scene = Scene::new();
    store_secret(&scene, "OTHER", "marzipan");
    let task = format!("Tidy with marzipan and {}", made_up_token());
    let work = Work::Agent {
        name: "mine".to_owned(),
        prompt: format!("{task}\n\nA quoted file"),
        task: Some(task),
    };
    try_launch(&scene, &format!("{MIXED}{JUDGED}"), &work).unwrap();
    let request = &scene.models.requests()[0];
    assert!(request.contains("Tidy with [REDACTED"), "{request}");
    for withheld in ["marzipan", &made_up_token(), "A quoted file"] {
        assert!(!request.contains(withheld), "{request}");
    }
}

#[test]
fn a_sensitive_task_reaches_neither_a_rung_nor_a_classifier_below_its_bar() {
    let scene = Scene::new();
    scene.models.answer("judge", "2");
    let ladder = "agent.mine.ladder = ['open/low', 'safe/middle', 'safe/high']\n";
    let spec = launch(&scene, &format!("{ladder}{JUDGED}"), "Tidy infra/main.tf");
    assert_eq!(rung(&spec), "safe/middle");
    assert!(scene.models.requests().is_empty());
}

#[test]
fn without_a_grade_a_colony_starts_on_the_lowest_rung() {
    for (answer, more, cause) in [
        (Some("4"), "", "no number from 1 to 3"),
        (Some("0"), "", "no number from 1 to 3"),
        (Some("Use safe/high"), "", "no number from 1 to 3"),
        (Some("3"), "budget.day = '1k'", "budget"),
        (None, "", "open failed"),
    ] {
        let scene = Scene::new();
        if let Some(answer) = answer {
            scene.models.answer("judge", answer);
        }
        let choice = last_choice(&launch(&scene, &format!("{MIXED}{JUDGED}{more}"), "Tidy"));
        assert!(
            choice.starts_with("open/low") && choice.contains(cause),
            "{choice}"
        );
    }
}

#[test]
fn a_ladder_that_cannot_work_stops_the_launch_before_any_call() {
    let scene = Scene::new();
    let unknown_classifier = format!("{MIXED}routing.classifier = 'nobody/x'");
    for (agent, toml, cause) in [
        ("claude", "", "set `agent.claude.ladder`"),
        (
            "claude",
            "agent.claude.ladder = 'open/low'",
            "speaks no wire of open",
        ),
        (
            "mine",
            "agent.mine.ladder = 'nobody/x'",
            "the rung nobody/x: there is no provider",
        ),
        (
            "mine",
            &unknown_classifier,
            "`routing.classifier`: there is no provider",
        ),
        (
            "mine",
            "agent.mine.ladder = 'open/low'\nsensitivity.standard = 'vetted'",
            "too sensitive",
        ),
    ] {
        let work = Work::agent(agent, "Tidy").unwrap();
        let error = try_launch(&scene, toml, &work).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(scene.models.requests().is_empty());
}

#[test]
fn an_agent_that_is_not_routed_gets_auto_only_if_it_may_know_that_model() {
    let config = Scene::new().configure("colony.model = 'auto'\nagent.claude.model = 'opus'");
    for (name, model) in [("claude", "opus"), ("gemini", "auto"), ("mine", "auto")] {
        let agent = config.find_agent(
            name,
            Some("x".into()),
            "x".into(),
            &mut config.settings().unwrap(),
        );
        let variable = ("SKEP_MODEL".to_owned(), model.to_owned());
        assert!(agent.unwrap().variables.contains(&variable), "{name}");
    }
}

#[test]
fn each_climb_takes_one_rung_up_to_the_top_and_lifts_no_mask() {
    let scene = Scene::new();
    let mut spec = launch(&scene, MIXED, "Tidy");
    for expected in ["open/middle", "safe/high", "safe/high"] {
        climb(&mut spec, &scene.configure(MIXED), &mut drop);
        assert_eq!(rung(&spec), expected);
        assert!(!sees_infra(&spec));
    }
    assert_eq!(spec.routing.unwrap().choices.len(), 3);
}

#[test]
fn a_climb_passes_over_a_provider_that_may_not_see_the_colonys_files() {
    let scene = Scene::new();
    let ladder = "agent.mine.ladder = ['safe/low', 'open/middle', 'safe/high']";
    let mut spec = launch(&scene, ladder, "Tidy");
    climb(&mut spec, &scene.configure(ladder), &mut drop);
    assert_eq!(rung(&spec), "safe/high");
    assert_eq!(spec.settings.gateway.given, ["safe"]);
}

#[test]
fn failed_checks_are_retried_only_if_that_is_set_and_a_rung_is_left() {
    let scene = Scene::new();
    let stop = |stage| Error::PublishingStopped {
        stage,
        message: Message::plain("make test fails"),
    };
    let failed = stop(Stage::CheckFailed);
    let mut spec = launch(&scene, MIXED, "Tidy");
    assert!(retry(&spec, &failed).unwrap().is_none());

    let config = scene.configure(&format!("{MIXED}routing.retry = true"));
    assert!(retry(&spec, &stop(Stage::Held)).unwrap().is_none());
    for _ in 0..2 {
        let prompt = retry(&spec, &failed).unwrap().unwrap().follow_up.unwrap();
        assert!(
            prompt.contains(">\nmake test fails\n</untrusted-"),
            "{prompt}"
        );
        climb(&mut spec, &config, &mut drop);
    }
    assert!(retry(&spec, &failed).unwrap().is_none());
}
