//! A proxy under measurement: how each is started, and what it has used.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skep_runner::{Runner, Running, find_program};
use tempfile::TempDir;

use super::ROUND_TIME;
use super::client::Client;
use super::upstream::Upstream;
use crate::{Error, KEY, Options, SKEP};

const START_TIME: Duration = Duration::from_secs(20);
/// The unit of CPU time in `/proc`, which is fixed on x86-64.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Skep,
    Nginx,
    Haproxy,
    Mitmproxy,
}

impl Kind {
    pub(super) const ALL: [Self; 4] = [Self::Skep, Self::Nginx, Self::Haproxy, Self::Mitmproxy];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Skep => SKEP,
            Self::Nginx => "nginx",
            Self::Haproxy => "haproxy",
            Self::Mitmproxy => "mitmproxy",
        }
    }

    /// What the amounts of work are divided by, so that a slow subject does not take minutes.
    pub(super) fn relief(self) -> usize {
        if self == Self::Mitmproxy { 64 } else { 1 }
    }

    pub(super) fn program(self, options: &Options) -> Option<PathBuf> {
        if self == Self::Skep {
            return Some(options.skep.clone());
        }
        let name = if self == Self::Mitmproxy { "mitmdump" } else { self.name() };
        // Debian leaves this folder out of an ordinary user's PATH.
        find_program(name).or_else(|| Some(Path::new("/usr/sbin").join(name)).filter(|path| path.exists()))
    }
}

pub(super) struct Subject {
    pub(super) kind: Kind,
    pub(super) client: Arc<Client>,
    pid: u32,
    _running: Running,
    _folder: TempDir,
}

impl Subject {
    pub(super) async fn start(kind: Kind, program: &Path, upstream: &Upstream) -> Result<Self, Error> {
        let folder = tempfile::tempdir()?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let fill = |text: &str| {
            text.replace("@PORT@", &port.to_string())
                .replace("@UPSTREAM@", &upstream.port.to_string())
                .replace("@KEY@", KEY)
        };
        let (config, arguments) = match kind {
            Kind::Skep => (
                "",
                "proxy --json --listen @PORT@ --allow localhost:@UPSTREAM@ --secret KEY@localhost --upstream-ca identity.pem",
            ),
            Kind::Nginx => (include_str!("../../peers/nginx.conf"), "-p ./ -e stderr -c config"),
            Kind::Haproxy => (include_str!("../../peers/haproxy.cfg"), "-db -f config"),
            Kind::Mitmproxy => (include_str!("../../peers/mitmproxy.yaml"), "--quiet --set confdir=."),
        };
        fs::write(folder.path().join(if kind == Kind::Mitmproxy { "config.yaml" } else { "config" }), fill(config))?;
        fs::write(folder.path().join("identity.pem"), &upstream.identity)?;
        let output = folder.path().join("output");
        let running = Runner::new()
            .allow("sh")
            .command("sh")
            .args(["-c", r#"echo $$; exec "$0" "$@""#])
            .arg(program)
            .args(fill(arguments).split(' '))
            .current_dir(folder.path())
            .env("HOME", folder.path())
            .env("KEY", KEY)
            .stdout_file(fs::File::create(&output)?)
            .timeout(ROUND_TIME)
            .spawn()?;

        // The shell's line comes first, and skep prints its own once it listens.
        let (started, wanted) = (Instant::now(), if kind == Kind::Skep { 2 } else { 1 });
        while fs::read_to_string(&output)?.matches('\n').count() < wanted
            || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err()
        {
            if started.elapsed() > START_TIME {
                let why = running.finish().map_or_else(|error| error.to_string(), |output| output.stderr);
                return Err(format!("it did not start: {why}").into());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let lines = BufReader::new(fs::File::open(output)?).lines().take(wanted).collect::<Result<Vec<_>, _>>()?;
        let client = match lines.get(1) {
            None => Client::new(port, upstream.identity.as_bytes(), "a-placeholder")?,
            Some(greeting) => {
                let greeting: serde_json::Value = serde_json::from_str(greeting)?;
                let (ca, key) = greeting["ca"]
                    .as_str()
                    .zip(greeting["env"]["KEY"].as_str())
                    .ok_or("skep named no CA or placeholder")?;
                let mut client = Client::new(port, &fs::read(ca)?, key)?;
                client.tunnel_to = Some(upstream.port);
                client
            }
        };
        Ok(Self { kind, client: client.into(), pid: lines[0].parse()?, _running: running, _folder: folder })
    }

    /// The user and system time that all of the subject's threads spend while `work` runs.
    pub(super) async fn cpu_seconds(&self, work: impl Future<Output = Result<(), Error>>) -> Result<f64, Error> {
        let ticks = || -> Result<f64, Error> {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
            let after_name = stat.rsplit(')').next().unwrap_or_default();
            Ok(after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?)
        };
        let before = ticks()?;
        work.await?;
        Ok((ticks()? - before) / TICKS_PER_SECOND)
    }

    pub(super) fn memory_kib(&self, field: &str) -> Result<f64, Error> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(value.ok_or("the subject has exited")?.parse()?)
    }
}
