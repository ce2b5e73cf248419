//! Builds kernels, images and agents through `skep-assets`, and shows the user the progress.

use std::io::IsTerminal;
use std::thread;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use skep_assets::{Assets, BASE_IMAGE, Progress, Recipe};
use skep_model::{Folders, Result, Sandbox};

use crate::output::say;

/// What a colony boots unless it names an image.
pub(crate) fn usual() -> Result<Vec<Recipe>> {
    Ok(vec![Recipe::kernel(), Recipe::image(BASE_IMAGE)?])
}

/// The part of that which a colony in `sandbox` needs.
pub(crate) fn usual_for(sandbox: Sandbox) -> Result<Vec<Recipe>> {
    match sandbox {
        Sandbox::Vm => usual(),
        Sandbox::Native => Ok(vec![Recipe::image(BASE_IMAGE)?]),
        Sandbox::Oci | Sandbox::External => Ok(Vec::new()),
    }
}

/// Builds those of `recipes` that are missing or damaged, and shows how far each has come.
pub(crate) fn ensure(folders: &Folders, recipes: &[Recipe]) -> Result<()> {
    build_all(folders, recipes, Build::IfNeeded)
}

/// Builds them all again, from today's packages.
pub(crate) fn rebuild(folders: &Folders, recipes: &[Recipe]) -> Result<()> {
    build_all(folders, recipes, Build::Always)
}

/// Whether an asset is built even if the cache has a sound copy.
#[derive(Clone, Copy, PartialEq)]
enum Build {
    IfNeeded,
    Always,
}

fn build_all(folders: &Folders, recipes: &[Recipe], when: Build) -> Result<()> {
    let assets = &Assets::new(&folders.cache);
    let bars = &MultiProgress::new();

    // The host is checked for every recipe first, so that a missing program does not come to light
    // only when the kernel is done.
    for recipe in recipes {
        if let Err(missing) = recipe.check_host()
            && (when == Build::Always || assets.verify(recipe).is_err())
        {
            return Err(missing.into());
        }
    }

    // The builds run side by side, so that one's downloads and single-threaded steps overlap with
    // another's compiling.
    thread::scope(|scope| {
        let mut builds = Vec::new();
        for recipe in recipes {
            let show = progress_display(recipe.title(), bars);
            builds.push(scope.spawn(move || build_one(assets, recipe, when, show)));
        }

        let results: Vec<_> = builds.into_iter().map(|build| build.join()).collect();
        for result in results {
            match result {
                Ok(built) => built?,
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        Ok(())
    })
}

fn build_one(
    assets: &Assets,
    recipe: &Recipe,
    when: Build,
    show: impl FnMut(Progress),
) -> Result<(), skep_assets::Error> {
    match when {
        Build::Always => assets.rebuild(recipe, show),
        Build::IfNeeded => {
            assets.ensure(recipe, show)?;
            Ok(())
        }
    }
}

/// Shows one build's progress: as a bar on a terminal, and elsewhere as a line for each step and
/// each tenth.
fn progress_display<'a>(
    title: &'a str,
    bars: &'a MultiProgress,
) -> impl FnMut(Progress) + Send + 'a {
    let on_terminal = std::io::stderr().is_terminal();
    // The bar is added with the first report, so that a build with nothing to do shows none.
    let mut bar = None;
    let mut shown_step = String::new();
    let mut shown_tenths = 0;

    move |Progress { step, percent, .. }| {
        if on_terminal {
            let bar = bar.get_or_insert_with(|| add_bar(title, bars));
            bar.set_message(step.to_owned());
            bar.set_position(percent.into());
        } else if shown_step != step || shown_tenths != percent / 10 {
            shown_step = step.to_owned();
            shown_tenths = percent / 10;
            say(format_args!("{title}: {step} ({percent}%)"));
        }
    }
}

fn add_bar(title: &str, bars: &MultiProgress) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix:<18} [{bar:24}] {pos:>2}% {elapsed:>3} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar())
            .progress_chars("=> ");
    let bar = ProgressBar::new(100)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);

    let bar = bars.add(bar);
    bar.set_prefix(title.to_owned());
    bar.enable_steady_tick(Duration::from_secs(1));
    bar
}
