//! The real Gitea, offline, in a temporary folder.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{Server, command, eventually, output, tool};

const USER: &str = "ada";

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Serve SSH too, and give the user a key that is verified for signing.
    pub ssh: bool,
}

/// Its user is an administrator, so `?sudo=NAME` makes a call as anyone else.
pub struct Gitea {
    server: Server,
    /// 0 without [`Options::ssh`].
    pub ssh_port: u16,
    /// The user's address. A signature counts only on a commit whose committer has it.
    pub email: String,
    /// With [`Options::ssh`], the user's private key.
    pub ssh_key: PathBuf,
}

impl Gitea {
    pub fn start(options: Options) -> Self {
        // Another process can take a port between its choice and Gitea's start.
        let mut log = String::new();
        for _ in 0..3 {
            match Self::try_start(options) {
                Ok(gitea) => return gitea,
                Err(said) => log = said,
            }
        }
        panic!("Gitea does not start:\n{log}");
    }

    fn try_start(options: Options) -> Result<Self, String> {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().to_owned();
        let held = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, ssh_port] = held
            .each_ref()
            .map(|listener| listener.local_addr().unwrap().port());
        let ssh_port = if options.ssh { ssh_port } else { 0 };
        fs::write(home.join("app.ini"), config(&home, port, ssh_port)).unwrap();
        for key in ["host-key", "user-key"].into_iter().filter(|_| options.ssh) {
            output(command("ssh-keygen", &home).args(["-q", "-t", "ed25519", "-N", "", "-f", key]));
        }

        output(gitea(&home).arg("migrate"));
        let email = format!("{USER}@example.com");
        let create = "admin user create --admin --random-password --must-change-password=false --access-token";
        let said = output(gitea(&home).args(create.split(' ')).args([
            "--username",
            USER,
            "--email",
            &email,
        ]));
        let token = said
            .split_whitespace()
            .find(|word| word.len() == 40)
            .expect(&said)
            .into();
        let log = File::create(home.join("log.txt")).unwrap();
        drop(held);
        let process = gitea(&home)
            .arg("web")
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let url = format!("http://127.0.0.1:{port}");
        let server = Server {
            url,
            port,
            user: USER.into(),
            token,
            api_path: "/api/v1",
            process,
            folder,
        };
        let mut gitea = Self {
            server,
            ssh_port,
            email,
            ssh_key: home.join("user-key"),
        };
        eventually("Gitea to start", || {
            match gitea.server.process.try_wait().unwrap() {
                Some(_) => Some(Err(gitea.log())),
                None => (gitea.try_api("GET", "/user", Value::Null).0 == 200).then_some(Ok(())),
            }
        })?;
        if options.ssh {
            gitea.add_signing_key(&home);
        }
        Ok(gitea)
    }

    fn add_signing_key(&self, home: &Path) {
        let key = fs::read_to_string(home.join("user-key.pub")).unwrap();
        self.api("POST", "/user/keys", json!({"title": "test", "key": key}));
        // Only a form on its web pages verifies a key, so this sets what that form would.
        let verify = "import sqlite3\n\
            with sqlite3.connect('gitea.db', 60) as db: db.execute('UPDATE public_key SET verified = 1')";
        output(command("python3", home).args(["-c", verify]));
        let host_key = fs::read_to_string(home.join("host-key.pub")).unwrap();
        fs::write(
            home.join("known_hosts"),
            format!("[127.0.0.1]:{} {host_key}", self.ssh_port),
        )
        .unwrap();
    }

    /// The SSH clone URL of a repository.
    pub fn ssh_url(&self, name: &str) -> String {
        format!("ssh://git@127.0.0.1:{}/{USER}/{name}.git", self.ssh_port)
    }

    /// A `GIT_SSH_COMMAND` that knows this server and the user's key, and nothing else.
    pub fn ssh_command(&self) -> String {
        let home = self.folder.path().display();
        let options = "-F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes";
        format!("ssh {options} -o UserKnownHostsFile={home}/known_hosts -i {home}/user-key")
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log.txt")).unwrap_or_default()
    }
}

impl std::ops::Deref for Gitea {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Gitea's log:\n{}", self.log());
        }
    }
}

fn gitea(home: &Path) -> Command {
    let mut gitea = command(tool("bin/gitea"), home);
    gitea
        .env("USER", "git")
        .arg("--config")
        .arg(home.join("app.ini"))
        .arg("--work-path")
        .arg(home);
    gitea
}

fn config(home: &Path, port: u16, ssh_port: u16) -> String {
    let (home, ssh, no_ssh) = (home.display(), ssh_port != 0, ssh_port == 0);
    format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = {no_ssh}
START_SSH_SERVER = {ssh}
BUILTIN_SSH_SERVER_USER = git
SSH_DOMAIN = 127.0.0.1
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {home}/host-key
[database]
DB_TYPE = sqlite3
PATH = {home}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$32
[oauth2]
JWT_SIGNING_ALGORITHM = ES256
[repository]
DEFAULT_BRANCH = main
[queue]
TYPE = channel
; On a busy machine a channel can take an item for queued after it is done, and its pull request is never tested again.
[queue.pr_patch_checker]
TYPE = level
[indexer]
ISSUE_INDEXER_TYPE = db
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
logger.router.MODE =
"
    )
}
