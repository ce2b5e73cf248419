//! A relay as the manual sets it up, of real sshd and HAProxy, with Pebble as the CA.
//!
//! It takes fixed ports, 443 among them, so the test must have a network namespace of its own.
#![allow(dead_code, reason = "each test binary uses a part of this")]

mod https;
mod passkey;

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

#[allow(unused_imports, reason = "each test binary uses a part of this")]
pub use self::{
    https::{Https, Reply, Stream},
    passkey::Passkey,
};
use crate::user::{Ran, User};

const MANUAL: &str = include_str!("../../../docs/remote.md");

pub const SSH_PORT: u16 = 2222;
pub const DIRECTORY: &str = "https://127.0.0.1:14000/dir";
const CA_PORT: u16 = 14000;
const CA_ADMIN_PORT: u16 = 15000;
const DNS_ADMIN_PORT: u16 = 8055;
const DNS: &str = "127.0.0.1:8053";
/// The tunnel port of the first install. Each further one takes the next.
pub const FIRST_TUNNEL_PORT: u16 = 7421;

pub const DESTINATION: &str = "tunnel@127.0.0.1";

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);
const NINETY_DAYS: u64 = 90 * 86400;

/// A process that is killed when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Relay {
    sshd: Option<Daemon>,
    haproxy: Option<Daemon>,
    authority: Vec<Daemon>,
    installs: u16,
    /// The root of the certificates that the CA issues, in PEM.
    root: Vec<u8>,
    folder: tempfile::TempDir,
}

impl Relay {
    /// Starts a relay and a CA in the present network namespace, whose loopback must be up.
    pub fn start() -> Self {
        Self::with_certificates_for(NINETY_DAYS)
    }

    /// The same, with a CA whose certificates last `seconds`.
    pub fn with_certificates_for(seconds: u64) -> Self {
        let mut relay = Self {
            sshd: None,
            haproxy: None,
            authority: Vec::new(),
            installs: 0,
            root: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
        };
        relay.remove_installs();
        relay.new_host_key();
        relay.start_sshd();
        relay.start_authority(seconds);
        relay
    }

    /// The file that `SSL_CERT_FILE` must name for skep to trust the CA's own server.
    pub fn ca_file(&self) -> PathBuf {
        self.path("ca.pem")
    }

    /// Turns `user`'s remote access on at `name`, and returns once it serves. Their `skep serve`
    /// must run, with [`Self::ca_file`].
    pub fn serve(&mut self, user: &User, name: &str) -> Https {
        let printed = self.enable(user, name).ok().stdout;
        self.add_backend(&printed);
        self.add_key(&printed);
        await_state(user, "serving");
        self.client(name)
    }

    /// Runs `skep remote enable` for one more install, and does nothing that it asks for.
    pub fn enable(&mut self, user: &User, name: &str) -> Ran {
        let tunnel_port = FIRST_TUNNEL_PORT + self.installs;
        self.installs += 1;
        let flags = format!(
            "--relay {DESTINATION} --ssh-port {SSH_PORT} --tunnel-port {tunnel_port} \
             --acme {DIRECTORY} --accept-terms"
        );
        let mut command = user.skep_command(&["remote", "enable", name]);
        command
            .args(flags.split(' '))
            .env("SSL_CERT_FILE", self.ca_file());
        command.output().unwrap().into()
    }

    /// Gives HAProxy the backend that `enable` has `printed`.
    pub fn add_backend(&mut self, printed: &str) {
        self.append("haproxy.cfg", section(printed, "haproxy.cfg"));
        self.haproxy = None;
        self.haproxy = Some(self.spawn(self.command("haproxy -db -f haproxy.cfg"), 443));
    }

    /// Gives sshd the key that `enable` has `printed`.
    pub fn add_key(&self, printed: &str) {
        self.append("authorized_keys", section(printed, "authorized_keys"));
    }

    /// Leaves the relay's files as the manual has them, with no install's lines.
    pub fn remove_installs(&self) {
        self.write("authorized_keys", "");
        // Only root could become the user and the group that the manual names.
        let lines = from_manual("haproxy").lines();
        let kept = Vec::from_iter(lines.filter(|line| !line.ends_with(" haproxy")));
        self.write("haproxy.cfg", &(kept.join("\n") + "\n"));
    }

    /// A client with no credential that asks for `name`, and sends its origin.
    pub fn client(&self, name: &str) -> Https {
        Https::new(name, &self.root)
    }

    /// Replaces sshd's key from its next start on, and returns the line of the `.pub` file.
    pub fn new_host_key(&self) -> String {
        let _ = fs::remove_file(self.path("host-key"));
        let mut keygen = self.command("ssh-keygen -q -t ed25519 -f host-key");
        Ran::from(keygen.args(["-N", ""]).output().unwrap()).ok();
        fs::read_to_string(self.path("host-key.pub")).unwrap()
    }

    pub fn start_sshd(&mut self) {
        let folder = self.folder.path().display();
        let for_tunnels = from_manual("sshd_config");
        let config = format!(
            "ListenAddress 127.0.0.1:{SSH_PORT}\nHostKey {folder}/host-key\nPidFile none\n\
             AuthorizedKeysFile {folder}/authorized_keys\nStrictModes no\n{for_tunnels}"
        );
        self.write("sshd_config", &config);
        // sshd sees only the manual's account, and runs as that, for which it needs no privilege.
        // Its sessions end with its PID namespace.
        self.write("passwd", "tunnel:*:1000:1000::/:/usr/sbin/nologin\n");
        let mut sshd = self.command("unshare --map-root-user --mount --pid --kill-child sh -ec");
        sshd.arg(
            "mount --bind passwd /etc/passwd
             exec unshare --map-user=1000 --map-group=1000 /usr/sbin/sshd -D -e -f sshd_config",
        );
        self.sshd = Some(self.spawn(sshd, SSH_PORT));
    }

    /// Kills sshd, with all its sessions.
    pub fn kill_sshd(&mut self) {
        self.sshd = None;
        wait_until("sshd has ended", || !is_listening(SSH_PORT));
    }

    /// Starts Pebble, and a name server that gives it the relay's address for every name.
    fn start_authority(&mut self, seconds: u64) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        self.write("ca.pem", &own.cert.pem());
        self.write("ca.key", &own.signing_key.serialize_pem());
        let config = json!({ "pebble": {
            "listenAddress": format!("127.0.0.1:{CA_PORT}"),
            "managementListenAddress": format!("127.0.0.1:{CA_ADMIN_PORT}"),
            "certificate": "ca.pem",
            "privateKey": "ca.key",
            "httpPort": 80,
            "tlsPort": 443,
            "certificateValidityPeriod": seconds,
        }});
        self.write("pebble.json", &config.to_string());

        let dns = self.command(&format!(
            "pebble-challtestsrv -dns01={DNS} -management=127.0.0.1:{DNS_ADMIN_PORT} \
             -defaultIPv6= -http01= -https01= -tlsalpn01="
        ));
        self.authority.push(self.spawn(dns, DNS_ADMIN_PORT));
        let mut pebble = self.command(&format!("pebble -config pebble.json -dnsserver {DNS}"));
        // By default it dawdles and fails at random.
        pebble
            .env("PEBBLE_VA_NOSLEEP", "1")
            .env("PEBBLE_WFE_NONCEREJECT", "0");
        self.authority.push(self.spawn(pebble, CA_PORT));
        wait_until("the CA shows its root", || is_listening(CA_ADMIN_PORT));

        let client = skep_http::Client::new(Some(own.cert.pem().as_bytes())).unwrap();
        let url = format!("https://127.0.0.1:{CA_ADMIN_PORT}/roots/0");
        let answer = client.send("GET", &url, &[], &[]).unwrap();
        self.root = answer.bytes(1 << 20).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn append(&self, name: &str, lines: &str) {
        let old = fs::read_to_string(self.path(name)).unwrap();
        self.write(name, &format!("{old}{lines}\n"));
    }

    /// A command on the relay, with a cleared environment. `line` is split at its spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(self.folder.path())
            .stdin(Stdio::null());
        command
    }

    /// Starts a server, and returns once it listens at `port`.
    fn spawn(&self, mut command: Command, port: u16) -> Daemon {
        let log_file = self.path(&format!("{port}.log"));
        let log = File::create(&log_file).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let mut daemon = Daemon(command.spawn().expect("run scripts/install-packages"));
        wait_until("the server listens", || {
            let has_ended = daemon.0.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", fs::read_to_string(&log_file).unwrap());
            is_listening(port)
        });
        daemon
    }
}

/// The manual's block of code in `language`.
fn from_manual(language: &str) -> &'static str {
    let (_, rest) = MANUAL.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

/// The lines that `enable` has `printed` under the heading that mentions `place`.
pub fn section<'a>(printed: &'a str, place: &str) -> &'a str {
    let mut sections = printed.split("\n\n").filter_map(|it| it.split_once('\n'));
    let found = sections.find(|(heading, _)| heading.contains(place));
    found.expect(printed).1.trim_end()
}

pub fn is_listening(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// What `skep remote status --json` prints.
pub fn status(user: &User) -> Value {
    serde_json::from_str(&user.skep(&["remote", "status", "--json"]).ok().stdout).unwrap()
}

#[track_caller]
pub fn await_state(user: &User, state: &str) {
    wait_until(&format!("it is {state}"), || status(user)["state"] == state);
}
