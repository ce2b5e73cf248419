use serde_json::{Value, json};
use skep_model::map::Map;
use skep_redact::Redactor;

fn part(name: &str, uses: &[&str]) -> Value {
    json!({ "name": name, "path": name, "about": "Does it.", "uses": uses })
}

fn parse(parts: Vec<Value>) -> Result<Map, String> {
    let map = json!({ "summary": "A shop.", "parts": parts });
    Map::parse(&map.to_string(), &Redactor::new())
}

fn with(field: &str, value: &str) -> Vec<Value> {
    let mut changed = part("a", &[]);
    changed[field] = value.into();
    vec![changed]
}

#[test]
fn a_map_that_breaks_a_rule_is_refused_with_that_rule() {
    let many = (0..25).map(|number| part(&number.to_string(), &[]));
    let cases = [
        (Vec::new(), "1 to 24 parts"),
        (many.collect(), "1 to 24 parts"),
        (vec![part("a", &[]), part("a", &[])], "named \"a\" too"),
        (vec![part("a", &["b"])], "\"b\", which is no other part"),
        (vec![part("a", &["a"])], "\"a\", which is no other part"),
        (vec![part("a", &["b"; 9]), part("b", &[])], "more than 8"),
        (with("name", &"é".repeat(25)), "1 to 24 characters"),
        (with("name", " \u{200b}"), "1 to 24 characters"),
        (with("about", &"a".repeat(201)), "1 to 200 characters"),
        (with("path", &"a".repeat(121)), "1 to 120 characters"),
        (with("path", "/etc"), "must lead down"),
        (with("path", "a/../.."), "must lead down"),
        (with("svg", "<svg>"), "unknown field `svg`"),
        (with("about", &" ".repeat(16 << 10)), "over 16 KiB"),
    ];
    for (parts, rule) in cases {
        let error = parse(parts).unwrap_err();
        assert!(error.contains(rule), "{rule}: {error}");
    }
}

#[test]
fn a_secret_is_redacted_also_behind_an_escape() {
    let json = r#"{"summary": "marz\u0069pan", "parts": [{"name": "a", "path": "a", "about": "b\n\u202ec"}]}"#;
    let map = Map::parse(json, &Redactor::knowing(["marzipan"])).unwrap();
    assert_eq!(map.summary, "[REDACTED:known]");
    assert_eq!(map.parts[0].about, "b c");
}

#[test]
fn a_note_gives_back_its_commit_and_its_map() {
    let map = parse(vec![part("a \"1\"", &["b"]), part("b", &[])]).unwrap();
    let note = map.to_note("c0ffee");
    assert_eq!(Map::from_note(&note), Some(("c0ffee", map)));
    assert_eq!(Map::from_note("Use make.\n"), None);
}

#[test]
fn the_example_in_the_prompt_is_a_map() {
    let prompt = skep_model::map::prompt();
    let example = prompt.split("\n\n").nth(1).unwrap();
    assert_eq!(
        Map::parse(example, &Redactor::new()).unwrap().parts.len(),
        2
    );
}
