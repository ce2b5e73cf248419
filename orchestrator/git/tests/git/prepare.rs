//! From the user's repository to a colony's folder.

use std::os::unix::fs::MetadataExt;

use skep_git::{Checkout, ErrorKind, Fault, Git, Rules, Source};

use crate::world::{World, assert_fails, each_git, patch, push, shown};

/// git finds the worktree clean and the history whole.
#[track_caller]
fn assert_git_works(world: &World, checkout: &Checkout) {
    let script = "guest status --porcelain; guest diff HEAD; guest log -p >/dev/null; guest blame README >/dev/null";
    assert_eq!(world.colony(checkout, script), "");
}

#[test]
fn a_colony_gets_the_base_with_its_modes_links_and_odd_names() {
    each_git(|world| {
        world.user(
            r#"echo x >run; chmod +x run; ln -s /nowhere link; echo x >"$(printf 'a b\n\377\\')"; : >empty; save"#,
        );
        let checkout = world.prepare();
        assert_git_works(world, &checkout);
        assert_eq!(
            world.colony(&checkout, "diff -r --no-dereference -x .git . $ROOT/repo; test -x run; cat .git"),
            "gitdir: /harness/git"
        );
        assert_eq!(world.colony(&checkout, "guest fsck --no-progress; guest branch --show-current"), "main");
        assert_eq!((checkout.base(), checkout.base_branch()), (Some(&*world.user("git rev-parse HEAD")), Some("main")));
        assert_eq!(checkout.read(&world.git).unwrap().tree(), world.user("git rev-parse HEAD:"));
    });
}

#[test]
fn the_guests_git_knows_a_clean_file_without_reading_it_and_can_restore_a_changed_one() {
    each_git(|world| {
        let checkout = world.prepare();
        assert_eq!(world.colony(&checkout, "echo jello >README; guest status --porcelain"), " M README");
        let objects = world.fingerprint("colonies/0/git");
        assert_eq!(
            world.colony(&checkout, "guest restore README; guest mv README B; guest status -s"),
            "R  README -> B"
        );
        assert_eq!(world.fingerprint("colonies/0/git"), objects);
        // Only a git that trusts its index can miss this edit.
        let hidden_edit = "touch -r src/lib ../date; seq 20 | tr 1 2 >src/lib; touch -r ../date src/lib";
        assert_eq!(world.colony(&world.prepare(), &format!("{hidden_edit}; guest status -s")), "");
    });
}

#[test]
fn a_colony_sees_only_what_the_base_reaches() {
    each_git(|world| {
        world.user(
            "git config user.name Private; git remote add Private /Private; git notes add -m Private; git tag -am Private v1
             git checkout -qb Private; echo Private >other; save; git checkout -q main
             echo Private >>README; git stash -q; git replace HEAD Private; git gc -q",
        );
        // A later commit is in the cache by the time that the earlier one is asked for.
        world.prepare_from("repo", Some("Private"));
        let checkout = world.prepare();
        let all =
            world.colony(&checkout, "guest cat-file --batch-all-objects --batch; guest show-ref; guest config -l");
        assert!(all.contains("hello") && !all.contains("Private") && !all.contains("origin"), "{all}");
    });
}

#[test]
fn a_build_in_a_colony_finds_its_version_in_the_nearest_tag() {
    each_git(|world| {
        world.user(
            "git tag v1; echo 2 >README; save; git tag -am Release v2; echo 3 >README; save; git tag latest
             git checkout -qb other; echo 4 >README; save; git tag v3; git checkout -q main",
        );
        let seen = world.colony(&world.prepare(), "guest tag; guest describe --tags --long");
        assert!(seen.starts_with("v2\nv2-1-g"), "{seen}");
    });
}

#[test]
fn a_run_never_changes_the_users_checkout_or_its_git_folder() {
    each_git(|world| {
        world.user("git config core.untrackedCache true; git gc -q; echo new >new; touch -d yesterday README");
        let before = world.fingerprint("repo");
        assert_eq!(world.resolve("repo", None).unwrap().uncommitted().unwrap(), ["new"]);
        let checkout = world.prepare_dirty();
        checkout.check_publish(&world.git, "c").unwrap();
        push(&world.work(&checkout, "cp README copy"));
        assert_eq!(world.fingerprint("repo"), before);
    });
}

#[test]
fn every_kind_of_repository_gives_a_colony_that_can_publish() {
    each_git(|world| {
        world.user(
            "git -C ../origin.git config uploadpack.allowFilter true; for n in 1 2; do echo $n >>README; save; done
             git push -q origin main; git worktree add -q ../linked -b linked; git worktree add -q --detach ../detached
             cd ..; url=file://$ROOT/origin.git; git clone -q --bare $url bare.git; git clone -q --depth 2 $url shallow
             git clone -q --filter=blob:none $url blobless; git clone -q --filter=tree:0 --no-checkout $url treeless
             git clone -q --shared origin.git borrowing; git clone -q --separate-git-dir apart.git $url apart",
        );
        let url = format!("file://{}/origin.git", world.root.display());
        let names = "repo/src repo/.git linked detached bare.git shallow blobless treeless borrowing apart";
        for repository in names.split(' ').chain([&*url]) {
            println!("{repository}");
            let partial = || ["blobless", "treeless"].map(|clone| world.fingerprint(clone));
            let (before, checkout) = (partial(), world.prepare_from(repository, None));
            assert_git_works(world, &checkout);
            assert_eq!(
                world.colony(&checkout, "guest rev-list --count HEAD"),
                if repository == "shallow" { "2" } else { "3" }
            );
            assert_eq!(checkout.check_publish(&world.git, "c").unwrap().warnings(), [""; 0]);
            let pushed = push(&world.work(&checkout, "echo x >x"));
            assert_eq!(world.origin("git rev-parse skep/c; git branch -qD skep/c"), pushed.commit);
            assert_eq!(partial(), before);
        }
        assert_eq!(world.root.join("repo").to_str(), Some(world.resolve("repo/src", None).unwrap().name()));
        assert_eq!(world.prepare_from("detached", None).base_branch(), None);
    });
}

#[test]
fn a_sha256_repository_works_by_path_and_by_url() {
    each_git(|world| {
        world.user("cd ..; git init -q --object-format=sha256 new; cd new; echo a >README; echo b >.env; save");
        for repository in ["new", &format!("file://{}/new", world.root.display())] {
            let checkout = world.prepare_from(repository, None);
            assert_git_works(world, &checkout);
            push(&world.work(&checkout, "echo c >>README"));
            assert_eq!(world.user("cd ../new; git show skep/c:README skep/c:.env; git branch -qD skep/c"), "a\nc\nb");
        }
    });
}

#[test]
fn a_repository_without_commits_gives_an_empty_colony_and_a_root_commit() {
    each_git(|world| {
        world.user("git init -q ../new");
        let checkout = world.prepare_from("new", None);
        assert_eq!((checkout.base(), &*world.colony(&checkout, "ls -A; guest status -s")), (None, ".git"));
        checkout.check_publish(&world.git, "c").unwrap();
        push(&world.work(&checkout, "echo a >a"));
        assert_eq!(world.user("git -C ../new log --format=%s --name-only skep/c"), "Work\n\na");
    });
}

#[test]
fn a_base_is_a_branch_a_tag_a_commit_or_a_branch_of_origin() {
    each_git(|world| {
        let first =
            world.user("git tag -am one v1; git branch old; git push -q origin main:theirs; git rev-parse @; save");
        for (base, branch) in
            [("old", Some("old")), ("v1", None), (&first[..9], None), ("@~", None), ("theirs", Some("theirs"))]
        {
            let checkout = world.prepare_from("repo", Some(base));
            assert_eq!((checkout.base(), checkout.base_branch()), (Some(&*first), branch), "{base}");
        }
    });
}

#[test]
fn a_url_is_fetched_again_for_each_colony() {
    each_git(|world| {
        let url = format!("file://{}/origin.git", world.root.display());
        world.prepare_from(&url, None);
        let head = world.user("save; git push -q origin main:next; git -C ../origin.git symbolic-ref HEAD refs/heads/next; git rev-parse @");
        let checkout = world.prepare_from(&url, None);
        assert_eq!((checkout.base(), checkout.base_branch()), (Some(&*head), Some("next")));
        world.origin("git update-ref --no-deref HEAD main");
        assert_eq!(world.prepare_from(&url, None).base().unwrap(), world.origin("git rev-parse main"));
    });
}

#[test]
fn bad_input_is_the_users_fault_and_names_the_fix() {
    each_git(|world| {
        assert_fails(world.resolve("home", None), ErrorKind::Invalid, "--no-repo");
        assert_fails(world.resolve("nowhere", None), ErrorKind::Invalid, "is not a folder");
        assert_fails(world.resolve("file:///nowhere", None), ErrorKind::Setup, "check the URL");
        for base in ["nope", "", "--all", "main:README", "main..main", "^main", "a\nb"] {
            assert_fails(world.resolve("repo", Some(base)), ErrorKind::Invalid, "check --base");
        }
        world.user("git branch old; save; git -C ../origin.git symbolic-ref HEAD refs/heads/gone");
        assert_fails(world.resolve("origin.git", None), ErrorKind::Invalid, "--base main");
        for (repository, base, why) in [("origin.git", "main", "no checkout"), ("repo", "old", "another commit")] {
            let source = world.resolve(repository, Some(base)).unwrap();
            assert_fails(world.prepare_with(&source, &Rules::default(), true), ErrorKind::Invalid, why);
        }
        assert_eq!(world.user("ls ../colonies"), "");
        assert_eq!(world.resolve("home", None).unwrap_err().fault(), Fault::User);
        let no_git = Source::resolve(&Git::from_vars([("PATH", "/nowhere")]), &world.root, None, &world.root);
        assert_fails(no_git, ErrorKind::Failed, "`git` was not found");
    });
}

#[test]
fn a_base_with_a_path_that_leads_out_of_the_worktree_is_refused() {
    each_git(|world| {
        let commit = |entries: &str| {
            world.user(&format!(
                r#"blob=$(echo x | git hash-object -w --stdin); link=$(printf $ROOT/out | git hash-object -w --stdin)
                   tree=$(printf "100644 blob $blob\tconfig" | git mktree); git commit-tree -m x $(printf "{entries}" | git mktree)"#
            ))
        };
        for entries in
            [r"40000 tree $tree\t..", r"40000 tree $tree\t.GIT", r"120000 blob $link\ta\n40000 tree $tree\ta"]
        {
            let source = world.resolve("repo", Some(&commit(entries))).unwrap();
            assert!(world.prepare_with(&source, &Rules::default(), false).is_err(), "{entries}");
        }
        assert_eq!(world.user("find ../out ../colonies -mindepth 1"), "");
    });
}

#[test]
fn dirty_brings_changed_and_untracked_files_but_no_ignored_or_masked_one() {
    each_git(|world| {
        world.user(
            "echo target >.gitignore; echo old >.envrc; save; echo more >>README; git mv src/lib lib; mkdir target new
             echo a >target/a; echo b >new/b; ln -s b new/link; echo KEY >.env; cp .env backup; cp .envrc was; git init -q nested",
        );
        assert_eq!(world.colony(&world.prepare(), "guest status -s"), "");
        let checkout = world.prepare_dirty();
        assert_eq!(
            world.colony(&checkout, "guest status -s -uall --ignored"),
            " M README\n D src/lib\n?? lib\n?? new/b\n?? new/link"
        );
        let withheld: Vec<_> = checkout.withheld().iter().map(|dropped| &*dropped.path).collect();
        assert_eq!(withheld, [".env", ".envrc", "backup", "nested/", "was"]);
        assert!(checkout.is_dirty() && checkout.read(&world.git).unwrap().is_empty());
    });
}

#[test]
fn a_second_colony_links_the_first_ones_packs_and_starts_four_processes() {
    each_git(|world| {
        world.user("echo KEY >.env; save");
        let packs = |checkout: &Checkout| {
            let files = std::fs::read_dir(checkout.shares()[1].host.join("objects/pack")).unwrap();
            files.map(|file| file.unwrap().metadata().unwrap().ino()).collect::<Vec<_>>()
        };
        let first = packs(&world.prepare());
        assert_eq!(
            world.processes(|| assert!(packs(&world.prepare()).iter().all(|pack| first.contains(pack)))),
            "rev-parse config cat-file describe"
        );
        world.user("echo more >>README; save");
        let checkout = world.prepare();
        assert_git_works(world, &checkout);
        assert!(packs(&checkout).len() == 4 && first.iter().all(|pack| packs(&checkout).contains(pack)));
    });
}

#[test]
fn the_cache_keeps_a_bounded_number_of_bases_and_packs() {
    each_git(|world| {
        let commits =
            world.user("for n in $(seq 34); do git commit -q --allow-empty -m $n; done; git rev-list --reverse @");
        let last = commits.lines().map(|commit| world.prepare_from("repo", Some(commit))).last().unwrap();
        assert_git_works(world, &last);
        assert_eq!(
            world.user("ls -d ../cache/git/views/*/*/ | wc -l; ls ../colonies/34/git/objects/pack/*.pack | wc -l"),
            "8\n3"
        );
    });
}

#[test]
fn colonies_prepared_at_once_or_from_a_damaged_cache_are_whole() {
    each_git(|world| {
        world.user("git branch old; echo KEY >.env; save");
        std::thread::scope(|scope| {
            for base in ["old", "main", "old", "main", "main"] {
                scope.spawn(move || assert_git_works(world, &world.prepare_from("repo", Some(base))));
            }
        });
        world.user("rm ../cache/git/views/*/*/*.pack");
        assert_git_works(world, &world.prepare());
    });
}

#[test]
fn the_work_outlives_the_users_repository_and_the_cache() {
    each_git(|world| {
        world.user("echo KEY >.env; save");
        let checkout = world.prepare();
        world.user("rm -rf ../repo ../cache");
        assert_git_works(world, &checkout);
        let candidate = world.work(&checkout, "echo more >>README");
        assert!(patch(&candidate).contains("+more"));
        assert_fails(candidate.apply(None), ErrorKind::Invalid, "no checkout");
        push(&candidate);
        assert_eq!(world.origin("git fsck --no-progress; git show skep/c:.env"), "KEY");
    });
}

#[test]
fn a_file_of_the_base_is_read_from_the_commit_and_only_if_it_is_small_and_regular() {
    each_git(|world| {
        world.user(
            "ln -s README link; truncate -s 1025K big; save; echo edited >src/lib; git config uploadpack.allowFilter true
             git clone -q --filter=tree:0 --no-checkout file://$PWD ../partial",
        );
        for repository in ["repo/src", "partial"] {
            let source = world.resolve(repository, None).unwrap();
            assert!(source.base_file("src/lib").unwrap().unwrap().starts_with(b"1\n2\n"));
            assert_eq!(source.base_file(".skep/config.toml").unwrap(), None);
            for path in ["link", "big", "src"] {
                assert_fails(source.base_file(path), ErrorKind::Invalid, "regular file of at most");
            }
        }
    });
}

#[test]
fn a_record_from_a_newer_skep_is_refused() {
    each_git(|world| {
        let record = serde_json::to_string(&world.prepare()).unwrap().replace(r#""version":1"#, r#""version":2"#);
        assert!(serde_json::from_str::<Checkout>(&record).unwrap_err().to_string().contains("newer skep"));
    });
}

#[test]
fn submodules_are_checked_out_masked_and_never_published_or_else_refused() {
    each_git(|world| {
        world.user(
            "cd ..; for name in inner outer; do git init -q $name; echo $name >$name/file; echo KEY >$name/.env; (cd $name; save); done
             cd outer; git submodule -q add ../inner inner; save; cd ../repo
             git submodule -q add $ROOT/outer vendor/outer; git submodule -q update --init --recursive; save; git clone -q . ../bare",
        );
        let checkout = world.prepare();
        assert_git_works(world, &checkout);
        assert_eq!(
            world.colony(&checkout, "cat vendor/outer/file vendor/outer/inner/file; find . -name .env"),
            "outer\ninner"
        );
        let candidate = world.work(&checkout, "echo x >>vendor/outer/file; echo x >x");
        assert_eq!(shown(candidate.dropped()), ["vendor/outer/file (part of another repository)"]);
        assert_eq!(shown(candidate.changes()), ["A x"]);
        assert_eq!(shown(world.work(&checkout, "rm -r vendor; echo x >vendor").changes()), ["A x"]);

        let (source, mut rules) = (world.resolve("bare", None).unwrap(), Rules::default());
        assert_fails(world.prepare_with(&source, &rules, false), ErrorKind::Invalid, "git submodule update");
        rules.allow_missing = true;
        let checkout = world.prepare_with(&source, &rules, false).unwrap();
        assert_eq!(shown(checkout.withheld()), ["vendor/outer (submodule not fetched)"]);
        assert!(checkout.read(&world.git).unwrap().is_empty());
    });
}

#[test]
fn large_files_are_checked_out_applied_and_uploaded_or_else_refused() {
    each_git(|world| {
        world.user(
            "git lfs install; git lfs track '*.bin'; echo big >a.bin; echo same >same.bin; save; git push -q origin main
             GIT_LFS_SKIP_SMUDGE=1 git clone -q ../origin.git ../thin; touch -d yesterday a.bin",
        );
        let before = world.fingerprint("repo");
        assert_eq!(world.resolve("repo", None).unwrap().uncommitted().unwrap(), [""; 0]);
        let checkout = world.prepare();
        assert_eq!(world.colony(&checkout, "guest status -s; cat a.bin"), "big");
        let candidate = world.work(&checkout, "echo bigger >a.bin; echo new >b.bin; touch same.bin");
        assert_eq!(shown(candidate.changes()), ["M a.bin", "A b.bin"]);
        push(&candidate);
        assert_eq!(world.fingerprint("repo"), before);
        assert!(world.origin("git show skep/c:a.bin").starts_with("version https://git-lfs"));
        assert_eq!(world.user("git clone -qb skep/c file://$ROOT/origin.git ../new; cat ../new/?.bin"), "bigger\nnew");
        candidate.apply(None).unwrap();
        assert_eq!(world.user("cat ?.bin"), "bigger\nnew");
        let thin = world.resolve("thin", None).unwrap();
        assert_fails(world.prepare_with(&thin, &Rules::default(), false), ErrorKind::Invalid, "git lfs pull");
    });
}
