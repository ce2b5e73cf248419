//! From a colony to the user's checkout.

use skep_git::{ErrorKind, Rules};

use crate::world::{World, assert_fails, each_git};

/// Every name, mode and byte of the user's checkout.
fn contents(world: &World) -> String {
    world.user("find . ../out -printf '%p %m %l\n' | sort; find . -type f -exec cksum {} + | sort")
}

#[test]
fn every_kind_of_change_arrives_unstaged_and_a_second_apply_does_nothing() {
    each_git(|world| {
        world.user("mkdir old; echo x >old/a; echo y >file; echo z >private; ln -s a link; save; chmod 600 private");
        let checkout = world.prepare();
        let candidate = world.work(
            &checkout,
            r"mv src/lib moved; rmdir src; chmod +x README; printf '\0\377' >binary; rm -r old file link; ln -s $ROOT/out old
              mkdir -p file/deep; echo new >file/deep/a; echo was-a-link >link; echo more >>private",
        );
        let git_folder = world.fingerprint("repo/.git");
        assert_eq!(candidate.apply(None).unwrap().files, 10);
        assert_eq!(world.fingerprint("repo/.git"), git_folder);
        world.colony(&checkout, "diff -r --no-dereference -x .git . $ROOT/repo");
        assert_eq!(candidate.apply(None).unwrap().files, 0);
        assert_eq!(world.user("stat -c %a private; git add -A; git write-tree"), format!("600\n{}", candidate.tree()));
    });
}

#[test]
fn a_change_merges_into_a_checkout_that_has_moved_on() {
    each_git(|world| {
        let candidate = world.work(&world.prepare(), "sed s/^20/colony/ src/lib >lib; rm src/lib; chmod +x README");
        world.user("sed -i s/^1$/committed/ src/lib; echo new >README; save; sed -i s/^9$/edited/ src/lib; git clone -q . ../other");
        candidate.apply(None).unwrap();
        assert_eq!(
            world.user("test -x README -a ! -e src; cat README; grep [a-z] lib"),
            "new\ncommitted\nedited\ncolony"
        );
        assert_eq!(candidate.apply(Some(&world.root.join("other/src"))).unwrap().folder, world.root.join("other"));
        assert_fails(candidate.apply(Some(&world.root.join("nowhere"))), ErrorKind::Invalid, "no checkout");
        assert_eq!(world.user("grep [a-z] ../other/lib"), "committed\ncolony");
    });
}

#[test]
fn a_conflict_changes_nothing_and_names_the_path() {
    each_git(|world| {
        world.user(r"printf '\0a' >binary; mkdir gone; echo x >gone/x; save");
        let checkout = world.prepare();
        let candidate = world.work(
            &checkout,
            r"echo colony >README; rm -r gone; printf '\0b' >binary; mkdir -p a/a z; echo 1 >a/a/a; echo 2 >z/new",
        );
        for (edit, why) in [
            ("echo mine >README", "README: you and the colony changed the same lines"),
            ("rm README", "README: the colony changed it"),
            ("echo mine >gone/x", "gone/x: the colony deleted it"),
            (r"printf '\0c' >binary", "not text"),
            ("mkdir z; echo mine >z/new; echo z >.git/info/exclude", "z/new: you and the colony both added it"),
            ("echo mine >z", "z/new: a file, symlink or folder of yours"),
            ("mkdir -p z/new/mine", "z/new: a file, symlink or folder of yours"),
            ("ln -s ../out z", "z/new: a file, symlink or folder of yours"),
        ] {
            world.user(&format!("git reset -q --hard; git clean -qfdx; {edit}"));
            let before = contents(world);
            assert_fails(candidate.apply(None), ErrorKind::Conflict, why);
            assert_eq!(contents(world), before, "{edit}");
        }
    });
}

#[test]
fn with_dirty_only_the_colonys_own_change_is_applied() {
    each_git(|world| {
        world.user("echo mine >>README; echo draft >new; echo regret >>src/lib");
        let candidate = world.work(&world.prepare_dirty(), "echo colony | tee -a README >>new");
        world.user("git restore src/lib");
        candidate.apply(None).unwrap();
        assert_eq!(world.user("cat README new; tail -1 src/lib"), "hello\nmine\ncolony\ndraft\ncolony\n20");
    });
}

#[test]
fn a_checkout_with_crlf_keeps_it() {
    each_git(|world| {
        world.user(r"git config core.autocrlf true; rm README; git restore README; printf 'mine\r\n' >>README");
        let checkout = world.prepare_dirty();
        assert_eq!(world.colony(&checkout, "cat README"), "hello\nmine");
        world.work(&checkout, "echo colony >>README").apply(None).unwrap();
        assert_eq!(world.user("cat README; echo ."), "hello\r\nmine\r\ncolony\r\n.");
    });
}

#[test]
fn a_file_that_the_users_filter_decrypts_is_neither_handed_over_nor_overwritten() {
    each_git(|world| {
        world.user("for way in clean smudge; do git config filter.rot.$way 'tr a-z n-za-m'; done; echo 'vault filter=rot' >.gitattributes; echo plain >vault; save");
        let checkout = world.prepare();
        assert_eq!(world.colony(&checkout, "cat vault"), "cynva");
        assert_fails(world.work(&checkout, "echo x >>vault").apply(None), ErrorKind::Conflict, "filter=rot");
        world.user("echo more >>vault");
        let dirty = world.prepare_with(&world.resolve("repo", None).unwrap(), &Rules::default(), true);
        assert_fails(dirty, ErrorKind::Invalid, "commit it first");
    });
}

#[test]
fn modes_that_the_users_git_ignores_are_not_uncommitted_changes() {
    each_git(|world| {
        world.user("git config core.fileMode Off; chmod +x README; echo more >>README");
        world.colony(&world.prepare_dirty(), "grep -q more README; test ! -x README");
    });
}
