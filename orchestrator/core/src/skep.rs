//! The handle that every use case is a method of. Each sibling module adds its own.

use skep_config::Config;
use skep_fleet::FleetNode;
use skep_model::image::Name;
use skep_model::{Folders, Place, Progress, Result, Sandbox};
use skep_node::{LocalNode, LocalSpec, Node};
use skep_store::activity::Actor;
use skep_store::{Colony, Holder, Lease, Store, StoredSpec, vault};

/// One install of skep: its config, its colonies and its cache.
///
/// It holds no open file, so it is cheap to clone, and any thread may use it. Any number of
/// processes may work on the same folders at once. A method that takes a colony's `id` also takes
/// the start of one.
#[derive(Clone)]
pub struct Skep {
    pub(crate) folders: Folders,
    /// `None` for the user at this host's command line.
    pub(crate) actor: Option<Actor>,
}

impl Skep {
    /// The install that the `skep` command would use in this environment.
    pub fn from_env() -> Result<Self> {
        Ok(Self::at(Folders::from_env()?))
    }

    /// The install in `folders`.
    pub fn at(folders: Folders) -> Self {
        Self {
            folders,
            actor: None,
        }
    }

    /// Its config, state and cache folders.
    pub fn folders(&self) -> &Folders {
        &self.folders
    }

    /// Fails, with the cause, if no colony could boot, neither here nor on a fleet.
    pub fn check_ready(&self) -> Result<()> {
        // A mistake in the config is reported by whatever needs it.
        let sandbox = Config::general(&self.folders).map(|config| config.sandbox.backend);
        let here = self.check_ready_for(sandbox.unwrap_or_default(), &Place::Local);
        here.or_else(|error| {
            self.node_for(&Place::Fleet)
                .check_ready()
                .map_err(|_| error)
        })
    }

    /// Fails, with the cause, if no colony could start in `sandbox` at `place`. No other sandbox is
    /// ever tried in its stead.
    pub(crate) fn check_ready_for(&self, sandbox: Sandbox, place: &Place) -> Result<()> {
        match sandbox {
            Sandbox::Vm => self.node_for(place).check_ready(),
            _ => skep_node::native::check_host(sandbox),
        }
    }

    /// The node that runs colonies at `place`.
    pub(crate) fn node_for(&self, place: &Place) -> Box<dyn Node> {
        match place {
            Place::Local => Box::new(LocalNode::new(self.folders.clone())),
            Place::Fleet | Place::Member(_) => Box::new(FleetNode::new(self.folders.clone())),
        }
    }

    /// The node that runs the colony which has `lease`.
    pub(crate) fn node_of(&self, lease: &Lease) -> Box<dyn Node> {
        match lease.holder {
            Holder::Fleet => self.node_for(&Place::Fleet),
            Holder::Keeper | Holder::Worker | Holder::Caller => self.node_for(&Place::Local),
        }
    }

    /// Makes the template that a colony with the default settings starts from, unless it exists.
    /// That colony would otherwise wait for it.
    pub fn make_default_template(&self) -> Result<()> {
        let settings = Config::general(&self.folders)?.settings()?;
        // The first colony fetches any other image.
        if !matches!(settings.image.parse()?, Name::Builtin(_)) {
            return Ok(());
        }
        let colony = self.colony("template");
        let spec = StoredSpec::new(&colony, self.folders.clone(), settings, Vec::new());
        skep_node::keeper::make_template(&LocalSpec {
            spec: spec.for_node()?,
            folders: self.folders.clone(),
        })
    }

    /// Finishes what earlier processes left: it seals files of an older release, and undoes an
    /// apply or a fork that was killed part-way. Call it when your program starts.
    pub fn tidy(&self, progress: &mut dyn Progress) {
        // All else also works on files that are not sealed yet, so a failure to seal them is
        // ignored here. The doctor reports its cause.
        let _ = vault::upgrade(&self.folders);
        self.recover_applies(progress);
        self.remove_unfinished_forks();
    }

    /// Opens the store, for a query that no method here makes.
    pub fn store(&self) -> Result<Store> {
        Store::open(&self.folders)
    }

    /// The folder of the colony with exactly this id.
    pub fn colony(&self, id: &str) -> Colony {
        Colony::at(&self.folders, id)
    }

    /// The spec of the colony with exactly this id, its sealed part included.
    pub fn spec(&self, id: &str) -> Result<StoredSpec> {
        let spec = StoredSpec::load(&self.colony(id).spec_file())?;
        Ok(self.with_own_folders(spec))
    }

    /// Like [`Self::spec`], for reading the colony's work or logs. This needs no key.
    pub fn spec_to_read(&self, id: &str) -> Result<StoredSpec> {
        let spec = StoredSpec::load_to_read(&self.colony(id).spec_file())?;
        Ok(self.with_own_folders(spec))
    }

    /// The config or the cache may have moved since the colony began.
    fn with_own_folders(&self, mut spec: StoredSpec) -> StoredSpec {
        spec.folders = self.folders.clone();
        spec
    }
}
