//! A busy guest is forked, and the child outlives it.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use skep_guest::Boot;

use crate::guest::{expect, shell};
use crate::machine::vmm_kib;
use crate::{Booted, PATIENCE, spec};

/// How much of the 96 MiB that the child frees must reach the host. The guest reports only free
/// blocks of 2 MiB, and any page that its counter takes meanwhile pins one.
const RETURNED_KIB: u64 = 32 << 10;

static STORY: LazyLock<Observed> = LazyLock::new(story);

struct Observed {
    parents_file: String,
    /// The lines of a counter that began in the parent, as the child has them.
    counted: String,
    returned_kib: u64,
    childs_file: String,
}

fn story() -> Observed {
    let parent = Booted::new(spec().allow_snapshots(), Boot::new());
    parent.sh(
        "(i=0; while :; do i=$((i + 1)); echo $i >>/tmp/count; sleep 0.05; done) >/dev/null 2>&1 &
               echo parent >/tmp/who",
    );
    let mut open = parent.exec(&shell("echo $$ >/tmp/open; echo started; exec sleep 1000"));
    expect(&mut open, "started");
    let child = Booted {
        vm: parent.vm.fork(spec()).unwrap(),
        guest: parent.guest.clone(),
    };

    // The child's connection was reset, which ends that command there and only there.
    child.sh("echo child >/tmp/who; while test -e /proc/$(cat /tmp/open); do sleep 0.1; done");
    let parents_file = parent.sh("kill -0 $(cat /tmp/open); cat /tmp/who");
    drop(parent);
    let counted = child.sh(
        "n=$(wc -l </tmp/count); until test $(wc -l </tmp/count) -gt $n; do :; done; \
         cat /tmp/count",
    );
    Observed {
        parents_file,
        counted,
        returned_kib: fill_and_free_memory(&child),
        childs_file: child.sh("cat /tmp/who"),
    }
}

/// Returns how many KiB the host has got back, once that is enough or patience has run out.
fn fill_and_free_memory(child: &Booted) -> u64 {
    let idle = vmm_kib(&child.vm, "RssShmem");
    child.sh("fallocate -l 96M /dev/shm/large; \
         dd if=/dev/zero of=/dev/shm/large bs=1M count=96 conv=notrunc");
    let full = vmm_kib(&child.vm, "RssShmem");
    assert!(full > idle + (64 << 10));
    child.sh("rm /dev/shm/large");
    let deadline = Instant::now() + PATIENCE;
    loop {
        let returned = full.saturating_sub(vmm_kib(&child.vm, "RssShmem"));
        if returned >= RETURNED_KIB || Instant::now() >= deadline {
            return returned;
        }
        thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_fork_goes_on_where_its_busy_parent_was() {
    assert!(
        STORY
            .counted
            .lines()
            .zip(1..)
            .all(|(line, number)| line == number.to_string()),
        "{}",
        STORY.counted
    );
}

#[test]
fn a_fork_and_its_parent_each_keep_their_own_files() {
    assert_eq!(STORY.parents_file, "parent\n");
    assert_eq!(STORY.childs_file, "child\n");
}

#[test]
fn a_fork_gives_freed_memory_back() {
    assert!(
        STORY.returned_kib >= RETURNED_KIB,
        "{} KiB",
        STORY.returned_kib
    );
}

#[test]
fn many_forks_of_a_fork_each_go_their_own_way_and_answer_at_once() {
    let forks_of = |parent: &Booted, count| {
        let specs = (0..count).map(|_| spec().allow_snapshots());
        let vms = parent.vm.fork_many(specs).unwrap().into_iter();
        Vec::from_iter(vms.map(|vm| Booted {
            vm,
            guest: parent.guest.clone(),
        }))
    };
    let first = Booted::new(spec().allow_snapshots(), Boot::new());
    // This connection's socket is still in each fork, on a port that a new VMM must not dial from.
    let mut open = first.exec(&shell(
        "echo first >/tmp/line; echo started; exec sleep 1000",
    ));
    expect(&mut open, "started");
    let second = forks_of(&first, 1).remove(0);
    second.sh("echo second >>/tmp/line");

    let thirds = forks_of(&second, 3);
    drop((first, second));
    for (number, third) in thirds.iter().enumerate() {
        third.sh(&format!("echo {number} >>/tmp/line"));
    }
    for (number, third) in thirds.iter().enumerate() {
        assert_eq!(
            third.sh("cat /tmp/line"),
            format!("first\nsecond\n{number}\n")
        );
    }
}
