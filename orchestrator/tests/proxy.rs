//! `skep proxy` and `skep secret`, through the real executable, with real curl, OpenSSL and
//! gnome-keyring.

#[path = "kvm/clients/server.rs"]
mod server;

use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use server::Request;
use tempfile::TempDir;

/// The secret's value, which only the upstream may see.
const REAL: &str = "made-up-value-for-tests-0123456789";

/// A fresh home, and an upstream for `localhost` that repeats each request.
struct Host {
    home: TempDir,
    port: u16,
    requests: Receiver<Request>,
    env: Vec<(&'static str, String)>,
}

impl Host {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let (seen, requests) = mpsc::channel();
        let port = server::https(
            &["localhost"],
            &home.path().join("upstream.pem"),
            move |request| {
                let echo = [request.head.as_bytes(), &request.body].concat();
                seen.send(request).unwrap();
                ("200 OK".into(), echo)
            },
        );
        Self {
            home,
            port,
            requests,
            env: Vec::new(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let program = if program == "skep" {
            env!("CARGO_BIN_EXE_skep")
        } else {
            program
        };
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.home.path())
            .envs(self.env.clone())
            .current_dir(self.home.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Returns the exit code, and stdout followed by stderr.
    fn run(&self, program: &str, args: &[&str], input: &str) -> (i32, String) {
        let mut child = self.command(program).args(args).spawn().unwrap();
        // A command that refuses its arguments reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    /// Runs skep, and checks its exit code, and that its output has `says` but not the secret.
    #[track_caller]
    fn expect(&self, args: &[&str], input: &str, code: i32, says: &str) {
        let (exit, text) = self.run("skep", args, input);
        assert!(
            exit == code && text.contains(says) && !text.contains(REAL),
            "{args:?} gave {exit}: {text}"
        );
    }

    /// Starts `skep proxy` with this `--secret` and `more` flags, and waits until it listens.
    fn proxy(&self, secret: &str, more: &[&str]) -> Proxy<'_> {
        let allow = format!("localhost:{}", self.port);
        let args = [
            "proxy",
            "--json",
            "--upstream-ca",
            "upstream.pem",
            "--allow",
            &allow,
            "--secret",
            secret,
        ];
        let mut child = KillOnDrop(self.command("skep").args(args).args(more).spawn().unwrap());
        let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
        let Some(greeting) = lines.next() else {
            panic!(
                "{}",
                std::io::read_to_string(child.0.stderr.take().unwrap()).unwrap()
            )
        };
        Proxy {
            host: self,
            child,
            lines,
            greeting: serde_json::from_str(&greeting.unwrap()).unwrap(),
        }
    }

    /// That header of the next request that reaches the upstream.
    fn seen(&self, header: &str) -> String {
        self.requests
            .recv()
            .unwrap()
            .header(header)
            .unwrap_or_default()
            .to_owned()
    }
}

/// A child that ends with the test.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

/// A running `skep proxy --json`.
struct Proxy<'a> {
    host: &'a Host,
    child: KillOnDrop,
    lines: Lines<BufReader<ChildStdout>>,
    /// Its first line, which says how to use it.
    greeting: Value,
}

impl Proxy<'_> {
    /// The text at a JSON pointer in the greeting.
    fn told(&self, pointer: &str) -> &str {
        self.greeting
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap()
    }

    fn curl(&self, args: &[&str]) -> String {
        let fixed = [
            "-sS",
            "--proxy",
            self.told("/listen"),
            "--cacert",
            self.told("/ca"),
        ];
        self.host.run("curl", &[&fixed, args].concat(), "").1
    }

    fn url(&self, path: &str) -> String {
        format!("https://localhost:{}{path}", self.host.port)
    }

    /// The value that the upstream gets for the placeholder of `KEY`.
    fn real_value(&self) -> String {
        let echo = self.curl(&[
            "-H",
            &format!("X-Api-Key: {}", self.told("/env/KEY")),
            &self.url("/"),
        ]);
        assert!(echo.contains(self.told("/env/KEY")), "{echo}");
        self.host.seen("x-api-key")
    }

    /// The next decision that it printed.
    fn event(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }
}

fn host_with_key() -> Host {
    Host {
        env: vec![("KEY", REAL.to_owned())],
        ..Host::new()
    }
}

#[test]
fn curl_uses_a_secret_that_it_never_sees_and_each_decision_is_a_line() {
    let host = host_with_key();
    let mut proxy = host.proxy("KEY@localhost", &[]);
    let key = proxy.told("/env/KEY").to_owned();
    for version in ["--http1.1", "--http2"] {
        let echo = proxy.curl(&[
            version,
            "--oauth2-bearer",
            &key,
            "--data",
            &key,
            &proxy.url("/v1?q=1"),
        ]);
        assert!(
            echo.contains(&format!("Bearer {key}")) && !echo.contains(REAL),
            "{echo}"
        );
        let request = host.requests.recv().unwrap();
        assert_eq!(
            request.header("authorization"),
            Some(&*format!("Bearer {REAL}"))
        );
        assert_eq!(&*request.body, key.as_bytes());
        let expected = serde_json::json!({"event": "allowed", "origin": proxy.url(""), "method": "POST", "path": "/v1", "secrets": ["KEY"]});
        assert_eq!(proxy.event(), expected);
    }

    let refusal = proxy.curl(&["-i", "https://localhost:1/"]);
    assert!(
        refusal.contains(" 403") && refusal.contains("--allow localhost:1"),
        "{refusal}"
    );
    assert_eq!(proxy.event()["reason"], "not-allowed");

    kill_process(Pid::from_child(&proxy.child.0), Signal::INT).unwrap();
    let summary = std::io::read_to_string(proxy.child.0.stderr.take().unwrap()).unwrap();
    assert!(
        summary.contains("(2 times)") && summary.contains("refused https://localhost:1"),
        "{summary}"
    );
    assert!(proxy.child.0.wait().unwrap().success());
    assert!(!fs::exists(proxy.told("/ca")).unwrap());
}

#[test]
fn an_origin_that_is_allowed_as_a_whole_is_no_front_for_another() {
    let host = host_with_key();
    let proxy = host.proxy("KEY@elsewhere.localhost", &[]);
    assert!(proxy.curl(&[&proxy.url("/own")]).starts_with("GET /own"));
    let fronted = proxy.curl(&["-H", "Host: other.localhost", &proxy.url("/fronted")]);
    assert!(fronted.contains("Host header differs"), "{fronted}");
}

#[test]
fn the_ca_file_also_serves_for_an_origin_that_is_not_decrypted() {
    let host = host_with_key();
    let tunnel = format!("tunnel://localhost:{}", host.port);
    let mut proxy = host.proxy("KEY@elsewhere.localhost", &["--allow", &tunnel]);
    assert!(
        proxy
            .curl(&[&proxy.url("/unread")])
            .starts_with("GET /unread")
    );
    assert_eq!(
        proxy.event(),
        serde_json::json!({"event": "tunnelled", "origin": proxy.url("")})
    );
}

/// The network namespace has only `lo`, so that a broken guard could send nothing anywhere.
#[test]
fn a_wildcard_reaches_no_name_that_leads_to_this_host_a_private_address_or_metadata() {
    let script = r#"
        ip link set lo up && ip address add 198.51.100.7/32 dev lo && mkfifo told || exit
        "$0" proxy --json --listen 8080 --allow '*' --resolve own.test=198.51.100.7 --resolve far.test=198.51.100.8 \
            --resolve private.test=10.0.0.1 --resolve metadata.test=169.254.169.254 --allow https://metadata.test > told &
        read -r greeting < told
        for bind_anything in 0 1; do
            echo $bind_anything > /proc/sys/net/ipv4/ip_nonlocal_bind
            for name in own far private metadata; do curl -sk --proxy 127.0.0.1:8080 https://$name.test/; done
        done
        kill $!"#;
    let args = [
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_skep"),
    ];
    let (_, output) = Host::new().run("unshare", &args, "");
    for answer in [
        "GET https://own.test/: its address is private",
        "GET https://far.test/: cannot connect",
        "GET https://private.test/: its address is private",
        "GET https://metadata.test/: it is a cloud metadata address",
    ] {
        assert_eq!(output.matches(answer).count(), 2, "{answer} in {output}");
    }
}

#[test]
fn plain_http_needs_its_own_rule_and_the_proxys_own_port_has_none() {
    let host = host_with_key();
    let port = server::http(|request| ("200 OK".into(), request.target().into()));
    let plain = format!("http://localhost:{port}");
    let refusal = host.proxy("KEY@localhost", &[]).curl(&[&plain]);
    assert!(refusal.contains(&format!("--allow {plain}")));

    // An address of its own, so that no other test can take the port meanwhile.
    let own = "http://127.0.0.77:18080";
    let proxy = host.proxy(
        "KEY@localhost",
        &[
            "--allow",
            &plain,
            "--allow",
            own,
            "--listen",
            &own["http://".len()..],
        ],
    );
    assert_eq!(
        proxy.curl(&[&format!("{plain}/@scope%2fname")]),
        "/@scope%2fname"
    );
    assert!(proxy.curl(&[own]).contains("skep's own port"));
}

#[test]
fn a_strict_client_with_its_clock_a_day_behind_accepts_the_leaf() {
    let host = host_with_key();
    let proxy = host.proxy("KEY@localhost", &[]);
    let yesterday = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 86_400;
    let line = format!(
        "s_client -proxy {} -connect localhost:{} -CAfile {} -x509_strict -purpose sslserver -verify_hostname localhost -attime {yesterday}",
        proxy.told("/listen"),
        host.port,
        proxy.told("/ca")
    );
    for version in ["-tls1_2", "-tls1_3"] {
        let (_, text) = host.run(
            "openssl",
            &line.split(' ').chain([version]).collect::<Vec<_>>(),
            "",
        );
        assert!(
            text.contains("Verification: OK") && text.contains("skep proxy CA"),
            "{text}"
        );
    }
}

#[test]
fn the_parent_proxy_in_the_environment_is_asked_with_its_password() {
    let (seen, asked) = mpsc::channel();
    let parent = server::http(move |request| {
        seen.send(request).unwrap();
        ("403 No".into(), Vec::new())
    });
    let mut host = host_with_key();
    host.env
        .push(("https_proxy", format!("http://me:pass@127.0.0.1:{parent}/")));
    let proxy = host.proxy("KEY@localhost", &["--allow", "far.localhost.invalid"]);
    let answer = proxy.curl(&["https://far.localhost.invalid/"]);
    assert!(answer.contains("parent proxy failed: it answered 403"));

    let request = asked.recv().unwrap();
    assert_eq!(request.target(), "far.localhost.invalid:443");
    assert_eq!(
        request.header("proxy-authorization"),
        Some("Basic bWU6cGFzcw==")
    );
    assert_eq!(proxy.real_value(), REAL);
}

#[test]
fn an_aws_request_gets_the_signature_that_curl_gives_it_with_the_real_keys() {
    let host = Host::new();
    let keys = serde_json::json!({
        "Version": 1, "AccessKeyId": "made-up-id", "SecretAccessKey": REAL, "SessionToken": "made-up-session",
        "Expiration": "2999-01-01T00:00:00+00:00",
    });
    fs::write(host.path("keys"), format!("{keys:#}\n")).unwrap();
    let proxy = host.proxy("AWS@localhost,sign=aws,from=command:cat keys", &[]);
    let placeholders = format!(
        "{}:{}",
        proxy.told("/env/AWS_ACCESS_KEY_ID"),
        proxy.told("/env/AWS_SECRET_ACCESS_KEY")
    );
    let url = proxy.url("/model/a-b/invoke?a=1&b=x%2Fy");
    let common = [
        "--aws-sigv4",
        "aws:amz:eu-west-1:bedrock",
        "-H",
        "X-Amz-Meta:  a   b",
        "--data",
        "{}",
        &url,
    ];
    let echo = proxy.curl(&[&["--user", &placeholders][..], &common].concat());
    assert!(
        echo.contains("Signature=") && !echo.contains("made-up"),
        "{echo}"
    );
    let signed = host.requests.recv().unwrap();

    let date = format!("X-Amz-Date: {}", signed.header("x-amz-date").unwrap());
    let real = [
        "--cacert",
        "upstream.pem",
        "--user",
        &format!("made-up-id:{REAL}"),
        "-H",
        &date,
        "-H",
        "X-Amz-Security-Token: made-up-session",
    ];
    host.run("curl", &[&real[..], &common].concat(), "");
    assert_eq!(
        signed.header("authorization").unwrap(),
        host.seen("authorization")
    );
}

#[test]
fn each_source_gives_its_value_as_an_editor_saved_it() {
    let mut host = Host::new();
    fs::write(host.path("sealed"), format!("\u{feff}{REAL}-file\r\n")).unwrap();
    let credentials = host.home.path().display().to_string();
    host.env = vec![
        ("KEY", format!("{REAL}-env\n")),
        ("OTHER", format!("{REAL}-other")),
        ("CREDENTIALS_DIRECTORY", credentials),
    ];
    assert_eq!(
        host.proxy("KEY@localhost", &[]).real_value(),
        format!("{REAL}-env")
    );
    host.expect(
        &["secret", "set", "KEY"],
        &format!("{REAL}-stored\n"),
        0,
        "encrypted file",
    );
    for (source, suffix) in [
        ("", "stored"),
        (",from=env", "env"),
        (",from=env:OTHER", "other"),
        (",from=systemd:sealed", "file"),
        (",from=command:echo $OTHER,more", "other,more"),
    ] {
        assert_eq!(
            host.proxy(&format!("KEY@localhost{source}"), &[])
                .real_value(),
            format!("{REAL}-{suffix}")
        );
    }
}

#[test]
fn a_commands_value_is_fetched_again_and_outlives_a_failed_attempt() {
    let host = Host::new();
    fs::write(host.path("value"), REAL).unwrap();
    let mut proxy = host.proxy("KEY@localhost,ttl=1s,from=command:cat value", &[]);
    fs::remove_file(host.path("value")).unwrap();
    let mut complaints = BufReader::new(proxy.child.0.stderr.take().unwrap()).lines();
    let complaint = complaints.next().unwrap().unwrap();
    assert!(complaint.contains("its command failed"));
    assert_eq!(proxy.real_value(), REAL);

    fs::write(host.path("value"), "the-second-value").unwrap();
    while proxy.real_value() != "the-second-value" {}
}

#[test]
fn a_mistaken_flag_is_named_at_once_and_no_value_is_repeated() {
    let mut host = Host::new();
    let expired = r#"{"AccessKeyId": "made-up", "SecretAccessKey": "made-up", "Expiration": "2001-01-01T00:00:00Z"}"#;
    host.env = vec![
        ("SHORT", "abc".into()),
        ("PLAIN", REAL.into()),
        ("OLD", expired.into()),
    ];
    for (flag, value, code, says) in [
        ("--allow", "http://*", 2, "exact host"),
        ("--deny", "a b c", 2, "--deny"),
        ("--secret", REAL, 2, "NAME@HOST"),
        ("--secret", "KEY@localhost", 2, "skep secret set KEY"),
        (
            "--secret",
            "KEY@localhost,from=systemd",
            2,
            "LoadCredentialEncrypted=KEY",
        ),
        (
            "--secret",
            "KEY@localhost,from=systemd:../x",
            2,
            "from= takes",
        ),
        ("--secret", "KEY@localhost,ttl=soon", 2, "15m"),
        ("--secret", "KEY@localhost,from=command:true", 2, "empty"),
        (
            "--secret",
            "KEY@localhost,from=command:echo $PLAIN; false",
            125,
            "its command failed",
        ),
        ("--secret", "SHORT@localhost", 2, "SHORT: a secret has 6"),
        (
            "--secret",
            "PLAIN@localhost,sign=aws",
            2,
            "export-credentials",
        ),
        ("--secret", "OLD@localhost,sign=aws", 2, "has expired"),
        ("--upstream-ca", "missing.pem", 2, "missing.pem"),
        ("--upstream-ca", "/dev/null", 2, "no PEM certificate"),
        ("--upstream-ca", "/dev/zero", 2, "1 MiB"),
        ("--resolve", "a.test", 2, "NAME=ADDRESS"),
        ("--listen", "0.0.0.0:0", 2, "loopback only"),
        ("--listen", &host.port.to_string(), 2, "cannot listen"),
    ] {
        host.expect(&["proxy", flag, value], "", code, says);
    }
}

#[test]
fn without_a_secret_service_secrets_are_kept_in_a_private_versioned_file() {
    let mut host = Host::new();
    host.env.push((
        "DBUS_SESSION_BUS_ADDRESS",
        format!("unix:path={}", host.path("no-bus").display()),
    ));
    std::thread::scope(|scope| {
        for name in ["A", "B", "C", "D"] {
            let mut child = host
                .command("skep")
                .args(["secret", "set", name])
                .spawn()
                .unwrap();
            scope.spawn(move || {
                child
                    .stdin
                    .take()
                    .unwrap()
                    .write_all(REAL.as_bytes())
                    .unwrap();
                assert!(child.wait().unwrap().success());
            });
        }
    });
    host.expect(&["secret", "rm", "B"], "", 0, "");
    host.expect(&["secret", "rm", "B"], "", 2, "no secret B");
    host.expect(&["secret", "set", "B", REAL], "", 2, "stdin");
    host.expect(&["secret", "set", &format!("B={REAL}")], REAL, 2, "letters");
    host.expect(&["secret", "set", "B"], "\n", 2, "empty");
    host.expect(&["secret", "set", "B"], &"x".repeat(8192), 2, "longer than");
    host.expect(&["secret", "list"], "", 0, "A\nC\nD\n");

    let file = host.path(".config/skep/secrets.sealed");
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );
    for (content, says) in [
        (r#"{"version": 2, "secrets": []}"#.to_owned(), "upgrade"),
        (format!("{REAL:?}"), "damaged"),
    ] {
        fs::write(&file, &content).unwrap();
        host.expect(&["secret", "set", "A"], REAL, 2, says);
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    host.expect(&["secret", "list"], "", 2, "chmod 600");
}

#[test]
fn a_value_typed_at_the_prompt_is_not_shown() {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let host = Host::new();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = fs::File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let end = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let mut child = host
        .command("skep")
        .args(["secret", "set", "KEY"])
        .stdin(end())
        .stderr(end())
        .spawn()
        .unwrap();
    terminal
        .read_exact(&mut [0; "value of KEY: ".len()])
        .unwrap();
    terminal
        .write_all(format!("{REAL}x\x7f\r").as_bytes())
        .unwrap();
    let shown: Vec<_> = BufReader::new(&terminal)
        .lines()
        .map_while(Result::ok)
        .collect();
    assert!(
        child.wait().unwrap().success() && !shown.concat().contains(REAL),
        "{shown:?}"
    );
    assert_eq!(host.proxy("KEY@localhost", &[]).real_value(), REAL);
}

/// Starts a bus and an unlocked keyring on it, and points `host` at them. Returns both, in that
/// order, once the keyring stores secrets.
fn start_secret_service(host: &mut Host) -> (KillOnDrop, KillOnDrop) {
    // A bus of its own, which can start no service.
    let address = format!("unix:path={}", host.path("bus").display());
    let policy = r#"<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>"#;
    let config = format!("<busconfig><listen>{address}</listen>{policy}</busconfig>");
    fs::write(host.path("bus.conf"), config).unwrap();
    let mut bus = KillOnDrop(
        host.command("dbus-daemon")
            .args(["--config-file=bus.conf", "--print-address"])
            .spawn()
            .unwrap(),
    );
    // It prints its address once it listens.
    BufReader::new(bus.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();

    host.env = vec![
        ("DBUS_SESSION_BUS_ADDRESS", address),
        ("XDG_RUNTIME_DIR", host.home.path().display().to_string()),
    ];
    let mut keyring = KillOnDrop(
        host.command("gnome-keyring-daemon")
            .args(["--foreground", "--unlock", "--components=secrets"])
            .spawn()
            .unwrap(),
    );
    let mut stdin = keyring.0.stdin.take().unwrap();
    stdin.write_all(b"made-up password").unwrap();
    drop(stdin);

    let store = ["store", "--label=ready", "is", "ready"];
    while host.run("secret-tool", &store, "yes").0 != 0 {
        assert!(keyring.0.try_wait().unwrap().is_none());
    }
    (bus, keyring)
}

#[test]
fn with_a_secret_service_no_secret_is_kept_in_plain_text() {
    let mut host = Host::new();
    host.expect(
        &["secret", "set", "KEY"],
        "an-older-value",
        0,
        "encrypted file",
    );
    let (_bus, _keyring) = start_secret_service(&mut host);

    host.expect(&["secret", "set", "KEY"], REAL, 0, "in the Secret Service");
    host.expect(
        &["secret", "set", "LONG"],
        &"x".repeat(8191),
        0,
        "in the Secret Service",
    );
    host.expect(
        &["secret", "set", "PLAIN", "--plain-text"],
        "in-the-file",
        0,
        "encrypted file",
    );

    let (_, long) = host.run("secret-tool", &["lookup", "name", "LONG"], "");
    assert_eq!(long.trim().len(), 8191);
    let search = [
        "-rlF",
        "-D",
        "skip",
        "-e",
        REAL,
        "-e",
        "an-older-value",
        ".",
    ];
    assert_eq!(host.run("grep", &search, ""), (1, String::new()));

    assert_eq!(host.proxy("KEY@localhost", &[]).real_value(), REAL);
    host.expect(
        &["secret", "list", "--json"],
        "",
        0,
        r#"["KEY","LONG","PLAIN"]"#,
    );
    host.expect(&["secret", "rm", "KEY"], "", 0, "");
    host.expect(
        &["proxy", "--secret", "KEY@localhost"],
        "",
        2,
        "skep secret set KEY",
    );
}

#[test]
fn each_of_several_threads_serves_its_share_of_the_connections() {
    let host = host_with_key();
    let proxy = host.proxy("KEY@localhost", &["--threads", "3"]);
    let key = proxy.told("/env/KEY").to_owned();
    for _ in 0..4 {
        proxy.curl(&["--oauth2-bearer", &key, &proxy.url("/")]);
        let request = host.requests.recv().unwrap();
        assert_eq!(
            request.header("authorization"),
            Some(&*format!("Bearer {REAL}"))
        );
    }
}
