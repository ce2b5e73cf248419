//! A stranger's image is measured before the host's tool unpacks it.

use crate::host::{Host, NATIVE};
use crate::user::Ran;

fn run_on(kind: &str) -> Ran {
    let host = Host::new(&[], NATIVE);
    host.user.write("archive.py", include_str!("archive.py"));
    host.user
        .sh(&format!("python3 ../archive.py {kind} ../image.tar"));
    let mut run = host.command(&["run", "--image=../image.tar", "--", "true"]);
    let cache = host.user.path("cache");
    run.env("SKEP_CACHE", cache).output().unwrap().into()
}

#[test]
fn an_image_with_a_path_that_linux_does_not_take_is_not_unpacked() {
    run_on("deep").ends(125, "it has a path that is too long");
}

#[test]
fn an_image_whose_hard_links_would_fill_the_disk_is_not_unpacked() {
    run_on("links").ends(125, "its hard links would take more than 4 GiB");
}
