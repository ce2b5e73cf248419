//! Pruning the cache.

use std::time::Duration;

use skep_git::Unused;

use crate::world::{each_git, push};

#[test]
fn only_what_is_idle_unlocked_and_no_colonys_mirror_is_pruned_and_it_is_made_again() {
    each_git(|world| {
        let url = format!("file://{}/origin.git", world.root.display());
        let (cache, checkout) = (world.root.join("cache"), world.prepare_from(&url, None));
        let unused = |days: u64, sources: &[&str]| -> Vec<_> {
            Unused::find(&cache, Duration::from_secs(days * 24 * 3600), sources).unwrap().collect()
        };
        let age = || world.user("touch -d '3 days ago' ../cache/git/*/*/lock");
        assert_eq!(unused(0, &[]).len(), 0);
        age();
        assert_eq!(unused(4, &[]).len(), 0);
        world.prepare_from(&url, None);
        assert_eq!(unused(0, &[]).len(), 0);

        age();
        let view = unused(2, &[checkout.source()]);
        let mirror = unused(2, &[]);
        assert_eq!((view.len(), mirror.len()), (1, 1));
        view.into_iter().chain(mirror).for_each(|entry| entry.remove().unwrap());
        assert_eq!(world.user("find ../cache/git -mindepth 3 -printf '%f '"), "lock lock");
        push(&world.work(&checkout, "echo x >x"));
        assert_eq!(world.prepare_from(&url, None).base(), checkout.base());
    });
}
