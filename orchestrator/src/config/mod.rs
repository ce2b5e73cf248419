//! The layered config: defaults, the user's `config.toml` with its organisation and repository sections, the
//! repository's own `.skep/config.toml`, and flags.

mod edit;
mod file;
mod gateway;
mod mode;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Serialize;

pub(crate) use self::edit::set;
use self::file::{Found, Scope};
pub(crate) use self::mode::Mode;
pub(crate) use self::schema::memory;
use self::schema::{KEYS, Key, Kind, Say};
use crate::egress::Flags;
use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::settings::{Mount, Settings};

pub(crate) const REPOSITORY_FILE: &str = ".skep/config.toml";

/// The repository that a colony is for, as far as the config cares.
#[derive(Default)]
pub(crate) struct Subject {
    /// Its folder, and its origin as `host/owner/name`.
    pub(crate) names: Vec<String>,
    /// [`REPOSITORY_FILE`] in its base commit.
    pub(crate) own_file: Option<Vec<u8>>,
}

/// One value of a setting, or one item of a list.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Value {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) from: String,
    #[serde(skip)]
    pattern: &'static str,
    #[serde(skip)]
    path: Vec<String>,
}

pub(crate) struct Config {
    folders: Folders,
    user: Vec<Found>,
    flags: Vec<Found>,
}

/// The config for one repository.
pub(crate) struct Effective {
    pub(crate) values: Vec<Value>,
    /// What the repository asked for and did not get.
    pub(crate) ignored: Vec<String>,
    folders: Folders,
}

impl Config {
    /// Reads the user's file, and checks it and `flags`: each is a key, the flag's spelling and its value.
    pub(crate) fn load(folders: &Folders, mut flags: Vec<(&str, &str, String)>) -> Result<Self> {
        let mode = std::env::var_os(mode::VARIABLE).filter(|mode| !mode.is_empty());
        flags.extend(mode.map(|mode| ("mode", mode::VARIABLE, mode.to_string_lossy().into_owned())));
        let path = folders.config.join("config.toml");
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(&path).and_then(|file| file.take(file::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        if let Some(error) = read.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            return Err(Error::usage(format_args!("cannot read {}: {error}", path.display())));
        }
        let mut user = file::parse(&path.to_string_lossy(), &bytes)?;
        for found in &mut user {
            if matches!(
                found.key.name,
                "colony.mounts"
                    | "network.upstream-ca"
                    | "agent.*.folder"
                    | "agent.*.plugins"
                    | "forge.*.ca"
                    | "approval.key"
            ) {
                found.text = folders.config.join(expand_home(&found.text)).to_string_lossy().into_owned();
            }
        }
        user.sort_by(|a, b| a.scope.cmp(&b.scope));

        let flag = |(name, spelling, text): (&str, &str, String)| {
            let (key, path) = (key(name), name.split('.').map(str::to_owned).collect());
            (key.check)(&text).map_err(|cause| Error::usage(named(spelling, cause)))?;
            Ok(Found { scope: Scope::All, key, path, text, place: spelling.to_owned() })
        };
        Ok(Self { folders: folders.clone(), user, flags: flags.into_iter().map(flag).collect::<Result<_>>()? })
    }

    /// The operator's config as it is now, for the repository of a colony that exists.
    pub(crate) fn for_colony(spec: &crate::colony::Spec) -> Result<Effective> {
        let names = spec.checkout.iter().map(|checkout| checkout.source().to_owned()).chain(spec.repository.clone());
        Self::load(&spec.folders, Vec::new())?.for_subject(&Subject { names: names.collect(), own_file: None })
    }

    pub(crate) fn for_subject(&self, subject: &Subject) -> Result<Effective> {
        let mut effective = Effective { values: Vec::new(), ignored: Vec::new(), folders: self.folders.clone() };
        for key in KEYS.iter().filter(|key| !key.name.contains('*')) {
            if let Kind::One(default) = key.kind {
                let (path, text) = (key.name.split('.').map(str::to_owned).collect(), default.to_owned());
                effective.set(&Found { scope: Scope::All, key, path, text, place: "default".to_owned() });
            }
        }
        self.user.iter().filter(|found| covers(&found.scope, subject)).for_each(|found| effective.set(found));
        for found in file::parse(REPOSITORY_FILE, subject.own_file.as_deref().unwrap_or_default())? {
            let name = found.path.join(".");
            let amount = |text: &str| (found.key.check)(text).ok();
            let narrows = match found.key.in_repository {
                Say::Add => true,
                Say::Lower => amount(&found.text) <= effective.all(&name).last().and_then(amount),
                Say::Allowed => crate::image::is_allowed(&found.text, effective.all("images.allow")),
                Say::Nothing => false,
            };
            if narrows && found.scope == Scope::All {
                effective.set(&found);
            } else {
                let place = found.place;
                let grant = if found.key.in_repository == Say::Allowed { "`images.allow`" } else { "it" };
                effective.ignored.push(format!(
                    "{place}: `{name}` is ignored, as a repository cannot widen its own authority; to grant it, set \
                     {grant} in your config.toml"
                ));
            }
        }
        self.flags.iter().for_each(|found| effective.set(found));
        effective.values.sort_by_key(|value| KEYS.iter().position(|key| key.name == value.pattern));
        Ok(effective)
    }
}

impl Effective {
    fn set(&mut self, found: &Found) {
        let Found { key, path, text, place, .. } = found;
        if key.kind != Kind::List {
            self.values.retain(|value| value.path != *path);
        }
        let (value, from) = (text.clone(), place.clone());
        self.values.push(Value { key: path.join("."), value, from, pattern: key.name, path: path.clone() });
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        // A misspelt name would else read as one that is not set.
        key(name);
        self.values.iter().filter(move |value| value.key == name).map(|value| &*value.value)
    }

    /// What stands for the last `*` of a name such as `provider.*`, in the keys that are set.
    pub(crate) fn names(&self, pattern: &str) -> Vec<String> {
        let above: Vec<_> = pattern.split('.').take_while(|segment| *segment != "*").collect();
        let below = self.values.iter().filter(|value| {
            value.pattern.split('.').nth(above.len()) == Some("*") && value.path[..above.len()] == above[..]
        });
        below.map(|value| value.path[above.len()].clone()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub(crate) fn list<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>> {
        self.all(name).map(|text| parse(name, text)).collect()
    }

    /// The items of a list, each with whether the repository's own file named it.
    pub(crate) fn listed(&self, name: &str) -> Vec<(String, bool)> {
        let values = self.values.iter().filter(|value| value.key == key(name).name);
        values.map(|value| (value.value.clone(), value.from.starts_with(REPOSITORY_FILE))).collect()
    }

    pub(crate) fn maybe<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.list(name)?.pop())
    }

    pub(crate) fn one<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let Kind::One(default) = key(name).kind else { unreachable!("{name} has no default") };
        parse(name, self.all(name).last().unwrap_or(default))
    }

    pub(crate) fn jail_without(&self) -> Result<Vec<skep_vmm::Layer>> {
        self.all("jail.without").map(|text| schema::layer(text).map_err(Error::usage)).collect()
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let network = Flags {
            allow: self.list("network.allow")?,
            deny: self.list("network.deny")?,
            secret: self.list("network.secrets")?,
            upstream_ca: self.list("network.upstream-ca")?,
            resolve: self.list("network.resolve")?,
        };
        Ok(Settings {
            image: self.one("colony.image")?,
            image_digest: None,
            setup: Default::default(),
            ports: self.list("colony.ports")?,
            cpus: schema::cpus(&self.one::<String>("colony.cpus")?).map_err(Error::usage)?,
            memory: self.one("colony.memory")?,
            kernel_args: self.list("colony.kernel-args")?,
            environment: self.list("colony.env")?,
            mounts: self.list("colony.mounts")?.into_iter().map(|mount| self.ground(mount)).collect::<Result<_>>()?,
            programs: Some(self.list("colony.programs")?).filter(|programs| !programs.is_empty()),
            timeout: self.one("limits.timeout")?,
            disk: self.one("limits.disk")?,
            files: self.one("limits.files")?,
            processes: self.one("limits.processes")?,
            output: self.one("limits.output")?,
            stall: self.one("limits.stall")?,
            queue_colonies: self.one("queue.colonies")?,
            queue_memory: schema::queue_memory(&self.one::<String>("queue.memory")?).map_err(Error::usage)?,
            retention: self.one("retention.time")?,
            review_repository_notes: self.one("memory.review-repo")?,
            egress: network.settings()?.reserving(crate::serve::site::ports(&self.folders, self.one("serve.listen")?)),
            gateway: self.gateway()?,
            forges: crate::forges::Forges::of(self)?,
            rules: self.rules()?,
            jail_without: self.jail_without()?,
        })
    }

    /// A folder of the host that the setting `name` shares with colonies.
    pub(crate) fn shared_folder(&self, name: &str) -> Result<Option<PathBuf>> {
        let mount = self.maybe(name)?.map(|host| self.ground(Mount { host, guest: String::new(), writable: false }));
        Ok(mount.transpose().map_err(|error| Error::usage(named(name, error)))?.map(|mount| mount.host))
    }

    /// Lifting applies to the defaults alone, so that what any layer adds stays.
    fn rules(&self) -> Result<skep_git::Rules> {
        let mut rules = skep_git::Rules::default();
        let same = |a: &str, b: &str| a.trim_matches('/').eq_ignore_ascii_case(b.trim_matches('/'));
        for (list, add, lift) in
            [(&mut rules.pins, "files.pin", "files.unpin"), (&mut rules.denied, "files.deny", "files.undeny")]
        {
            if let Some(stray) =
                self.all(lift).find(|name| same(name, ".git") || !list.iter().any(|item| same(item, name)))
            {
                let liftable: Vec<_> = list.iter().map(String::as_str).filter(|item| *item != ".git").collect();
                return Err(Error::usage(format_args!("{lift}: {stray:?} is not one of {}", liftable.join(", "))));
            }
            list.retain(|item| !self.all(lift).any(|name| same(item, name)));
            list.extend(self.list(add)?);
        }
        rules.masks.extend(self.list("files.mask")?);
        rules.unmasks.extend(self.list("files.unmask")?);
        rules.allow_missing = self.one("files.allow-missing")?;
        Ok(rules)
    }

    /// Finds the folder that a mount really names, and refuses one that overlaps skep's own: those hold secrets, other
    /// colonies and the kernel that the next colony boots.
    fn ground(&self, mount: Mount) -> Result<Mount> {
        let refuse = |cause: &dyn Display| Error::usage(format_args!("cannot mount {}: {cause}", mount.host.display()));
        let host = mount.host.canonicalize().map_err(|cause| refuse(&cause))?;
        if !host.is_dir() {
            return Err(refuse(&"it is not a folder; mount the folder that holds it"));
        }
        if let Some(own) =
            self.folders.all().into_iter().map(real).find(|own| own.starts_with(&host) || host.starts_with(own))
        {
            return Err(refuse(&format_args!(
                "it overlaps skep's own {}; mount a folder apart from it",
                own.display()
            )));
        }
        if let Some(kernel) = ["/proc", "/sys"].iter().find(|kernel| host.starts_with(kernel)) {
            return Err(refuse(&format_args!("{kernel} is the host's kernel, not files")));
        }
        Ok(Mount { host, ..mount })
    }
}

/// The key that a full name belongs to. A name of the user's choice may hold dots.
fn key(name: &str) -> &'static Key {
    let fits = |key: &&Key| {
        let mut runs = key.name.split('*');
        let inside =
            runs.next().zip(runs.next_back()).and_then(|(first, last)| name.strip_prefix(first)?.strip_suffix(last));
        inside.is_some_and(|inside| runs.all(|run| inside.contains(run)))
    };
    KEYS.iter().find(|key| key.name == name).or_else(|| KEYS.iter().find(fits)).expect("the schema has the key")
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|cause| Error::usage(named(name, cause)))
}

/// The proxy's errors name their flag already.
fn named(place: &str, cause: impl Display) -> String {
    let cause = cause.to_string();
    if cause.starts_with(place) { cause } else { format!("{place}: {cause}") }
}

/// An organisation is a leading part of a repository's name: `github.com/acme`, or a folder that holds checkouts.
fn covers(scope: &Scope, subject: &Subject) -> bool {
    let (Scope::Organisation(written) | Scope::Repository(written)) = scope else { return true };
    let written = expand_home(written);
    // Forges ignore letter case; file systems do not.
    let normal =
        |name: &Path| if name.is_absolute() { real(name) } else { name.to_string_lossy().to_lowercase().into() };
    subject.names.iter().map(|name| normal(Path::new(name))).any(|name| match scope {
        Scope::Organisation(_) => !written.as_os_str().is_empty() && name.starts_with(normal(&written)),
        _ => name == normal(&written),
    })
}

pub(crate) fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// `path` without symbolic links, as far as it exists.
fn real(path: &Path) -> PathBuf {
    let resolved =
        path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    resolved.unwrap_or_else(|| path.to_owned())
}
