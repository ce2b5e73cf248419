//! What each asset is made from. The texts are compiled in, so an installed skep needs no checkout.

use sha2::{Digest, Sha256};

use crate::Error;

/// The image that a colony boots unless it names another.
pub const BASE_IMAGE: &str = "base";

pub(crate) const KERNEL_FILE: &str = "vmlinux";
pub(crate) const IMAGE_FILE: &str = "root.erofs";
pub(crate) const INITRD_FILE: &str = "initrd";

const PRELUDE: &str = include_str!("../recipes/prelude.sh");
const BASE_PACKAGES: &str = include_str!("../../../rootfs/base.packages");

/// Each image's name, what it adds to the base, and about how many lines its build prints.
const IMAGES: [(&str, &str, u64); 2] =
    [(BASE_IMAGE, "", 3250), ("test-clients", include_str!("../../../rootfs/test-clients.packages"), 3500)];

/// The files of each agent that skep installs. `rootfs/agents.lock` says where they come from.
const AGENTS: [(&str, &[&str]); 2] = [
    ("claude", &["claude"]),
    ("codex", &["bin/codex", "bin/codex-code-mode-host", "codex-path/rg", "codex-package.json"]),
];

/// A host program or file that a recipe needs, and the Debian package that has it.
type Need = (&'static str, &'static str);

const APT_NEEDS: [Need; 3] = [
    ("apt-get", "apt"),
    ("dpkg-deb", "dpkg"),
    ("/usr/share/keyrings/debian-archive-keyring.gpg", "debian-archive-keyring"),
];

/// How to build one asset: a script, its input files and the host programs that it runs.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub(crate) name: String,
    pub(crate) title: String,
    /// The command that builds it, for error messages.
    pub(crate) command: String,
    pub(crate) script: String,
    pub(crate) inputs: Vec<(&'static str, String)>,
    pub(crate) products: &'static [&'static str],
    pub(crate) needs: Vec<Need>,
    /// About how many lines the script prints, which is the measure of progress.
    pub(crate) lines: u64,
}

impl Recipe {
    /// The guest kernel.
    pub fn kernel() -> Self {
        let tools = [("make", "make"), ("gcc", "gcc"), ("flex", "flex"), ("bison", "bison"), ("bc", "bc")];
        Self {
            name: "kernel".into(),
            title: "guest kernel".into(),
            command: "skep setup".into(),
            script: script(include_str!("../../../kernel-config/build.sh")),
            inputs: vec![("guest.config", essence(include_str!("../../../kernel-config/guest.config")))],
            products: &[KERNEL_FILE, "config"],
            needs: [&APT_NEEDS[..], &tools, &[("xz", "xz-utils"), ("/usr/include/gelf.h", "libelf-dev")]].concat(),
            lines: 1560,
        }
    }

    /// The root image called `name`.
    pub fn image(name: &str) -> Result<Self, Error> {
        let Some((_, added, lines)) = IMAGES.into_iter().find(|image| image.0 == name) else {
            return Err(Error::UnknownImage { name: name.into(), known: IMAGES.map(|image| image.0).join(", ") });
        };
        let tools = [("mmdebstrap", "mmdebstrap"), ("fakeroot", "fakeroot"), ("mkfs.erofs", "erofs-utils")];
        Ok(Self {
            name: format!("image-{name}"),
            title: format!("{name} image"),
            command: if name == BASE_IMAGE { "skep setup".into() } else { format!("skep setup --image {name}") },
            script: script(include_str!("../../../rootfs/build.sh")),
            inputs: vec![("packages", essence(BASE_PACKAGES) + &essence(added))],
            products: &[IMAGE_FILE],
            needs: [APT_NEEDS, tools].concat(),
            lines,
        })
    }

    /// The agent called `name`, from its maker's package.
    pub fn agent(name: &str) -> Result<Self, Error> {
        let lock = essence(include_str!("../../../rootfs/agents.lock"));
        let entry = lock.lines().find(|line| line.split(' ').next() == Some(name));
        let Some(((_, products), entry)) = AGENTS.into_iter().find(|agent| agent.0 == name).zip(entry) else {
            return Err(Error::UnknownAgent { name: name.into(), known: AGENTS.map(|agent| agent.0).join(", ") });
        };
        Ok(Self {
            name: format!("agent-{name}"),
            title: format!("agent {name}"),
            command: format!("skep setup --agent {name}"),
            script: script(include_str!("../recipes/agent.sh")),
            inputs: vec![("lock", format!("{entry}\n")), ("files", products.join("\n"))],
            products,
            needs: vec![("curl", "curl"), ("tar", "tar"), ("gzip", "gzip"), ("sha256sum", "coreutils")],
            lines: 4,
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
            needs: [APT_NEEDS, [("zstd", "zstd"), ("xz", "xz-utils"), ("objcopy", "binutils")]].concat(),
            lines: 14,
        }
    }

    /// What people call it, as in "guest kernel".
    pub fn title(&self) -> &str {
        &self.title
    }

    /// The name of its folder in the cache, which changes whenever the script or an input does.
    pub(crate) fn folder(&self) -> String {
        let mut hash = Sha256::new_with_prefix(&self.script);
        for (name, text) in &self.inputs {
            hash.update(format!("\0{name}\0{text}"));
        }
        format!("{}-{:.16x}", self.name, hash.finalize())
    }
}

fn script(body: &str) -> String {
    essence(PRELUDE) + &essence(body)
}

/// `text` without comment lines, blank lines or a trace of the editor, so that rewording a comment rebuilds nothing.
fn essence(text: &str) -> String {
    // Kconfig spells "off" as a comment.
    let comment = |line: &str| line.trim_start().starts_with('#') && !line.ends_with(" is not set");
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
    lines.filter(|line| !line.is_empty() && !comment(line)).flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_line_endings_do_not_count_but_options_turned_off_do() {
        let saved = "\u{feff}# why\r\nCONFIG_A=y \r\n\r\n  # more\r\n# CONFIG_B is not set";
        assert_eq!(essence(saved), "CONFIG_A=y\n# CONFIG_B is not set\n");
    }

    #[test]
    fn a_changed_input_or_script_gets_another_folder() {
        let (mut other_input, mut other_script) = (Recipe::kernel(), Recipe::kernel());
        other_input.inputs[0].1.push_str("CONFIG_PCI=y\n");
        other_script.script.push_str("true\n");
        assert_ne!(other_input.folder(), Recipe::kernel().folder());
        assert_ne!(other_script.folder(), Recipe::kernel().folder());
    }

    #[test]
    fn an_unknown_image_is_refused_with_the_known_names() {
        let message = Recipe::image("../x").unwrap_err().to_string();
        assert!(message.contains("\"../x\"") && message.contains("base, test-clients"), "{message}");
    }
}
