//! The recipe for Headroom, a proxy that shortens an agent's requests inside its colony.

use crate::Recipe;
use crate::recipe::{Input, need, normalize, script};

impl Recipe {
    /// Headroom, from the wheels in `rootfs/headroom.lock`, with the program that starts it.
    pub fn headroom() -> Self {
        let lock = normalize(include_str!("../../../rootfs/headroom.lock"));
        Self {
            name: "headroom".into(),
            title: "compressor Headroom".into(),
            command: "skep setup --headroom".into(),
            script: script(include_str!("../recipes/headroom.sh")),
            expected_lines: lock.lines().count() as u64,
            inputs: vec![
                Input::new("lock", lock),
                Input::new("serve.py", include_str!("../recipes/headroom.py").into()),
            ],
            // The other files are checked only as part of their wheels.
            products: &["lock", "serve.py", "site/headroom/_core.abi3.so"],
            needs: vec![
                need("curl", "curl"),
                need("unzip", "unzip"),
                need("sha256sum", "coreutils"),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;
    use crate::Assets;

    #[test]
    fn a_wheel_with_another_digest_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let mut recipe = Recipe::headroom();
        let path = recipe.inputs[0].text.split_whitespace().nth(1).unwrap();
        let wheel = folder.path().join("packages").join(path);
        fs::create_dir_all(wheel.parent().unwrap()).unwrap();
        fs::write(wheel, "another wheel").unwrap();
        let mirror = format!("SKEP_PYPI_FILES=file://{}\n", folder.path().display());
        recipe.script.insert_str(0, &mirror);

        let built = Assets::new(folder.path()).ensure(&recipe, |_| ());
        let message = built.unwrap_err().to_string();
        assert!(message.contains("does not have the SHA-256"), "{message}");
    }

    #[test]
    fn a_server_that_cannot_start_gives_its_reason_and_no_port() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("serve.py");
        fs::write(&program, &Recipe::headroom().inputs[1].text).unwrap();

        let ran = Command::new("/usr/bin/python3")
            .args(["-I", "-S"])
            .arg(program)
            .arg(std::process::id().to_string())
            .env_clear()
            .env("TMPDIR", folder.path())
            .output()
            .unwrap();
        let reason = String::from_utf8_lossy(&ran.stderr);
        assert!(reason.contains("No module named"), "{reason}");
        assert_eq!(ran.status.code(), Some(1));
        assert_eq!(ran.stdout, b"");
    }
}
