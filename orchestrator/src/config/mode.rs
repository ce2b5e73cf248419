//! The three modes, and the commands that the strictest lets a repository or an API caller name.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Effective;
use crate::error::{Error, Fault, Result};

pub(super) const VARIABLE: &str = "SKEP_MODE";

/// The usual build and test tools: a program, and the first arguments that it may have. With none, it may have any.
const USUAL: &[(&str, &str)] = &[
    ("cargo", "build check clippy doc fetch fmt nextest test"),
    ("npm", "ci install run test"),
    ("pnpm", "install run test"),
    ("yarn", "install run test"),
    ("bun", "install run test"),
    ("node", "--test"),
    ("go", "build mod test vet"),
    ("pip", "install"),
    ("pip3", "install"),
    ("python -m", "mypy pip pytest unittest venv"),
    ("python3 -m", "mypy pip pytest unittest venv"),
    ("uv", "run sync"),
    ("poetry", "install run"),
    ("bundle", "exec install"),
    ("composer", "install test"),
    ("dotnet", "build restore test"),
    ("apt-get", "install update"),
    ("apk", "add"),
];
const USUAL_WITH_ANY: &str = "make just cmake ctest ninja mvn gradle ./gradlew ./mvnw pytest tox ruff mypy eslint tsc";

/// From the strictest to the most trusting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Mode {
    Hardened,
    Guarded,
    Greenfield,
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.trim().to_ascii_lowercase().into())
            .map_err(|_| format!("{text:?} is not a mode; they are hardened, guarded and greenfield"))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::text::variant(self, f)
    }
}

impl Effective {
    pub(crate) fn mode(&self) -> Result<Mode> {
        self.one("mode")
    }

    /// Refuses, in hardened mode, a command that is not on the allow-list.
    pub(crate) fn check_command(&self, words: &[String]) -> Result<()> {
        let usual =
            USUAL.iter().flat_map(|(program, firsts)| firsts.split(' ').map(move |at| format!("{program} {at}")));
        let usual = usual.chain(USUAL_WITH_ANY.split(' ').map(str::to_owned));
        let with_usual = self.one::<bool>("commands.usual")?;
        let mut allowed = usual.filter(|_| with_usual).chain(self.list("commands.allow")?);
        let begins =
            |start: String| shlex::split(&start).is_some_and(|start| !start.is_empty() && words.starts_with(&start));
        if self.mode()? != Mode::Hardened || allowed.any(begins) {
            return Ok(());
        }
        let start = crate::text::shortened(&words[..words.len().min(2)].join(" "), 60);
        let fix = "add it to `commands.allow` in your config.toml";
        Err(Error::new(Fault::Refused, format_args!("`{start}` is not an allowed command in hardened mode; {fix}")))
    }

    /// The same for a line for the shell, which may only join such commands with `&&`.
    pub(crate) fn check_line(&self, line: &str) -> Result<()> {
        if self.mode()? != Mode::Hardened {
            return Ok(());
        }
        line.trim().split("&&").try_for_each(|part| {
            let words =
                shlex::split(part).filter(|_| !part.contains([';', '|', '&', '`', '$', '<', '>', '(', '#', '\n']));
            let line = crate::text::shortened(line, 60);
            let why =
                format!("`{line}` needs a shell, which hardened mode does not allow; put it in a Makefile's target");
            self.check_command(&words.ok_or_else(|| Error::new(Fault::Refused, why))?)
        })
    }
}
