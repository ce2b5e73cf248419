use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::SystemTime;

use super::*;

fn recipe(last_line: &str) -> Recipe {
    let script =
        format!("set -e; mkdir out; echo '== making'; cp in out/made; echo 'a 1.0' > out/packages; {last_line}");
    let inputs = vec![("in", "0123456789".into())];
    Recipe { script, inputs, products: &["made"], needs: Vec::new(), ..Recipe::kernel() }
}

fn built() -> (tempfile::TempDir, Assets, Recipe, PathBuf) {
    let cache = tempfile::tempdir().unwrap();
    let (assets, recipe) = (Assets::new(cache.path()), recipe(""));
    assert!(assets.ensure(&recipe, |_| ()).unwrap());
    let made = assets.find(&recipe).unwrap().join("made");
    (cache, assets, recipe, made)
}

#[test]
fn a_missing_asset_names_the_command_that_builds_it() {
    let assets = Assets::new("/nonexistent");
    assert!(assets.kernel().unwrap_err().to_string().contains("run `skep setup`"));
    assert!(assets.image("test-clients").unwrap_err().to_string().contains("`skep setup --image test-clients`"));
}

#[test]
fn an_asset_is_built_once_and_its_packages_are_recorded() {
    let (_cache, assets, recipe, _) = built();
    assert!(!assets.ensure(&recipe, |_| panic!("built again")).unwrap());
    assert_eq!(assets.verify(&recipe).unwrap().packages["a"], "1.0");
}

#[test]
fn damage_is_caught_on_the_quick_path_and_repaired() {
    let damages: [fn(&Path) -> io::Result<()>; 5] = [
        |made| fs::write(made, "01234"),
        |made| fs::write(made, "x123456789").and_then(|()| File::open(made)?.set_modified(SystemTime::UNIX_EPOCH)),
        |made| fs::remove_file(made),
        |made| fs::write(made.with_file_name("manifest.json"), "{"),
        |made| {
            let path = made.with_file_name("manifest.json");
            fs::write(&path, fs::read_to_string(&path)?.replace("\"version\": 1", "\"version\": 2"))
        },
    ];
    for damage in damages {
        let (_cache, assets, recipe, made) = built();
        damage(&made).unwrap();
        assert!(matches!(assets.find(&recipe), Err(Error::Damaged { .. })));
        assert!(assets.ensure(&recipe, |_| ()).unwrap());
        assert_eq!(fs::read(made).unwrap(), b"0123456789");
    }
}

#[test]
fn damage_that_keeps_size_and_time_is_caught_by_the_full_check() {
    let (_cache, assets, recipe, made) = built();
    let file = File::options().write(true).open(made).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(b"x", 3).and_then(|()| file.set_modified(modified)).unwrap();
    assert!(matches!(assets.verify(&recipe), Err(Error::Damaged { .. })));
    assert!(assets.ensure(&recipe, |_| ()).unwrap());
}

#[test]
fn a_copied_cache_is_still_good() {
    let (_cache, assets, recipe, made) = built();
    File::open(made).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assets.find(&recipe).unwrap();
    assert!(!assets.ensure(&recipe, |_| ()).unwrap());
}

#[test]
fn a_failed_rebuild_says_why_and_keeps_the_old_asset() {
    let cache = tempfile::tempdir().unwrap();
    let assets = Assets::new(cache.path());
    let recipe = recipe("if [ -e ../broken ]; then echo 'no mirror' >&2; exit 1; fi");
    assets.ensure(&recipe, |_| ()).unwrap();
    fs::write(assets.root.join("broken"), "").unwrap();
    let message = assets.rebuild(&recipe, |_| ()).unwrap_err().to_string();
    assert!(message.contains("no mirror") && message.contains("kernel.log"), "{message}");
    assets.verify(&recipe).unwrap();
    assert!(!assets.root.join("kernel.work").exists());
}

#[test]
fn a_second_setup_waits_for_the_first_and_builds_nothing() {
    let cache = tempfile::tempdir().unwrap();
    let (assets, recipe) = (&Assets::new(cache.path()), &recipe(""));
    let (waiting, is_waiting) = mpsc::channel();
    std::thread::scope(|scope| {
        let mut waiting = Some(waiting);
        let first = assets.ensure(recipe, |_| {
            if let Some(waiting) = waiting.take() {
                let tell = move |progress: Progress| waiting.send(progress.step.to_owned()).unwrap();
                scope.spawn(move || assert!(!assets.ensure(recipe, tell).unwrap()));
                assert_eq!(is_waiting.recv().unwrap(), "waiting for another setup");
            }
        });
        assert!(first.unwrap());
    });
}

#[test]
fn missing_programs_are_named_by_package_before_any_work() {
    let needs = vec![("sh", "dash"), ("no-such-program", "one"), ("/no/such/header.h", "two-dev")];
    let message = Recipe { needs, ..recipe("") }.check_host().unwrap_err().to_string();
    assert!(message.contains("apt-get install one two-dev"), "{message}");
}

#[test]
fn a_packaged_asset_is_used_in_place_and_unread_until_the_cache_has_a_newer_one() {
    let (folder, maker, recipe, _) = built();
    let packaged = folder.path().join("packaged");
    maker.export(std::slice::from_ref(&recipe), &packaged).unwrap();
    let assets = Assets { root: folder.path().join("empty"), packaged: Some(packaged.clone()) };
    assert!(!assets.ensure(&recipe, |_| panic!("built again")).unwrap());
    let made = assets.find(&recipe).unwrap().join("made");
    assert!(made.starts_with(&packaged) && !assets.root.join(recipe.folder()).exists());

    // With the time that an archive keeps, only a full check reads it.
    let time = made.metadata().unwrap().modified().unwrap();
    assert_eq!(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().subsec_nanos(), 0);
    fs::write(&made, "x123456789").and_then(|()| File::open(&made)?.set_modified(time)).unwrap();
    assert!(assets.find(&recipe).is_ok() && assets.verify(&recipe).is_err());

    File::open(&made).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(assets.ensure(&recipe, |_| ()).unwrap());
    assert!(assets.find(&recipe).unwrap().starts_with(&assets.root));
    assert_eq!(fs::read(made).unwrap(), b"x123456789");
}
