use skep_gateway::{Provider, Wire};

use super::paths::MAX_PATTERNS;
use super::*;

const OWN_FILE: &str =
    "\u{feff}version = 1\r\nVetted = ['billing/**']\r\ncustom = '**/*.sql'\r\nopen = ['*.pem', 'site/']\r\n";

/// A colony with a provider for each of `marks`, which is also its name and its vendor.
fn colony(marks: &[Mark]) -> Settings {
    let offer = |mark: &Mark| Offer {
        provider: Provider::new(&mark.to_string(), &[Wire::Chat], "http://127.0.0.1:1".parse().unwrap()),
        secret: None,
        mark: *mark,
        vendor: mark.to_string(),
        barred: None,
    };
    let bars =
        Class::ALL.into_iter().zip([Mark::None, Mark::None, Mark::Trusted, Mark::Vetted, Mark::Trusted]).collect();
    let (offers, given) = (marks.iter().map(offer).collect(), marks.iter().map(Mark::to_string).collect());
    Settings { offers, given, bars, ..Settings::default() }
}

/// The providers that are barred, and which of a few files are masked.
fn routed(mut settings: Settings, task: &str) -> (String, String) {
    let mut rules = Rules::default();
    let warnings = route(&mut settings, &mut rules, task, OWN_FILE.as_bytes()).unwrap();
    let barred: Vec<_> =
        settings.offers.iter().filter(|offer| offer.barred.is_some()).map(|offer| &*offer.vendor).collect();
    assert_eq!(warnings.len(), barred.len());
    let files = "docs/a.txt src/a.rs db/a.sql billing/a.rs infra/README.md docs/a.pem".split(' ');
    (barred.join(" "), files.filter(|file| rules.is_sensitive(file.as_bytes())).collect::<Vec<_>>().join(" "))
}

#[test]
fn a_task_has_the_highest_class_of_the_paths_that_it_names() {
    let cases = [
        (Class::Open, &["fix README.md.", "see docs/guide.html and site/"][..]),
        (
            Class::Standard,
            &["", "speed up the infra", "README.md and src/a.rs", "copy .env.example", "use process.env"],
        ),
        (Class::Standard, &["curl --cacert /etc/ssl/ca.pem https://a.example/infra/x.key"]),
        (Class::Custom, &["tune db/schema.SQL"]),
        (Class::Vetted, &["fix billing/", "see @billing/tax.rs:12, then docs/a.md", "sh -c 'cat billing/*'"]),
        (
            Class::Restricted,
            &["edit `infra/main.tf`", "cat /workspace/Infra/x", "docs/../infra/x", "read .env.", "a\\b.KEY"],
        ),
        (
            Class::Restricted,
            &["rotate (docs/tls.pem)", "--file=./credentials.json", "git show HEAD:.envrc", "all *.pem"],
        ),
    ];
    for (class, task) in cases.into_iter().flat_map(|(class, tasks)| tasks.iter().map(move |task| (class, task))) {
        let mut settings = colony(&[Mark::None]);
        route(&mut settings, &mut Rules::default(), task, OWN_FILE.as_bytes()).unwrap();
        assert_eq!(settings.class, Some(class), "{task}");
    }
}

#[test]
fn a_provider_below_the_bar_is_barred_and_files_above_the_weakest_other_are_masked() {
    let all = || colony(&[Mark::None, Mark::Vetted, Mark::Trusted]);
    let is = |barred: &str, masked: &str| (barred.to_owned(), masked.to_owned());
    assert_eq!(routed(all(), "fix it"), is("", "db/a.sql billing/a.rs infra/README.md docs/a.pem"));
    assert_eq!(routed(all(), "fix billing/a.rs"), is("none", "db/a.sql infra/README.md docs/a.pem"));
    assert_eq!(routed(all(), "fix db/a.sql and billing/"), is("none vetted", ""));
    assert_eq!(routed(colony(&[Mark::Vetted]), "fix infra/"), is("vetted", "db/a.sql infra/README.md docs/a.pem"));

    let mut moved = all();
    moved.bars.extend([(Class::Restricted, Mark::Vetted), (Class::Standard, Mark::Vetted)]);
    assert_eq!(routed(moved.clone(), "fix infra/"), is("none", "db/a.sql"));
    assert_eq!(routed(moved.clone(), "fix it").0, "none");
    assert_eq!(routed(moved.clone(), "fix docs/"), is("", "src/a.rs db/a.sql billing/a.rs infra/README.md docs/a.pem"));
    moved.restricted_vendors = vec!["Vetted".to_owned()];
    assert_eq!(routed(moved, "fix infra/").0, "none trusted");
}

#[test]
fn a_follow_up_is_refused_where_a_first_task_would_bar_a_provider() {
    let is_taken = |mut settings: Settings, task: &str, follow_up: &str| {
        let mut rules = Rules::default();
        route(&mut settings, &mut rules, task, OWN_FILE.as_bytes()).unwrap();
        refuse_if_above(&settings, &rules, follow_up).is_ok()
    };
    let follow_ups = ["go on", "see docs/a.md", "fix src/a.rs", "and billing/", "read infra/", "read .env."];
    let taken = |settings: &Settings, task| follow_ups.map(|text| is_taken(settings.clone(), task, text));
    let mut both = colony(&[Mark::None, Mark::Vetted]);
    assert_eq!(taken(&both, "fix it"), [true, true, true, false, false, false]);
    assert_eq!(taken(&both, "fix billing/a.rs"), [true, true, true, true, false, false]);
    assert_eq!(taken(&colony(&[Mark::Trusted]), "fix it"), [true; 6]);
    both.bars.insert(Class::Standard, Mark::Vetted);
    assert_eq!(taken(&both, "fix docs/"), [false, true, false, false, false, false]);
}

#[test]
fn a_mistake_in_the_repositorys_file_stops_the_run_with_its_line() {
    let cases = [
        ("\nsecret = ['a']", "sensitivity.toml:2: the keys are"),
        ("vetted = [1]", "sensitivity.toml:1: the keys are"),
        ("vetted = ['a/**/b']", "is not a pattern"),
        ("vetted = [", "sensitivity.toml:1: "),
        ("version = 2", "upgrade"),
        (&format!("vetted = [{}]", "'a',".repeat(MAX_PATTERNS + 1)), "at most 1000"),
    ];
    for (file, expected) in cases {
        let message = route(&mut colony(&[]), &mut Rules::default(), "", file.as_bytes()).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
}
