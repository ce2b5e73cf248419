//! From a colony to a branch on the remote.

use skep_git::{ErrorKind, Fault, Message};

use crate::world::{assert_fails, each_git, publish, push};

#[test]
fn a_publish_adds_one_branch_with_one_commit_on_the_base() {
    each_git(|world| {
        world.user("git tag -am x v1; git config --global push.followTags true; git config remote.origin.mirror true");
        let (base, checkout) = (world.origin("git rev-parse main"), world.prepare());
        let ready = checkout.check_publish(&world.git, "c").unwrap();
        assert_eq!(
            (&*ready.branch, &*world.origin("git for-each-ref --format='%(refname)'")),
            ("skep/c", "refs/heads/main")
        );
        let message = Message::new("# --amend $(x)\n\n# kept\nbody");
        let pushed = publish(&world.work(&checkout, "echo x >x"), "c", &message).unwrap();
        assert_eq!(pushed.remote, world.root.join("origin.git").to_str().unwrap());
        assert_eq!(
            world.origin("git show-ref"),
            format!("{base} refs/heads/main\n{} refs/heads/skep/c", pushed.commit)
        );
        let commit = world.origin("git log -1 --format='%P %an <%ae> %cn%n%B' skep/c");
        assert_eq!(commit, format!("{base} skep <skep@localhost> skep\n--amend $(x)\n\n# kept\nbody"));
    });
}

#[test]
fn publishing_twice_or_at_once_gives_the_same_one_commit() {
    each_git(|world| {
        let checkout = world.prepare();
        world.colony(&checkout, "echo x >x");
        // Each would make a different commit.
        let read = |n| checkout.read(&world.git.clone().env("GIT_AUTHOR_NAME", format!("Run {n}"))).unwrap();
        let commit = |n| read(n).propose().unwrap().commit(&Message::new("Work"), "").unwrap().id().to_owned();
        let ids = std::thread::scope(|scope| {
            [1, 2, 3].map(|n| scope.spawn(move || commit(n))).map(|run| run.join().unwrap())
        });
        let publish = |n| push(&read(n)).commit;
        let pushed = std::thread::scope(|scope| {
            [4, 5, 6].map(|n| scope.spawn(move || publish(n))).map(|run| run.join().unwrap())
        });
        assert_eq!((pushed, publish(7)), (ids.clone(), ids[0].clone()));
        assert_eq!(world.origin("git rev-list main..skep/c"), ids[0]);
        let later = push(&world.work(&checkout, "echo y >x"));
        assert_eq!(world.origin("git rev-list main..skep/c"), format!("{}\n{}", later.commit, ids[0]));
    });
}

#[test]
fn touched_files_and_empty_folders_are_no_change() {
    each_git(|world| {
        let candidate = world.work(&world.prepare(), "touch README .env; mkdir empty");
        assert!(candidate.propose().unwrap().changes().is_empty());
    });
}

#[test]
fn a_rejected_push_says_what_the_remote_said_and_can_be_tried_again() {
    each_git(|world| {
        world.origin(r#"mkdir -p hooks; printf '#!/bin/sh\nprintf "closed\\033[2J today\\n"; test -e open' >hooks/pre-receive; chmod +x hooks/*"#);
        let candidate = world.work(&world.prepare(), "echo x >x");
        let result = publish(&candidate, "c", &Message::new("Work"));
        assert_eq!(result.as_ref().unwrap_err().fault(), Fault::Host);
        assert_fails(result, ErrorKind::Rejected, "remote: closed?[2J today");
        world.origin("touch open");
        world.user("git config user.name Corrected");
        assert_eq!(push(&candidate).remote_said, "closed?[2J today");
        assert_eq!(world.origin("git log --format=%an main..skep/c"), "Corrected");
    });
}

#[test]
fn a_push_is_never_forced_and_never_goes_to_the_base() {
    each_git(|world| {
        let candidate = world.work(&world.prepare(), "echo x >x");
        let theirs = world.user("git checkout -qb skep/c; save; git push -q origin skep/c; git config --global remote.origin.push '+refs/*:refs/*'; git rev-parse @");
        assert_fails(publish(&candidate, "c", &Message::new("Work")), ErrorKind::Rejected, "[rejected]");
        assert_fails(
            publish(&world.work(&world.prepare(), "echo x >x"), "c", &Message::new("Work")),
            ErrorKind::Denied,
            "base",
        );
        for name in ["", "../main", "c:main", "a b", "a..b", "c.lock", "+c"] {
            assert_fails(publish(&candidate, name, &Message::new("Work")), ErrorKind::Invalid, "cannot name a branch");
        }
        assert_eq!(world.origin("git rev-parse skep/c"), theirs);
    });
}

#[test]
fn any_change_to_a_denied_path_is_refused_before_a_commit_is_made() {
    each_git(|world| {
        world.user("mkdir -p .github/workflows; seq 30 >.github/workflows/ci.yml; save");
        for script in [
            "echo x >>.github/workflows/ci.yml",
            "chmod +x .github/workflows/ci.yml",
            "mv .github/workflows/ci.yml ci.yml",
            "rm -r .github",
            "mkdir -p .GITEA/workflows; mv src/lib .GITEA/workflows",
            "ln -s src .gitea",
            "echo x >src/CODEOWNERS",
        ] {
            let error =
                world.work(&world.prepare(), script).propose().unwrap().commit(&Message::new("Work"), "").unwrap_err();
            assert_eq!((error.kind(), error.fault()), (ErrorKind::Denied, Fault::Policy), "{script}");
        }
        push(&world.work(&world.prepare(), "echo x >.github/dependabot.yml"));
    });
}

#[test]
fn the_push_goes_where_git_would_send_it() {
    each_git(|world| {
        let candidate = world.work(&world.prepare_from("repo/src", None), "echo x >x");
        for (folder, config) in [
            ("a.git", "git config remote.origin.pushurl ../a.git"),
            (
                "b/b.git",
                "git config remote.origin.pushurl short:b.git; git config --global url.$ROOT/b/.insteadOf short:; git config url./no/.insteadOf s",
            ),
            ("c/origin.git", "git config --unset remote.origin.pushurl; git config url.../c/.pushInsteadOf ../"),
            (
                "d/d/d.git",
                "git remote set-url origin $ROOT/d/d.git; git config --global url.$ROOT/d/d/.insteadOf $ROOT/d/",
            ),
        ] {
            world.user(&format!("git init -q --bare ../{folder}; {config}; git push -q origin main"));
            let pushed = push(&candidate);
            assert_eq!(
                world.user(&format!("git -C ../{folder} rev-parse main skep/c")),
                world.user("git rev-parse @") + "\n" + &pushed.commit
            );
        }
        world.user("git remote remove origin");
        assert_eq!(push(&candidate).commit, world.user("git rev-parse skep/c; git status -s"));
    });
}

#[test]
fn the_check_names_base_commits_that_the_remote_lacks() {
    each_git(|world| {
        let unpushed = || world.prepare().check_publish(&world.git, "c").unwrap();
        world.user("git clone -q ../origin.git ../other; cd ../other; save theirs; git push -q");
        assert_eq!(unpushed().warnings(), [""; 0]);
        let mine = world.user("save; git rev-parse @");
        assert_eq!(unpushed().unpushed, [mine]);
        assert!(unpushed().warnings()[0].contains("1 commit that"));
        world.user("git push -q $ROOT/origin.git main:side");
        assert_eq!(unpushed().warnings(), [""; 0]);
    });
}

#[test]
fn a_remote_that_has_moved_on_is_not_sent_the_history_again() {
    each_git(|world| {
        let candidate = world.work(&world.prepare(), "echo x >x");
        world.user("save; git push -q origin main; git -C ../origin.git config receive.unpackLimit 1");
        push(&candidate);
        assert_eq!(world.origin("git count-objects -v | grep in-pack"), "in-pack: 3");
    });
}

#[test]
fn the_users_uncommitted_work_is_never_published() {
    each_git(|world| {
        world.user("sed -i s/^1$/private/ src/lib; echo private >>README; seq -f private%g 30 >draft");
        let checkout = world.prepare_dirty();
        assert!(checkout.check_publish(&world.git, "c").unwrap().warnings()[0].contains("uncommitted"));
        assert!(checkout.read(&world.git).unwrap().propose().unwrap().changes().is_empty());
        push(&world.work(&checkout, "sed -i s/^20/colony/ src/lib; rm draft"));
        assert_eq!(world.origin("git diff -U0 main skep/c | grep '^[+-][^+-]'"), "-20\n+colony");
        for script in ["echo x >>README", "echo x >>draft", "mv draft moved"] {
            assert_fails(world.work(&world.prepare_dirty(), script).propose(), ErrorKind::Conflict, "skep apply");
        }
    });
}

#[test]
fn the_operators_hooks_do_not_run_in_skeps_store() {
    each_git(|world| {
        world.user(
            r#"mkdir ~/hooks; for hook in pre-push reference-transaction; do
                   printf '#!/bin/sh\necho $GIT_DIR >>%s' $ROOT/ran >~/hooks/$hook; done; chmod +x ~/hooks/*; git config --global core.hooksPath ~/hooks"#,
        );
        push(
            &world.work(&world.prepare_from(&format!("file://{}/origin.git", world.root.display()), None), "echo x >x"),
        );
        // The remote's own hooks are its business.
        assert_eq!(world.user("sort -u ../ran"), ".");
    });
}
