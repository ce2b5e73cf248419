//! All that the result of set-up may depend on, besides the network.

use skep_model::Result;
use skep_model::settings::SetupPlan;
use skep_node::Root;
use skep_store::StoredSpec;

use crate::reuse::Inputs;

/// Covers how the cache keeps a result, and the kind of disk that it is on.
const VERSION: u32 = 3;

/// Package managers' manifests, lock files and settings, and what decides which of the files are
/// kept.
const USUAL_INPUTS: &str = "\
    .gitignore .tool-versions Makefile justfile \
    package.json package-lock.json npm-shrinkwrap.json .npmrc .nvmrc yarn.lock .yarnrc.yml pnpm-lock.yaml \
    pnpm-workspace.yaml bun.lock bun.lockb deno.json deno.lock \
    pyproject.toml setup.py setup.cfg *requirements*.txt **/requirements/* constraints*.txt uv.lock poetry.lock \
    pdm.lock pylock*.toml Pipfile Pipfile.lock .python-version environment.yml \
    Cargo.toml Cargo.lock rust-toolchain rust-toolchain.toml go.mod go.sum go.work \
    Gemfile Gemfile.lock *.gemspec composer.json composer.lock mix.exs mix.lock \
    pom.xml *.gradle *.gradle.kts gradle.lockfile libs.versions.toml *.csproj packages.lock.json";

pub(super) fn of(spec: &StoredSpec) -> Result<Inputs> {
    let settings = &spec.settings;
    let image = Root::of(&settings.image_id(), &spec.folders)?;

    let mut inputs = Inputs::of(spec.checkout.as_ref(), &input_patterns(&settings.setup))?;
    inputs.add_rules(&settings.rules);
    inputs.add("skep's format for results", VERSION);
    inputs.add("the image", image.digest);
    inputs.add("the commands", &settings.setup.commands);
    inputs.add("the disk's size", settings.disk);
    inputs.add("the user", &settings.user);
    inputs.add("whether there is Docker", settings.docker);
    // The back ends keep their scratch files in different forms. A VM's results are older than
    // this choice, and keep their keys.
    if settings.sandbox != skep_model::Sandbox::Vm {
        inputs.add("the sandbox", settings.sandbox);
        inputs.add("the platform's command", &settings.sandbox_options.command);
        // The result is held in memory, and must fit.
        inputs.add("the memory", settings.memory);
    }
    // Set-up cannot write to any of them, whatever the colony may.
    let mounts = settings.mounts.iter();
    let mounts: Vec<_> = mounts.map(|mount| (&mount.host, &mount.guest)).collect();
    inputs.add("the mounts", mounts);

    for (name, value) in &settings.repository_variables {
        inputs.add(&format!("the variable {name}"), Some(value));
    }
    for variable in &settings.environment {
        let value = variable
            .value
            .clone()
            .or_else(|| host_variable(&variable.name));
        inputs.add(&format!("the variable {}", variable.name), value);
    }
    Ok(inputs)
}

/// The patterns of the repository's files that the result may depend on.
fn input_patterns(setup: &SetupPlan) -> Vec<String> {
    let mut patterns: Vec<_> = USUAL_INPUTS.split(' ').map(str::to_owned).collect();

    // Any word of a command may be a script's path.
    for command in &setup.commands {
        for word in command.split(separates_words) {
            let path = word.strip_prefix("/workspace/").unwrap_or(word);
            if !path.is_empty() {
                patterns.push(format!("/{}", path.trim_start_matches("./")));
            }
        }
    }

    patterns.extend_from_slice(&setup.inputs);
    patterns
}

fn separates_words(character: char) -> bool {
    character.is_whitespace() || "\"';&|<>=".contains(character)
}

fn host_variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().into_owned())
}
