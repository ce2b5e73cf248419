//! Pulls from docker-registry, to which skopeo has pushed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use skep_image::Digest;

use crate::layout::{Layer, Layout};
use crate::registry::Registry;
use crate::user::{Ran, User};
use crate::{files, image, image_command};

impl Registry {
    /// Pushes an index of an image for arm64 and one for amd64, whose one file holds `content`.
    /// Returns its digest.
    fn push(&self, user: &User, tag: &str, content: &str, flags: &str) -> String {
        let layout = Layout::at(user.path("image"));
        let build = |architecture, content| {
            layout.image(
                architecture,
                &[],
                &[Layer::new().file("file", content).tar()],
            )
        };
        layout.index(&[build("arm64", "other"), build("amd64", content)]);
        user.sh(&format!(
            "skopeo --insecure-policy copy -q --all --dest-tls-verify=false --dest-creds {} --digestfile ../digest \
             {flags} oci:../image docker://{}/{tag}; cat ../digest",
            login(),
            self.address
        ))
    }
}

/// A made-up `USER:PASSWORD`.
fn login() -> String {
    format!("reader:made-up-{}", std::process::id())
}

/// Answers each request, given as its head, with the bytes that `answer` makes of it. Returns the
/// address.
fn serve(mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            let lines = (&mut reader).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut request = head.join("\n") + "\n\n";
            let _ = reader
                .take(length.unwrap_or(0))
                .read_to_string(&mut request);
            let _ = client.write_all(&answer(&request));
        }
    });
    address
}

fn response(status: u16, header: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} -\r\n{header}Connection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

/// The path and query of a request, given its head.
fn target(head: &str) -> &str {
    head.split(' ').nth(1).unwrap_or_default()
}

#[test]
fn a_tag_stays_pinned_until_it_is_updated_and_each_kind_of_login_is_found() {
    let user = User::with(&[]);
    let password = login().replace("reader:", "");
    user.sh(&format!(
        r#"perl -e 'print "reader:", crypt("{password}", q($2b$04$) . "." x 22)' > ../htpasswd"#
    ));
    let registry = Registry::start(
        &user,
        json!({}),
        json!({ "htpasswd": { "realm": "test", "path": user.path("htpasswd") } }),
    );
    let address = registry.address.clone();
    let name = format!("{}/team/dev:1", registry.address);
    let first = registry.push(&user, "team/dev:1", "first", "");
    image(&user, &["pull", &name]).ends(2, &format!("wants a login; run `docker login {address}`"));

    let docker =
        |config: Value| user.write(".docker/config.json", &format!("\u{feff}{config}\r\n"));
    let wrong = STANDARD.encode("reader:wrong");
    docker(json!({ "auths": { &address: { "auth": wrong } } }));
    let refused = image(&user, &["pull", &name]).ends(2, "refused the login");
    assert!(!refused.stderr.contains(&wrong));

    // With the right login, only one of two pulls at once converts the image.
    docker(
        json!({ "auths": { format!("http://{address}/v2/"): { "auth": STANDARD.encode(login()) } } }),
    );
    let pulls = [(); 2].map(|()| {
        image_command(&user, &["pull", &name])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    });
    let pulls = pulls.map(|pull| Ran::from(pull.unwrap().wait_with_output().unwrap()).ok());
    let converting = pulls
        .iter()
        .filter(|pull| pull.stderr.contains("converting"));
    assert_eq!(converting.count(), 1);
    assert!(pulls.iter().all(|pull| pull.stdout.trim() == first));
    image(&user, &["pull", &format!("{address}/team/dev:absent")])
        .ends(2, "check the name and the tag");

    // The tag moves, but the pin holds. The login now comes from a credential helper.
    let second = registry.push(&user, "team/dev:1", "second", "--dest-compress-format zstd");
    fs::remove_dir_all(user.path("cache")).unwrap();
    docker(json!({ "credHelpers": { &address: "test" } }));
    let answer = json!({ "Username": "reader", "Secret": password });
    user.write(
        "bin/docker-credential-test",
        &format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {address}' ] && echo '{answer}'"),
    );
    let path = user.sh("chmod +x ../bin/*; printf %s $HOME/bin:$PATH");
    let pulled = image_command(&user, &["pull", &name])
        .env("PATH", path)
        .output()
        .unwrap();
    assert_eq!(files(&user, pulled.into()), "file = first\n");

    // An update moves the pin. The login now comes from the secret store.
    user.configure(&format!("registry.'{address}'.secret = 'LOGIN'"));
    image(&user, &["update"]).ends(2, "skep secret set LOGIN");
    user.sh(&format!(
        "echo {} | {} secret set --plain-text LOGIN",
        login(),
        env!("CARGO_BIN_EXE_skep")
    ));
    image(&user, &["update"]).ends(0, &format!("is now {second}"));
    image(&user, &["update", &name]).ends(0, "up to date");
    registry.push(&user, "team/docker:latest", "third", "--format v2s2");
    let pulled = image(&user, &["pull", &format!("{address}/team/docker")]);
    assert_eq!(files(&user, pulled), "file = third\n");
    image(&user, &["rm", &format!("{address}/team/docker")]).ok();

    // A tag that is pinned and cached needs no registry.
    drop(registry);
    assert_eq!(
        files(&user, image(&user, &["pull", &name])),
        "file = second\n"
    );
    let list = || {
        serde_json::from_str::<Vec<Value>>(&image(&user, &["list", "--json"]).ok().stdout).unwrap()
    };
    let listed: Vec<_> = list()
        .iter()
        .map(|image| json!([image["name"], image["digest"]]))
        .collect();
    assert_eq!(listed, [json!([name, second]), json!([null, first])]);
    let lock = fs::read_to_string(user.path(".config/skep/images.lock")).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&lock).unwrap(),
        json!({ "version": 1, "images": { &name: second } })
    );
    image(&user, &["rm", &name, &first]).ok();
    assert!(list().is_empty());

    user.write(
        ".config/skep/images.lock",
        r#"{"version": 2, "images": []}"#,
    );
    image(&user, &["pull", &name]).ends(2, "newer skep");
}

#[test]
fn a_registry_behind_tls_is_asked_with_a_token_for_one_repository() {
    let user = User::with(&[]);
    let signing_key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let cert = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
        .unwrap()
        .self_signed(&signing_key)
        .unwrap();
    let issued = rcgen::CertifiedKey { cert, signing_key };
    user.write("cert.pem", &issued.cert.pem());
    user.write("key.pem", &issued.signing_key.serialize_pem());
    let random = ring::rand::SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        &issued.signing_key.serialize_der(),
        &random,
    );
    let key = key.unwrap();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();

    // The registry checks these tokens itself: anyone may pull from `open`, and the reader may do
    // anything.
    let realm = serve(move |head| {
        seen.lock().unwrap().push(head.to_owned());
        let is_reader = head.contains(&STANDARD.encode(login()));
        let grant =
            |name| json!({ "type": "repository", "name": name, "actions": ["pull", "push"] });
        let access = if is_reader {
            vec![grant("open"), grant("closed")]
        } else {
            vec![grant("open")]
        };
        let header =
            json!({ "typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(issued.cert.der())] });
        let claims =
            json!({ "iss": "tests", "aud": "the registry", "exp": 1u64 << 40, "access": access });
        let signed = [header, claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let signature = URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap());
        let body = json!({ "token": format!("{signed}.{signature}") }).to_string();
        response(200, "", body.as_bytes())
    });

    let cert = user.path("cert.pem");
    let realm = format!("http://{realm}/token");
    let token = json!({ "realm": realm, "service": "the registry", "issuer": "tests", "rootcertbundle": cert });
    let registry = Registry::start(
        &user,
        json!({ "certificate": cert, "key": user.path("key.pem") }),
        json!({ "token": token }),
    );
    for name in ["open", "closed"] {
        registry.push(&user, name, name, "");
    }
    let [open, closed] = ["open", "closed"].map(|name| format!("{}/{name}", registry.address));
    image(&user, &["pull", &open]).ends(125, "certificate");

    let pull = |name: &str| {
        Ran::from(
            image_command(&user, &["pull", name])
                .env("SSL_CERT_FILE", &cert)
                .output()
                .unwrap(),
        )
    };
    requests.lock().unwrap().clear();
    user.write(
        ".docker/config.json",
        r#"{"auths": {}, "credsStore": "not-installed"}"#,
    );
    let pulled = pull(&open).ends(0, "without a login: Docker's credential helper");
    assert_eq!(files(&user, pulled), "file = open\n");
    let asked = requests.lock().unwrap().clone();
    assert!(
        asked.len() == 1
            && asked[0].contains("?scope=repository%3Aopen%3Apull&service=the%20registry "),
        "{asked:?}"
    );

    pull(&closed).ends(2, "wants a login");
    let stored = json!({ "auths": { &registry.address: { "auth": STANDARD.encode(login()) } } });
    user.write(".docker/config.json", &stored.to_string());
    assert_eq!(files(&user, pull(&closed)), "file = closed\n");
}

/// docker-registry cannot be made to do these things, so a stand-in serves a layout by the
/// distribution specification.
#[test]
fn a_pull_outlasts_a_busy_registry_and_a_broken_download_and_takes_no_other_manifest() {
    let user = User::with(&[]);
    let layout = Layout::at(user.path("image"));
    let layer = Layer::new().file("file", "whole\n".repeat(9999)).tar();
    let top: Digest = layout
        .hold(&[], std::slice::from_ref(&layer))
        .parse()
        .unwrap();
    let layer = Digest::of(&layer);

    let mut was_busy = false;
    let mut downloads = 0;
    let address = serve(move |head| {
        let path = target(head);
        let known = path
            .rsplit('/')
            .next()
            .unwrap()
            .parse()
            .ok()
            .filter(|digest| layout.blob(digest).exists());
        let body = fs::read(layout.blob(known.as_ref().unwrap_or(&top))).unwrap();
        let from = head
            .to_lowercase()
            .split_once("range: bytes=")
            .map(|(_, rest)| rest.split('-').next().unwrap().parse());

        if path.contains("/manifests/") && !was_busy {
            was_busy = true;
            return response(429, "Retry-After: 0\r\n", b"");
        }
        if let Some(digest) = path.strip_prefix("/v2/dev/blobs/") {
            return response(307, &format!("Location: /store/{digest}\r\n"), b"");
        }
        if known.as_ref() != Some(&layer) {
            return response(200, "", &body);
        }

        // The layer's first two downloads break off. The second ignores the range, as a plain file
        // server may.
        downloads += 1;
        match downloads {
            1 | 2 => response(200, "", &body)[..downloads * 9000].to_vec(),
            _ => response(206, "", &body[from.unwrap().unwrap()..]),
        }
    });

    assert_eq!(
        files(&user, image(&user, &["pull", &format!("{address}/dev")])),
        "file = whole\n"
    );
    image(
        &user,
        &["pull", &format!("{address}/dev@{}", Digest::of(b"other"))],
    )
    .ends(2, "does not match its digest");
}

/// As Docker Hub does it: a token even for a public image, and blobs in a storage that refuses one.
#[test]
fn neither_a_token_nor_a_login_follows_a_redirect_to_storage() {
    let user = User::with(&[]);
    let layout = Layout::at(user.path("image"));
    let mut attestation = layout.image("unknown", &[], &[]);
    attestation["platform"]["os"] = "unknown".into();
    let top = layout.index(&[
        attestation,
        layout.image("amd64", &[], &[Layer::new().file("file", "public").tar()]),
    ]);
    let blobs = user.path("image/blobs/sha256");
    let blob = move |digest: &str| fs::read(blobs.join(&digest["sha256:".len()..])).unwrap();
    let challenge = |realm: &str| {
        response(
            401,
            &format!("WWW-Authenticate: Bearer realm=\"http://{realm}\"\r\n"),
            b"",
        )
    };

    let heard = Arc::new(Mutex::new(Vec::new()));
    let noted = heard.clone();
    let stored = blob.clone();
    let stranger = serve(move |head| {
        noted.lock().unwrap().push(head.to_owned());
        response(200, "", br#"{"token": "other"}"#)
    });
    let storage = serve(move |head| {
        if head.to_lowercase().contains("authorization") {
            return response(400, "", b"");
        }
        match target(head).split_once("?repository=") {
            Some((digest, "public")) => response(200, "", &stored(&digest[1..])),
            _ => challenge(&stranger),
        }
    });
    let realm = serve(|_| response(200, "", br#"{"access_token": "granted"}"#));
    let address = serve(move |head| {
        if !head.contains("Bearer granted") {
            return challenge(&realm);
        }
        let segments: Vec<_> = target(head).split('/').collect();
        match segments[..] {
            [.., "manifests", "latest"] => response(200, "", &blob(&top)),
            [.., "manifests", digest] => response(200, "", &blob(digest)),
            [.., name, "blobs", digest] => {
                let location = format!("Location: http://{storage}/{digest}?repository={name}\r\n");
                response(307, &location, b"")
            }
            _ => response(404, "", b""),
        }
    });

    user.write(
        ".docker/config.json",
        &json!({ "auths": { &address: { "auth": STANDARD.encode(login()) } } }).to_string(),
    );
    image(&user, &["pull", &format!("{address}/lure")]).ends(125, "the registry keeps it at");
    assert!(heard.lock().unwrap().is_empty());
    assert_eq!(
        files(&user, image(&user, &["pull", &format!("{address}/public")])),
        "file = public\n"
    );
}

/// As Azure's registry does it: `docker login` keeps a refresh token, and no password.
#[test]
fn an_identity_token_is_exchanged_for_one_that_pulls() {
    let user = User::with(&[]);
    let realm = serve(|request| {
        let fields = [
            "grant_type=refresh_token",
            "service=azure",
            "client_id=",
            "refresh_token=kept",
        ];
        if request.starts_with("POST") && fields.iter().all(|field| request.contains(field)) {
            return response(200, "", br#"{"access_token": "granted"}"#);
        }
        response(401, "", b"")
    });
    let address = serve(move |head| {
        if head.contains("Bearer granted") {
            return response(404, "", b"");
        }
        let challenge =
            format!("WWW-Authenticate: Bearer realm=\"http://{realm}\",service=\"azure\"\r\n");
        response(401, &challenge, b"")
    });
    let stored = json!({ "auth": STANDARD.encode("00000000-0000-0000-0000-000000000000:"), "identitytoken": "kept" });
    user.write(
        ".docker/config.json",
        &json!({ "auths": { &address: stored } }).to_string(),
    );
    image(&user, &["pull", &format!("{address}/dev")]).ends(2, "does not have it");
}

#[test]
fn a_registry_that_is_out_of_quota_is_named_as_that() {
    let user = User::with(&[]);
    let address = serve(|_| response(429, "Retry-After: 21600\r\n", b""));
    image(&user, &["pull", &format!("{address}/dev")]).ends(125, "rate limit is reached; log in");
}

#[test]
fn a_registry_that_is_out_of_reach_is_named_as_that() {
    let user = User::with(&[]);
    let mut offline = user.command("unshare");
    offline.args([
        "--map-root-user",
        "--net",
        env!("CARGO_BIN_EXE_skep"),
        "image",
        "pull",
        "registry.invalid/dev",
    ]);
    Ran::from(offline.output().unwrap()).ends(125, "cannot reach https://registry.invalid");
}
