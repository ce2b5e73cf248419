//! `skep verify`, as an ordinary user. It makes a network namespace of its own.

use serde_json::Value;

use crate::user::{Ran, User};

/// Has root become `nobody`, in a mount namespace where that user has what an ordinary host gives:
/// the program, the assets, and a `/dev/fuse` of mode 666.
const AS_NOBODY: &str = r#"cd "$HOME"; mkdir -p dev cache/assets; cp "$0" skep
    chown -R 65534:65534 .
    for asset in "$SKEP_CACHE"/assets/image-base-????????????????; do
        mkdir "cache/assets/${asset##*/}"; mount --bind "$asset" "cache/assets/${asset##*/}"
    done
    mount -t tmpfs dev dev; mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
    SKEP_CACHE=$HOME/cache exec setpriv --reuid 65534 --regid 65534 --clear-groups ./skep "$@""#;

#[test]
fn every_vector_that_the_native_sandbox_promises_holds_for_an_ordinary_user() {
    let user = User::with(&[]);
    let mut command = user.skep_command(&[]);
    if rustix::process::geteuid().is_root() {
        command = user.command("unshare");
        command.args([
            "--mount",
            "sh",
            "-ec",
            AS_NOBODY,
            env!("CARGO_BIN_EXE_skep"),
        ]);
    }
    command.args(["verify", "--sandbox", "native", "--json"]);
    let ran = Ran::from(command.output().unwrap()).ok();

    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(report["sandbox"], "native");
    let vectors = report["vectors"].as_array().unwrap();
    let not_held = vectors.iter().filter(|vector| vector["verdict"] != "held");
    let open = Vec::from_iter(not_held.map(|vector| vector["vector"].as_str().unwrap()));
    let not_promised = [
        "unlisted programs",
        "exhausting memory",
        "exhausting descriptors",
        "a privileged container",
    ];
    assert_eq!(open, not_promised);
}
