//! A proxy under measurement: how each is started, and what it has used.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skep_runner::{Runner, Running, find_program};
use tempfile::TempDir;

use super::ROUND_TIME;
use super::client::Client;
use super::upstream::Upstream;
use crate::install::OTHER;
use crate::{Error, KEY, Options, SKEP, weigh};

const START_TIME: Duration = Duration::from_secs(20);
/// The unit of CPU time in `/proc`, which is fixed on x86-64.
const TICKS_PER_SECOND: f64 = 100.0;

/// Where Debian's package `libnginx-mod-stream` has the module that nginx needs for a tunnel.
const STREAM_MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";

/// How a subject passes traffic on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Decrypting,
    /// The same on two threads, or in two processes.
    TwoThreads,
    Tunnel,
}

/// Which proxy a subject is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Skep,
    OtherSkep,
    Nginx,
    Haproxy,
    Mitmproxy,
}

impl Kind {
    pub(super) const ALL: [Self; 5] = [
        Self::Skep,
        Self::OtherSkep,
        Self::Nginx,
        Self::Haproxy,
        Self::Mitmproxy,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Skep => SKEP,
            Self::OtherSkep => OTHER,
            Self::Nginx => "nginx",
            Self::Haproxy => "haproxy",
            Self::Mitmproxy => "mitmproxy",
        }
    }

    fn is_skep(self) -> bool {
        matches!(self, Self::Skep | Self::OtherSkep)
    }

    /// Whether it can be measured in `mode`. An older skep may have one thread only, and no tunnels.
    pub(super) fn has(self, mode: Mode) -> bool {
        match (self, mode) {
            (_, Mode::Decrypting) => true,
            (Self::OtherSkep | Self::Mitmproxy, _) => false,
            (Self::Nginx, Mode::Tunnel) => Path::new(STREAM_MODULE).exists(),
            _ => true,
        }
    }

    /// What the amounts of work are divided by, so that a slow subject does not take minutes.
    pub(super) fn work_divisor(self) -> usize {
        if self == Self::Mitmproxy { 64 } else { 1 }
    }

    /// Its executable, if that is installed.
    pub(super) fn program(self, options: &Options) -> Option<PathBuf> {
        if self == Self::Skep {
            return Some(options.skep.clone());
        }
        if self == Self::OtherSkep {
            return options.against.clone();
        }
        let name = if self == Self::Mitmproxy {
            "mitmdump"
        } else {
            self.name()
        };
        if let Some(program) = find_program(name) {
            return Some(program);
        }
        // Debian leaves this folder out of an ordinary user's PATH.
        let program = Path::new("/usr/sbin").join(name);
        if program.exists() {
            Some(program)
        } else {
            None
        }
    }

    fn setup(self, mode: Mode) -> Setup {
        let is_tunnel = mode == Mode::Tunnel;
        match self {
            Self::Skep | Self::OtherSkep => Setup {
                config_name: "config",
                config: "",
                arguments: match mode {
                    Mode::Decrypting => {
                        "proxy --json --listen @PORT@ --allow localhost:@UPSTREAM@ \
                         --secret KEY@localhost --upstream-ca identity.pem"
                    }
                    Mode::TwoThreads => {
                        "proxy --json --listen @PORT@ --allow localhost:@UPSTREAM@ \
                         --secret KEY@localhost --upstream-ca identity.pem --threads 2"
                    }
                    Mode::Tunnel => {
                        "proxy --json --listen @PORT@ --allow tunnel://localhost:@UPSTREAM@"
                    }
                },
            },
            Self::Nginx => Setup {
                config_name: "config",
                config: if is_tunnel {
                    include_str!("../../peers/nginx-tunnel.conf")
                } else {
                    include_str!("../../peers/nginx.conf")
                },
                arguments: "-p ./ -e stderr -c config",
            },
            Self::Haproxy => Setup {
                config_name: "config",
                config: if is_tunnel {
                    include_str!("../../peers/haproxy-tunnel.cfg")
                } else {
                    include_str!("../../peers/haproxy.cfg")
                },
                arguments: "-db -f config",
            },
            Self::Mitmproxy => Setup {
                config_name: "config.yaml",
                config: include_str!("../../peers/mitmproxy.yaml"),
                arguments: "--quiet --set confdir=.",
            },
        }
    }
}

/// How a proxy is started. The names between at signs are filled in first.
struct Setup {
    config_name: &'static str,
    config: &'static str,
    arguments: &'static str,
}

/// A running proxy, and a client for it. Dropping it ends the process.
pub(super) struct Subject {
    pub(super) kind: Kind,
    pub(super) client: Arc<Client>,
    pid: u32,
    _running: Running,
    _folder: TempDir,
}

impl Subject {
    /// Starts `program` on a free port, and waits until it listens.
    pub(super) async fn start(
        kind: Kind,
        mode: Mode,
        program: &Path,
        upstream: &Upstream,
    ) -> Result<Self, Error> {
        let folder = tempfile::tempdir()?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let output = folder.path().join("output");
        let running = spawn(kind, mode, program, folder.path(), &output, port, upstream)?;

        // The shell's line comes first, and skep prints its own once it listens.
        let line_count = if kind.is_skep() { 2 } else { 1 };
        let started = Instant::now();
        while !is_ready(&output, line_count, port)? {
            if started.elapsed() > START_TIME {
                let why = match running.finish() {
                    Ok(output) => output.stderr,
                    Err(error) => error.to_string(),
                };
                return Err(format!("it did not start: {why}").into());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }

        let lines = BufReader::new(fs::File::open(output)?)
            .lines()
            .take(line_count)
            .collect::<Result<Vec<_>, _>>()?;
        let identity = upstream.identity.as_bytes();
        let mut client = match lines.get(1) {
            _ if mode == Mode::Tunnel => Client::new(port, identity, KEY)?,
            Some(greeting) => client_for_skep(greeting, port)?,
            None => Client::new(port, identity, "a-placeholder")?,
        };
        if kind.is_skep() {
            client.tunnel_to = Some(upstream.port);
        }
        Ok(Self {
            kind,
            client: client.into(),
            pid: lines[0].parse()?,
            _running: running,
            _folder: folder,
        })
    }

    /// The user and system time that all of the subject's threads spend while `work` runs.
    pub(super) async fn cpu_seconds(
        &self,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<f64, Error> {
        let before = weigh::cpu_ticks(self.pid);
        work.await?;
        let ticks = weigh::cpu_ticks(self.pid).checked_sub(before);
        Ok(ticks.ok_or("the subject has exited")? as f64 / TICKS_PER_SECOND)
    }

    /// A figure from the process's `status` file, such as `VmRSS`.
    pub(super) fn memory_kib(&self, field: &str) -> Result<f64, Error> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(value.ok_or("the subject has exited")?.parse()?)
    }
}

/// Starts a proxy in `folder`, through a shell that first prints the process's id to `output`.
fn spawn(
    kind: Kind,
    mode: Mode,
    program: &Path,
    folder: &Path,
    output: &Path,
    port: u16,
    upstream: &Upstream,
) -> Result<Running, Error> {
    let (threads, has_workers) = match mode {
        Mode::TwoThreads => ("2", "on"),
        Mode::Decrypting | Mode::Tunnel => ("1", "off"),
    };
    let fill = |text: &str| {
        text.replace("@PORT@", &port.to_string())
            .replace("@UPSTREAM@", &upstream.port.to_string())
            .replace("@KEY@", KEY)
            .replace("@THREADS@", threads)
            .replace("@HAS_WORKERS@", has_workers)
            .replace("@STREAM_MODULE@", STREAM_MODULE)
    };
    let setup = kind.setup(mode);
    fs::write(folder.join(setup.config_name), fill(setup.config))?;
    fs::write(folder.join("identity.pem"), &upstream.identity)?;

    let running = Runner::new()
        .allow("sh")
        .command("sh")
        .args(["-c", r#"echo $$; exec "$0" "$@""#])
        .arg(program)
        .args(fill(setup.arguments).split(' '))
        .current_dir(folder)
        .env("HOME", folder)
        .env("KEY", KEY)
        .stdout_file(fs::File::create(output)?)
        .timeout(ROUND_TIME)
        .spawn()?;
    Ok(running)
}

/// Whether a proxy has printed `line_count` lines to `output`, and accepts connections.
fn is_ready(output: &Path, line_count: usize, port: u16) -> io::Result<bool> {
    let printed = fs::read_to_string(output)?.matches('\n').count();
    Ok(printed >= line_count && TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
}

/// A client with the CA and the placeholder that skep names in `greeting`, its first line of JSON.
fn client_for_skep(greeting: &str, port: u16) -> Result<Client, Error> {
    let greeting: serde_json::Value = serde_json::from_str(greeting)?;
    let missing = "skep named no CA or placeholder";
    let ca_file = greeting["ca"].as_str().ok_or(missing)?;
    let placeholder = greeting["env"]["KEY"].as_str().ok_or(missing)?;

    Client::new(port, &fs::read(ca_file)?, placeholder)
}
