//! The objects that one commit reaches, packed once per repository and masks and then shared by hard link.
//!
//! The cache has a folder for each repository and set of masks, and in it one for each recent base. That one is complete
//! before it gets its name, and never changes. A base that descends from a cached one links its packs and adds one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::{Context, ErrorKind, Result};
use crate::git::setting;
use crate::history::Hidden;
use crate::operator::REMOTE;
use crate::remote::Remote;
use crate::rules::Rules;
use crate::source::Source;
use crate::store::{Store, link, lock};
use crate::text::lines;
use crate::tree::{Id, key};

/// Changes with the cache's layout, and with what counts as hidden.
const VERSION: u32 = 1;
/// git searches packs one by one, and would itself repack at 50.
const MAX_PACKS: usize = 32;
/// Enough for the branches that one person works on; most of their packs are shared.
const MAX_BASES: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Packed {
    /// The packs that a colony may read.
    open: Vec<String>,
    /// The packs of the hidden blobs, which a push may need.
    secret: Vec<String>,
    hidden: Hidden,
}

/// A base's objects, now in a colony's store.
#[derive(Default)]
pub(crate) struct View {
    /// The names of the files in `objects/pack` that hold nothing hidden.
    pub open_files: Vec<String>,
    pub hidden: Hidden,
    /// `git ls-tree -r -z` of the base.
    pub listing: Vec<u8>,
    /// The commits whose parents a shallow clone lacks.
    pub shallow: Vec<u8>,
}

impl View {
    /// Puts all that the base of `source` reaches into `store`.
    pub fn import(source: &Source, rules: &Rules, store: &Store) -> Result<Self> {
        let Some(base) = &source.base else { return Ok(Self::default()) };
        let shallow = fs::read(source.common_dir.join("shallow")).unwrap_or_default();
        let repository = source.common_dir.as_os_str().as_encoded_bytes();
        let masks = (&rules.masks, &rules.unmasks, &rules.sensitive, &rules.only);
        let views = source.cache.join(crate::cache::VIEWS).join(key(&(VERSION, repository, &shallow, masks)));
        let _lock = lock(&views)?;
        let folder = views.join(base);
        let packed = match Packed::load(&folder) {
            Some(packed) => packed,
            None => build(source, base, rules, &views, &shallow)?,
        };
        // The time of last use decides which base is forgotten first.
        let _ = File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        for file in packed.files() {
            link(&folder.join(&file), &store.dir.join("objects/pack").join(&file))?;
        }
        let listing = fs::read(folder.join("listing")).cannot("read", &folder)?;
        Ok(Self { open_files: pack_files(&packed.open).collect(), hidden: packed.hidden, listing, shallow })
    }
}

impl Packed {
    /// `None` also if a cache cleaner has been at it.
    fn load(folder: &Path) -> Option<Self> {
        let packed: Self = serde_json::from_slice(&fs::read(folder.join("view.json")).ok()?).ok()?;
        let whole = packed.files().chain(["listing".to_owned()]).all(|file| folder.join(file).exists());
        whole.then_some(packed)
    }

    fn files(&self) -> impl Iterator<Item = String> {
        pack_files(&self.open).chain(pack_files(&self.secret))
    }
}

fn pack_files(packs: &[String]) -> impl Iterator<Item = String> {
    packs.iter().flat_map(|pack| ["pack", "idx"].map(|extension| format!("pack-{pack}.{extension}")))
}

fn build(source: &Source, base: &str, rules: &Rules, views: &Path, shallow: &[u8]) -> Result<Packed> {
    let bases = tidy(views)?;
    let scratch = tempfile::Builder::new().prefix("building-").tempdir_in(views).cannot("write in", views)?;
    // git works in a repository of ours that borrows the user's objects: it sees none of their refs, config or grafts,
    // and its temporary files go here.
    let store = Store::create(&source.operator.git, scratch.path().join("git"), source.format)?;
    let folder = scratch.path().join("view");
    let objects = [&source.common_dir].into_iter().chain(&source.lender).map(|dir| dir.join("objects"));
    let objects: Vec<_> = objects.map(|dir| dir.into_os_string().into_encoded_bytes()).collect();
    fs::write(store.dir.join("objects/info/alternates"), objects.join(&b'\n'))
        .and_then(|()| if shallow.is_empty() { Ok(()) } else { fs::write(store.dir.join("shallow"), shallow) })
        .and_then(|()| fs::create_dir(&folder))
        .cannot("write in", views)?;

    let mut earlier = nearest(&store, base, &bases)?.and_then(|id| Some((Packed::load(&views.join(&id))?, id)));
    earlier = earlier.filter(|(packed, _)| packed.open.len() < MAX_PACKS);
    if let Some((packed, id)) = &earlier {
        fetch_promised(source, &store, &format!("{base}\n^{id}\n"))?;
        // A newly masked blob may be in an old pack under another name, so a change to a masked file starts afresh.
        if !packed.hidden.still_holds(&store, id, base, rules)? {
            earlier = None;
        }
    }
    let pack = |options: &[&str], input: String| -> Result<Vec<String>> {
        let command = store.git("pack-objects").args(["--quiet", "--delta-base-offset", "--no-use-bitmap-index"]);
        Ok(command
            .args(options)
            .arg(folder.join("pack"))
            .stdin(input)
            .run()?
            .text()
            .lines()
            .map(str::to_owned)
            .collect())
    };
    let (mut packed, wanted) = match earlier {
        Some((packed, id)) => {
            packed.files().try_for_each(|file| link(&views.join(&id).join(&file), &folder.join(&file)))?;
            (packed, format!("{base}\n^{id}\n"))
        }
        None => {
            fetch_promised(source, &store, &lines("", [base]))?;
            let hidden = Hidden::find(&store, base, rules)?;
            let secret =
                if hidden.stand_ins.is_empty() { Vec::new() } else { pack(&[], lines("", hidden.stand_ins.keys()))? };
            let wanted = lines("", [base]) + &lines("", hidden.stand_ins.values());
            (Packed { open: Vec::new(), secret, hidden }, wanted)
        }
    };
    packed.open.extend(pack(&["--revs"], lines("^", packed.hidden.stand_ins.keys()) + &wanted)?);

    let listing = File::create(folder.join("listing")).cannot("write in", views)?;
    store.git("ls-tree").args(["-r", "-z", base]).stdout_file(listing.try_clone().cannot("write in", views)?).run()?;
    // A listing cut short by a power failure would read as a base with fewer files.
    listing.sync_all().cannot("write in", views)?;
    fs::write(folder.join("view.json"), serde_json::to_vec(&packed).cannot("write in", views)?)
        .cannot("write in", views)?;
    let _ = fs::remove_dir_all(views.join(base));
    fs::rename(&folder, views.join(base)).cannot("write in", views)?;
    Ok(packed)
}

/// Removes what a killed run left and the bases used longest ago, and returns the others.
fn tidy(views: &Path) -> Result<Vec<Id>> {
    let mut folders: Vec<PathBuf> =
        fs::read_dir(views).cannot("read", views)?.flatten().map(|entry| entry.path()).collect();
    folders.retain(|folder| folder.is_dir());
    folders.sort_by_cached_key(|folder| std::cmp::Reverse(folder.metadata().and_then(|data| data.modified()).ok()));
    let mut bases = Vec::new();
    for folder in folders {
        match folder.file_name().and_then(|name| name.to_str()) {
            Some(name) if !name.contains('-') && bases.len() + 1 < MAX_BASES => bases.push(name.to_owned()),
            _ => drop(fs::remove_dir_all(&folder)),
        }
    }
    Ok(bases)
}

/// The newest ancestor of `base` among `bases`.
fn nearest(store: &Store, base: &str, bases: &[Id]) -> Result<Option<Id>> {
    if bases.is_empty() {
        return Ok(None);
    }
    let commits = BufReader::new(store.git("rev-list").arg(base).spawn()?);
    Ok(commits.lines().map_while(|line| line.ok()).find(|commit| bases.contains(commit)))
}

/// Fetches into `store` what a partial clone lacks of `revisions`.
fn fetch_promised(source: &Source, store: &Store, revisions: &str) -> Result<()> {
    let operator = &source.operator;
    let Some(name) = source.promisor() else { return Ok(()) };
    let list = store.git("rev-list").args(["--objects", "--quiet", "--missing=print", "--stdin"]).stdin(revisions);
    let missing = lines("", list.run()?.text().lines().filter_map(|line| line.strip_prefix('?')));
    if missing.is_empty() {
        return Ok(());
    }
    let remote = Remote::for_fetch(operator, operator.get(&format!("remote.{name}.url")).unwrap_or(name));
    let fetch = operator.dial(store, "fetch", &remote, &[setting("fetch.negotiationAlgorithm", "noop")]);
    let fetched =
        fetch.args(["--quiet", "--no-tags", "--no-recurse-submodules", "--stdin", REMOTE]).stdin(missing).run();
    fetched.map(drop).map_err(|cause| {
        ErrorKind::Setup.because(format!(
            "{} is a partial clone, and the history that it lacks cannot be fetched from {}; make that reachable, or use \
             a full or a shallow clone.\n{cause}",
            source.name,
            remote.url()
        ))
    })
}
