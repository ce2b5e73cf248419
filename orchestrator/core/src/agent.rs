//! Fetches the program of one of skep's own agents, and an agent's compressor.

use skep_assets::{Assets, Recipe};
use skep_model::agent::Agent;
use skep_model::{Folders, Progress, Result};

/// Makes sure that the cache has the agent's program, if it is one that skep fetches, and its
/// compressor, if it has one.
pub(crate) fn install(agent: &Agent, folders: &Folders, progress: &mut dyn Progress) -> Result<()> {
    if agent.fetched {
        ensure(&Recipe::agent(&agent.name)?, folders, progress)?;
    }
    if agent.compressor.is_some() {
        ensure(&Recipe::headroom(), folders, progress)?;
    }
    Ok(())
}

fn ensure(recipe: &Recipe, folders: &Folders, progress: &mut dyn Progress) -> Result<()> {
    let assets = Assets::new(&folders.cache);
    // A lab seldom has a network, so there the error below names the command to run outside it.
    if assets.find(recipe).is_err() && !skep_lab::inside() {
        fetch(&assets, recipe, progress)?;
    }
    assets.find(recipe)?;
    Ok(())
}

/// Builds an asset, and reports each step and each tenth of the way.
fn fetch(assets: &Assets, recipe: &Recipe, progress: &mut dyn Progress) -> Result<()> {
    recipe.check_host()?;
    let mut shown = None;
    assets.ensure(recipe, |skep_assets::Progress { step, percent, .. }| {
        let now = Some((step.to_owned(), percent / 10));
        if shown != now {
            shown = now;
            progress.say(format_args!("{}: {step} ({percent}%)", recipe.title()));
        }
    })?;
    Ok(())
}
