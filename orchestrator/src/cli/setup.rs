//! `skep setup`: builds the assets that colonies boot from, ahead of the first run.

use std::path::PathBuf;

use skep_assets::{Assets, BASE_IMAGE, DOCKER_IMAGE, Recipe};
use skep_config::Config;
use skep_core::Skep;
use skep_model::{Folders, Result, Sandbox};

use crate::assets;
use crate::output::say;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Build only what this sandbox needs [default: that of the config]
    #[arg(long, value_name = "vm|native|oci|external")]
    sandbox: Option<Sandbox>,
    /// Build this image too
    #[arg(long, value_name = "NAME")]
    image: Vec<String>,
    /// Fetch this agent too: claude, codex, gemini or opencode
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// Fetch Headroom too, for `agent.NAME.compress`
    #[arg(long)]
    headroom: bool,
    /// Build the kernel and the image for `skep run --docker` too
    #[arg(long)]
    docker: bool,
    /// Build the lab's kernel even if this host has KVM
    #[arg(long)]
    lab: bool,
    /// Build again from today's packages, to take in security updates
    #[arg(long)]
    rebuild: bool,
    /// Also copy these assets into a new folder, as a package's lib/skep holds them
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let folders = Folders::from_env()?;
    // A mistake in the config is reported by whatever needs it.
    let configured = Config::general(&folders).map(|config| config.sandbox.backend);
    let sandbox = args.sandbox.or(configured.ok()).unwrap_or_default();
    let is_vm = sandbox == Sandbox::Vm;

    let mut recipes = assets::usual_for(sandbox)?;
    for name in args.image.iter().filter(|name| *name != BASE_IMAGE) {
        recipes.push(Recipe::image(name)?);
    }
    if args.docker {
        recipes.push(Recipe::docker_kernel());
        if !args.image.iter().any(|name| name == DOCKER_IMAGE) {
            recipes.push(Recipe::image(DOCKER_IMAGE)?);
        }
    }
    for name in &args.agent {
        recipes.push(Recipe::agent(&name.to_lowercase())?);
    }
    if args.headroom {
        recipes.push(Recipe::headroom());
    }
    if args.lab || is_vm && skep_vmm::check_kvm().is_err() {
        recipes.push(Recipe::lab_kernel());
    }

    if args.rebuild {
        assets::rebuild(&folders, &recipes)?;
    } else {
        assets::ensure(&folders, &recipes)?;
    }
    if let Some(folder) = &args.export {
        Assets::new(&folders.cache).export(&recipes, folder)?;
    }

    // Without it, the first colony makes the template or says why it boots without one.
    if is_vm
        && skep_vmm::check_kvm().is_ok()
        && let Err(error) = Skep::at(folders).make_default_template()
    {
        say(format_args!("no template is made yet: {error}"));
    }

    let titles: Vec<_> = recipes.iter().map(Recipe::title).collect();
    if titles.is_empty() {
        say(format_args!(
            "ready: the sandbox `{sandbox}` needs no asset"
        ));
    } else {
        say(format_args!("ready: {}", titles.join(", ")));
    }
    Ok(0)
}
