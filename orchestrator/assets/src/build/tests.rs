//! Building, checking and packaging, with a recipe that only copies one small file.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::SystemTime;

use tempfile::TempDir;

use super::*;
use crate::recipe::{Input, need};

const CONTENT: &str = "0123456789";
/// As long as [`CONTENT`], so that only a hash tells the two apart.
const ALTERED: &str = "x123456789";

/// A recipe that makes the file `made`, and then runs `last_line`.
fn recipe(last_line: &str) -> Recipe {
    let script = format!(
        "set -e; mkdir out; echo '== making'; cp in out/made; echo 'a 1.0' > out/packages; {last_line}"
    );
    Recipe {
        script,
        inputs: vec![Input::new("in", CONTENT.into())],
        products: &["made"],
        needs: Vec::new(),
        ..Recipe::kernel()
    }
}

/// An asset that is ready to use.
struct Fixture {
    folder: TempDir,
    assets: Assets,
    recipe: Recipe,
    /// Its one file.
    made: PathBuf,
}

impl Fixture {
    /// The asset is in the cache.
    fn built() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let assets = Assets::new(folder.path());
        let recipe = recipe("");
        assert!(assets.ensure(&recipe, |_| ()).unwrap());
        let made = assets.find(&recipe).unwrap().join("made");
        Self {
            folder,
            assets,
            recipe,
            made,
        }
    }

    /// The asset is in a package's folder, and the cache is empty.
    fn packaged() -> Self {
        let Self {
            folder,
            assets: maker,
            recipe,
            ..
        } = Self::built();
        let packaged = folder.path().join("packaged");
        maker
            .export(std::slice::from_ref(&recipe), &packaged)
            .unwrap();

        let assets = Assets {
            root: folder.path().join("empty"),
            packaged: Some(packaged),
        };
        let made = assets.find(&recipe).unwrap().join("made");
        Self {
            folder,
            assets,
            recipe,
            made,
        }
    }

    /// Says whether it had to build.
    fn ensure(&self) -> bool {
        self.assets.ensure(&self.recipe, |_| ()).unwrap()
    }

    fn assert_is_not_built_again(&self) {
        // It may report a wait, if another test's child has the lock between its fork and its exec.
        assert!(!self.ensure(), "built again");
    }

    fn quick_check(&self) -> Result<PathBuf, Error> {
        self.assets.find(&self.recipe)
    }

    fn assert_full_check_finds_damage(&self) {
        let verified = self.assets.verify(&self.recipe);
        assert!(matches!(verified, Err(Error::Damaged { .. })));
    }
}

fn modified(file: &Path) -> SystemTime {
    file.metadata().unwrap().modified().unwrap()
}

fn set_modified(file: &Path, time: SystemTime) {
    File::open(file).unwrap().set_modified(time).unwrap();
}

/// Changes the content of `made` but not its size, and gives it `time`.
fn alter(made: &Path, time: SystemTime) {
    fs::write(made, ALTERED).unwrap();
    set_modified(made, time);
}

#[test]
fn a_missing_asset_names_the_command_that_builds_it() {
    let assets = Assets::new("/nonexistent");
    let kernel = assets.kernel().unwrap_err().to_string();
    assert!(kernel.contains("run `skep setup`"));
    let image = assets.image("test-clients").unwrap_err().to_string();
    assert!(image.contains("`skep setup --image test-clients`"));
}

#[test]
fn an_asset_is_built_once() {
    Fixture::built().assert_is_not_built_again();
}

#[test]
fn an_assets_packages_are_recorded() {
    let asset = Fixture::built();
    let verified = asset.assets.verify(&asset.recipe).unwrap();
    assert_eq!(verified.packages["a"], "1.0");
}

#[test]
fn damage_is_caught_on_the_quick_path_and_repaired() {
    let damages: [fn(&Path); 5] = [
        |made| fs::write(made, "01234").unwrap(),
        |made| alter(made, SystemTime::UNIX_EPOCH),
        |made| fs::remove_file(made).unwrap(),
        |made| fs::write(made.with_file_name("manifest.json"), "{").unwrap(),
        |made| {
            let path = made.with_file_name("manifest.json");
            let manifest = fs::read_to_string(&path).unwrap();
            fs::write(&path, manifest.replace("\"version\": 1", "\"version\": 2")).unwrap();
        },
    ];
    for damage in damages {
        let asset = Fixture::built();
        damage(&asset.made);
        assert!(matches!(asset.quick_check(), Err(Error::Damaged { .. })));
        assert!(asset.ensure());
        assert_eq!(fs::read_to_string(&asset.made).unwrap(), CONTENT);
    }
}

#[test]
fn damage_that_keeps_size_and_time_is_caught_by_the_full_check() {
    let asset = Fixture::built();
    alter(&asset.made, modified(&asset.made));
    asset.assert_full_check_finds_damage();
    assert!(asset.ensure());
}

#[test]
fn a_copied_cache_is_still_good() {
    let asset = Fixture::built();
    set_modified(&asset.made, SystemTime::UNIX_EPOCH);
    asset.quick_check().unwrap();
    asset.assert_is_not_built_again();
}

/// Builds an asset, and then fails to build it again.
fn fail_to_rebuild(assets: &Assets) -> (Recipe, Error) {
    let recipe = recipe("if [ -e ../broken ]; then echo 'no mirror' >&2; exit 1; fi");
    assets.ensure(&recipe, |_| ()).unwrap();
    fs::write(assets.root.join("broken"), "").unwrap();
    let error = assets.rebuild(&recipe, |_| ()).unwrap_err();
    (recipe, error)
}

#[test]
fn a_failed_rebuild_says_why_and_where_the_log_is() {
    let cache = tempfile::tempdir().unwrap();
    let (_, error) = fail_to_rebuild(&Assets::new(cache.path()));
    let message = error.to_string();
    assert!(message.contains("no mirror"), "{message}");
    assert!(message.contains("kernel.log"), "{message}");
}

#[test]
fn a_failed_rebuild_leaves_the_old_asset_and_no_work_folder() {
    let cache = tempfile::tempdir().unwrap();
    let assets = Assets::new(cache.path());
    let (recipe, _) = fail_to_rebuild(&assets);
    assets.verify(&recipe).unwrap();
    assert!(!assets.root.join("kernel.work").exists());
}

#[test]
fn a_second_setup_waits_for_the_first_and_builds_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let assets = &Assets::new(cache.path());
    let recipe = &recipe("");
    let (sender, second_steps) = mpsc::channel();
    std::thread::scope(|scope| {
        let mut sender = Some(sender);
        // The first setup's first report starts the second, so the lock is held by then.
        let first = assets.ensure(recipe, |_| {
            let Some(sender) = sender.take() else { return };
            scope.spawn(move || {
                let report = |progress: Progress| sender.send(progress.step.to_owned()).unwrap();
                assert!(!assets.ensure(recipe, report).unwrap());
            });
            assert_eq!(second_steps.recv().unwrap(), "waiting for another setup");
        });
        assert!(first.unwrap());
    });
}

#[test]
fn missing_programs_are_named_by_package_before_any_work() {
    let mut recipe = recipe("");
    recipe.needs = vec![
        need("sh", "dash"),
        need("no-such-program", "one"),
        need("/no/such/header.h", "two-dev"),
    ];
    let message = recipe.check_host().unwrap_err().to_string();
    assert!(message.contains("apt-get install one two-dev"), "{message}");
}

#[test]
fn a_packaged_asset_is_used_in_place() {
    let asset = Fixture::packaged();
    asset.assert_is_not_built_again();

    let found = asset.quick_check().unwrap();
    assert!(found.starts_with(asset.folder.path().join("packaged")));
    assert!(!asset.assets.root.join(asset.recipe.folder()).exists());
}

#[test]
fn a_packaged_asset_has_a_time_that_an_archive_keeps() {
    let asset = Fixture::packaged();
    let time = modified(&asset.made).duration_since(SystemTime::UNIX_EPOCH);
    assert_eq!(time.unwrap().subsec_nanos(), 0);
}

#[test]
fn only_a_full_check_reads_a_packaged_asset() {
    let asset = Fixture::packaged();
    alter(&asset.made, modified(&asset.made));
    asset.quick_check().unwrap();
    asset.assert_full_check_finds_damage();
}

#[test]
fn a_damaged_packaged_asset_is_left_alone_and_the_caches_newer_one_is_used() {
    let asset = Fixture::packaged();
    alter(&asset.made, SystemTime::UNIX_EPOCH);

    assert!(asset.ensure());
    assert!(asset.quick_check().unwrap().starts_with(&asset.assets.root));
    assert_eq!(fs::read_to_string(&asset.made).unwrap(), ALTERED);
}
