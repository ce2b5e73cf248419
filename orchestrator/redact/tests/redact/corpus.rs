//! Recall and false alarms on generated lines, which are model-labelled: each template is a secret or is not.
//! `--nocapture` prints the figures of `docs/redaction.md`.

use crate::dice::{ALNUM, BASE32, BASE64, Dice, HEX, URL_SAFE};
use crate::{redact, scan};

const SAMPLES: usize = 2000;
const SIGNS: &str = "ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz23456789!#$%&*+-=?@^_()";
const WORDS: &[&str] = &[
    "Request", "Handler", "Json", "Token", "Factory", "Http2", "Queue", "Index", "Key", "Value", "Of", "To", "X509",
    "Utf8", "Password", "Buffer", "Max", "Size", "Async", "IO", "URL", "Proxy", "Get", "By", "Id", "V2", "Zone",
    "Lock",
];
const ANYWHERE: &[&str] =
    &["§", "using § for the upload", "{\"level\":\"info\",\"msg\":\"got\\n§\"}", "+ deploy '§' --now", "value=§ n=1"];
const PASSWORDS: &[&str] = &[
    "DB_PASSWORD=§",
    "password: '§'",
    "{\"user\":\"app\",\"password\":\"§\"}",
    "spring.datasource.password=§",
    "login --password § -v",
    "conn = connect(password=\"§\")",
];
const NAMED: &[&str] = &[
    "API_KEY=§",
    "  client_secret: §",
    "{\"accessToken\":\"§\"}",
    "> X-Auth-Token: §",
    "GET /v1?api_key=§&n=1 200",
    "const apiKey = '§';",
    "Authorization: Bearer §",
];
const URLS: &[&str] =
    &["postgres://app:§@db:5432/app", "fetching https://ci:§@host.test/a.git", "\"redis://:§@cache\""];

type Make = fn(&mut Dice) -> String;

fn generated(dice: &mut Dice) -> String {
    let (alphabet, length) = (dice.pick(&[ALNUM, BASE64, URL_SAFE, HEX, BASE32]), 20 + dice.below(45));
    dice.text(alphabet, length)
}

fn random(dice: &mut Dice) -> String {
    let (alphabet, length) = (dice.pick(&[ALNUM, BASE64, URL_SAFE]), 32 + dice.below(33));
    dice.text(alphabet, length)
}

fn chosen(dice: &mut Dice) -> String {
    let word = dice.pick(&["Winter", "dragon", "Marigold", "letmein", "correct-horse", "Liverpool"]);
    word.to_owned() + dice.pick(&["", "1", "2031", "99!", "_7"])
}

fn identifier(dice: &mut Dice) -> String {
    let joint = dice.pick(&["", "", "_"]);
    (0..4 + dice.below(8)).map(|_| dice.pick(WORDS)).collect::<Vec<_>>().join(joint)
}

fn percent(count: usize) -> f64 {
    100.0 * count as f64 / SAMPLES as f64
}

#[test]
fn secrets_are_caught() {
    // The name, the secrets, their places, and the least recall of redaction and of a scan.
    let classes: [(&str, Make, &[&str], f64, f64); 8] = [
        ("provider tokens", Dice::token, ANYWHERE, 100.0, 99.9),
        ("JWTs", Dice::jwt, ANYWHERE, 100.0, 100.0),
        ("generated values with a name", generated, NAMED, 99.5, 95.0),
        ("generated passwords with a name", |dice| dice.text(SIGNS, 16), PASSWORDS, 97.0, 93.0),
        ("chosen passwords with a name", chosen, PASSWORDS, 95.0, 60.0),
        ("passwords in URLs", |dice| dice.text(URL_SAFE, 16), URLS, 100.0, 97.0),
        ("random strings with no name", random, ANYWHERE, 97.0, 0.0),
        ("hexadecimal with no name", |dice| dice.text(HEX, 40), ANYWHERE, 0.0, 0.0),
    ];
    let (mut dice, mut enough) = (Dice(11), true);
    for (name, make, places, least_redacted, least_found) in classes {
        let (mut redacted, mut found) = (0, 0);
        for _ in 0..SAMPLES {
            let secret = make(&mut dice);
            let line = dice.pick(places).replace('§', &secret);
            let out = redact(&line);
            let out: String = out.split("[REDACTED:").map(|part| part.split_once(']').map_or(part, |x| x.1)).collect();
            let leaks = (0..=secret.len() - 6).any(|at| out.contains(&secret[at..at + 6]));
            (redacted, found) = (redacted + usize::from(!leaks), found + usize::from(!scan(&line).is_empty()));
        }
        println!("{name}: {:.2}% redacted, {:.2}% found", percent(redacted), percent(found));
        enough &= percent(redacted) >= least_redacted && percent(found) >= least_found;
    }
    assert!(enough);
}

#[test]
fn look_alikes_are_not() {
    let digests: &[&str] = &["\"integrity\": \"sha512-§==\"", "a.test/b v1.0.0/go.mod h1:§=", "{\"etag\":\"§\"}"];
    let code: &[&str] =
        &["at com.acme.§(Main.java:7)", "token = §(password)", "test §::key ... ok", "/src/Main/§.ts:1:2"];
    // The name, the strings, their places, and the most false alarms of redaction. A scan may have none.
    let classes: [(&str, Make, &[&str], f64); 5] = [
        ("commits and checksums", |dice| dice.text(HEX, 40), ANYWHERE, 0.0),
        ("UUIDs", Dice::uuid, ANYWHERE, 0.0),
        ("digests in base64", |dice| dice.text(BASE64, 86), digests, 0.0),
        ("images", |dice| format!("data:image/png;base64,{}", dice.text(BASE64, 2000)), ANYWHERE, 0.0),
        ("long identifiers and paths", identifier, code, 0.5),
    ];
    let (mut dice, mut few) = (Dice(12), true);
    for (name, make, places, most) in classes {
        let (mut redacted, mut found) = (0, 0);
        for _ in 0..SAMPLES {
            let line = dice.pick(places).replace('§', &make(&mut dice));
            (redacted, found) = (redacted + usize::from(redact(&line) != line), found + scan(&line).len());
        }
        println!("{name}: {:.2}% redacted, {:.2}% found", percent(redacted), percent(found));
        few &= percent(redacted) <= most && found == 0;
    }
    assert!(few);
}
