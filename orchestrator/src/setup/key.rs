//! The hash of all that set-up's result may depend on.

use serde_json::json;
use skep_image::Digest;

use crate::colony::Spec;
use crate::error::Result;
use crate::image::Root;

/// Covers what is hashed here and how the cache keeps a result.
const VERSION: u32 = 1;

/// Package managers' manifests, lock files and settings, and what decides which of the files are kept.
const USUAL_INPUTS: &str = "\
    .gitignore .tool-versions Makefile justfile \
    package.json package-lock.json npm-shrinkwrap.json .npmrc .nvmrc yarn.lock .yarnrc.yml pnpm-lock.yaml \
    pnpm-workspace.yaml bun.lock bun.lockb deno.json deno.lock \
    pyproject.toml setup.py setup.cfg *requirements*.txt **/requirements/* constraints*.txt uv.lock poetry.lock \
    pdm.lock pylock*.toml Pipfile Pipfile.lock .python-version environment.yml \
    Cargo.toml Cargo.lock rust-toolchain rust-toolchain.toml go.mod go.sum go.work \
    Gemfile Gemfile.lock *.gemspec composer.json composer.lock mix.exs mix.lock \
    pom.xml *.gradle *.gradle.kts gradle.lockfile libs.versions.toml *.csproj packages.lock.json";

pub(super) fn of(spec: &Spec) -> Result<String> {
    let (settings, setup) = (&spec.settings, &spec.settings.setup);
    // Any word of a command may be a script's path.
    let words =
        setup.commands.iter().flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"';&|<>=".contains(c)));
    let named = words.filter(|word| !word.is_empty()).map(|word| format!("/{}", word.trim_start_matches("./")));
    let usual = USUAL_INPUTS.split(' ').map(str::to_owned);
    let patterns: Vec<_> = usual.chain(named).chain(setup.inputs.iter().cloned()).collect();
    let repository = match &spec.checkout {
        // A base that is no branch shares its result with nothing: it may be anybody's commit.
        Some(checkout) => {
            json!([checkout.source(), checkout.base_branch().or(checkout.base()), checkout.base_ids(&patterns)?])
        }
        None => json!(null),
    };
    let from_host = |name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
    let variables = settings.environment.iter().map(|it| (&it.name, it.value.clone().or_else(|| from_host(&it.name))));
    let inputs = json!({
        "version": VERSION,
        "image": Root::of(settings, &spec.folders)?.digest,
        "commands": setup.commands,
        "repository": repository,
        "rules": settings.rules,
        "disk": settings.disk,
        "mounts": settings.mounts,
        "variables": variables.collect::<Vec<_>>(),
        "network": settings.egress,
    });
    Ok(Digest::of(inputs.to_string().as_bytes()).hex().to_owned())
}
