//! What each asset is made from. The texts are compiled in, so an installed skep needs no checkout.

use sha2::{Digest, Sha256};

use crate::Error;

/// The image that a colony boots unless it names another.
pub const BASE_IMAGE: &str = "base";
/// What stands for [`BASE_IMAGE`] in a colony with Docker. `docker` names an image on Docker Hub.
pub const DOCKER_IMAGE: &str = "base-docker";

pub(crate) const KERNEL_FILE: &str = "vmlinux";
pub(crate) const IMAGE_FILE: &str = "root.erofs";
pub(crate) const INITRD_FILE: &str = "initrd";

const DOCKER_COMMAND: &str = "skep setup --docker";

const PRELUDE: &str = include_str!("../recipes/prelude.sh");
const BASE_PACKAGES: &str = include_str!("../../../rootfs/base.packages");

/// A root image that skep can build.
struct Image {
    name: &'static str,
    /// The packages that it adds to the base.
    added_packages: &'static str,
    expected_lines: u64,
}

const IMAGES: [Image; 3] = [
    Image {
        name: BASE_IMAGE,
        added_packages: "",
        expected_lines: 3250,
    },
    Image {
        name: "test-clients",
        added_packages: include_str!("../../../rootfs/test-clients.packages"),
        expected_lines: 3500,
    },
    Image {
        name: DOCKER_IMAGE,
        added_packages: include_str!("../../../rootfs/docker.packages"),
        expected_lines: 3500,
    },
];

/// An agent that skep installs. `rootfs/agents.lock` says where it comes from.
struct Agent {
    name: &'static str,
    /// What is taken out of its package, the main program first.
    files: &'static [&'static str],
    /// Folders that are taken out whole. Their files are checked only as part of the package.
    folders: &'static [&'static str],
}

const AGENTS: [Agent; 4] = [
    Agent {
        name: "claude",
        files: &["claude"],
        folders: &[],
    },
    Agent {
        name: "codex",
        files: &[
            "bin/codex",
            "bin/codex-code-mode-host",
            "codex-path/rg",
            "codex-package.json",
        ],
        folders: &[],
    },
    Agent {
        name: "gemini",
        files: &["bundle/gemini.js", "package.json"],
        folders: &["bundle"],
    },
    Agent {
        name: "opencode",
        files: &["bin/opencode"],
        folders: &[],
    },
];

/// Something that a recipe needs on the host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    /// A program's name, or a file's absolute path.
    pub(crate) file: &'static str,
    /// The Debian package that has it.
    pub(crate) package: &'static str,
}

pub(crate) const fn need(file: &'static str, package: &'static str) -> Need {
    Need { file, package }
}

/// For every recipe that fetches Debian's packages.
const APT_NEEDS: &[Need] = &[
    need("apt-get", "apt"),
    need("dpkg-deb", "dpkg"),
    need(
        "/usr/share/keyrings/debian-archive-keyring.gpg",
        "debian-archive-keyring",
    ),
];
const KERNEL_NEEDS: &[Need] = &[
    need("make", "make"),
    need("gcc", "gcc"),
    need("flex", "flex"),
    need("bison", "bison"),
    need("bc", "bc"),
    need("xz", "xz-utils"),
    need("/usr/include/gelf.h", "libelf-dev"),
];
const IMAGE_NEEDS: &[Need] = &[
    need("mmdebstrap", "mmdebstrap"),
    need("fakeroot", "fakeroot"),
    need("mkfs.erofs", "erofs-utils"),
];
const AGENT_NEEDS: &[Need] = &[
    need("curl", "curl"),
    need("tar", "tar"),
    need("gzip", "gzip"),
    need("sha256sum", "coreutils"),
];
const LAB_KERNEL_NEEDS: &[Need] = &[
    need("zstd", "zstd"),
    need("xz", "xz-utils"),
    need("objcopy", "binutils"),
];

/// A file that is written beside a recipe's script, for it to read.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub(crate) name: &'static str,
    pub(crate) text: String,
}

impl Input {
    pub(crate) fn new(name: &'static str, text: String) -> Self {
        Self { name, text }
    }
}

/// How to build one asset: a script, its input files and the host programs that it runs.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// What its folder, lock and log in the cache are named after.
    pub(crate) name: String,
    pub(crate) title: String,
    /// The command that builds it, for error messages.
    pub(crate) command: String,
    pub(crate) script: String,
    pub(crate) inputs: Vec<Input>,
    /// The files that the script leaves in `out/`, the main one first.
    pub(crate) products: &'static [&'static str],
    pub(crate) needs: Vec<Need>,
    /// About how many lines the script prints, which is the measure of progress.
    pub(crate) expected_lines: u64,
}

impl Recipe {
    /// The guest kernel.
    pub fn kernel() -> Self {
        let config = normalize(include_str!("../../../kernel-config/guest.config"));
        Self {
            name: "kernel".into(),
            title: "guest kernel".into(),
            command: "skep setup".into(),
            script: script(concat!(
                include_str!("../../../kernel-config/edits.sh"),
                include_str!("../../../kernel-config/build.sh")
            )),
            inputs: vec![Input::new("guest.config", config)],
            products: &[KERNEL_FILE, "config"],
            needs: [APT_NEEDS, KERNEL_NEEDS].concat(),
            expected_lines: 1560,
        }
    }

    /// The guest kernel with what Docker needs. It is apart, so that other colonies neither boot
    /// that code nor can reach it.
    pub fn docker_kernel() -> Self {
        let mut recipe = Self {
            name: "kernel-docker".into(),
            title: "guest kernel for Docker".into(),
            command: DOCKER_COMMAND.into(),
            expected_lines: 1750,
            ..Self::kernel()
        };
        recipe.inputs[0].text += &normalize(include_str!("../../../kernel-config/docker.config"));
        recipe
    }

    /// The root image called `name`.
    pub fn image(name: &str) -> Result<Self, Error> {
        let Some(image) = IMAGES.iter().find(|image| image.name == name) else {
            return Err(Error::UnknownImage {
                name: name.into(),
                known: IMAGES.map(|image| image.name).join(", "),
            });
        };

        let command = match name {
            BASE_IMAGE => "skep setup".into(),
            DOCKER_IMAGE => DOCKER_COMMAND.into(),
            _ => format!("skep setup --image {name}"),
        };
        let packages = normalize(BASE_PACKAGES) + &normalize(image.added_packages);
        Ok(Self {
            name: format!("image-{name}"),
            title: format!("{name} image"),
            command,
            script: script(include_str!("../../../rootfs/build.sh")),
            inputs: vec![Input::new("packages", packages)],
            products: &[IMAGE_FILE],
            needs: [APT_NEEDS, IMAGE_NEEDS].concat(),
            expected_lines: image.expected_lines,
        })
    }

    /// The agent called `name`, from its maker's package.
    pub fn agent(name: &str) -> Result<Self, Error> {
        let unknown = || Error::UnknownAgent {
            name: name.into(),
            known: AGENTS.map(|agent| agent.name).join(", "),
        };
        let agent = AGENTS
            .iter()
            .find(|agent| agent.name == name)
            .ok_or_else(unknown)?;

        // Only this agent's line is an input, so a new version of another rebuilds nothing.
        let lock = normalize(include_str!("../../../rootfs/agents.lock"));
        let lock_line = lock
            .lines()
            .find(|line| line.split(' ').next() == Some(name))
            .ok_or_else(unknown)?;
        Ok(Self {
            name: format!("agent-{name}"),
            title: format!("agent {name}"),
            command: format!("skep setup --agent {name}"),
            script: script(include_str!("../recipes/agent.sh")),
            inputs: vec![
                Input::new("lock", format!("{lock_line}\n")),
                Input::new("files", [agent.files, agent.folders].concat().join("\n")),
            ],
            products: agent.files,
            needs: AGENT_NEEDS.to_vec(),
            expected_lines: 4,
        })
    }

    /// The kernel of the emulated KVM host.
    pub fn lab_kernel() -> Self {
        Self {
            name: "lab-kernel".into(),
            title: "lab kernel".into(),
            command: "skep setup --lab".into(),
            script: script(include_str!("../recipes/lab-kernel.sh")),
            inputs: Vec::new(),
            products: &[KERNEL_FILE, INITRD_FILE],
            needs: [APT_NEEDS, LAB_KERNEL_NEEDS].concat(),
            expected_lines: 14,
        }
    }

    /// What people call it, as in "guest kernel".
    pub fn title(&self) -> &str {
        &self.title
    }

    /// The file whose digest and time stand for the whole asset.
    pub(crate) fn main_product(&self) -> &'static str {
        self.products[0]
    }

    /// The name of its folder in the cache, which changes whenever the script or an input does.
    pub(crate) fn folder(&self) -> String {
        let mut hash = Sha256::new_with_prefix(&self.script);
        for Input { name, text } in &self.inputs {
            hash.update(format!("\0{name}\0{text}"));
        }
        format!("{}-{:.16}", self.name, hex::encode(hash.finalize()))
    }
}

/// `body` after the prelude that all recipes share.
pub(crate) fn script(body: &str) -> String {
    normalize(PRELUDE) + &normalize(body)
}

/// `text` without comment lines, blank lines, trailing space or a byte order mark. This is what
/// gets hashed, so rewording a comment rebuilds nothing.
pub(crate) fn normalize(text: &str) -> String {
    let mut normalized = String::new();
    for line in skep_text::decode_lossy(text.as_bytes()).lines() {
        let line = line.trim_end();
        if !line.is_empty() && !is_comment(line) {
            normalized.push_str(line);
            normalized.push('\n');
        }
    }
    normalized
}

fn is_comment(line: &str) -> bool {
    // Kconfig writes an option that is off as `# CONFIG_X is not set`.
    line.trim_start().starts_with('#') && !line.ends_with(" is not set")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_line_endings_do_not_count_but_options_turned_off_do() {
        let saved = "\u{feff}# why\r\nCONFIG_A=y \r\n\r\n  # more\r\n# CONFIG_B is not set";
        assert_eq!(normalize(saved), "CONFIG_A=y\n# CONFIG_B is not set\n");
    }

    #[test]
    fn a_changed_input_gets_another_folder() {
        let mut changed = Recipe::kernel();
        changed.inputs[0].text.push_str("CONFIG_PCI=y\n");
        assert_ne!(changed.folder(), Recipe::kernel().folder());
    }

    #[test]
    fn a_changed_script_gets_another_folder() {
        let mut changed = Recipe::kernel();
        changed.script.push_str("true\n");
        assert_ne!(changed.folder(), Recipe::kernel().folder());
    }

    #[test]
    fn an_unknown_image_is_refused_with_the_known_names() {
        let message = Recipe::image("../x").unwrap_err().to_string();
        assert!(
            message.contains("\"../x\"") && message.contains("base, test-clients"),
            "{message}"
        );
    }
}
