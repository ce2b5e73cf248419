//! Has kernels, images and agents built, and shows the user how far each has come.

use std::io::IsTerminal;
use std::thread;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use skep_assets::{Assets, BASE_IMAGE, Progress, Recipe};

use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::text::say;

/// What a colony boots unless it names an image.
pub(crate) fn usual() -> Result<Vec<Recipe>> {
    Ok(vec![Recipe::kernel(), Recipe::image(BASE_IMAGE)?])
}

/// Builds those of `recipes` that are missing or damaged, and shows how far each has come.
pub(crate) fn ensure(folders: &Folders, recipes: &[Recipe]) -> Result<()> {
    build(folders, recipes, false)
}

/// Builds them all again, from today's packages.
pub(crate) fn rebuild(folders: &Folders, recipes: &[Recipe]) -> Result<()> {
    build(folders, recipes, true)
}

fn build(folders: &Folders, recipes: &[Recipe], again: bool) -> Result<()> {
    let (assets, bars) = (&Assets::new(&folders.cache), &MultiProgress::new());
    // A missing program should not come to light only when the kernel is done.
    for recipe in recipes {
        if let Err(lack) = recipe.check_host()
            && (again || assets.verify(recipe).is_err())
        {
            return Err(lack.into());
        }
    }
    // Side by side, one's downloads and single-threaded steps hide behind another's compiling.
    thread::scope(|scope| {
        let builds = recipes.iter().map(|recipe| {
            let show = display(recipe.title(), bars);
            scope
                .spawn(move || if again { assets.rebuild(recipe, show) } else { assets.ensure(recipe, show).map(drop) })
        });
        let results: Vec<_> = builds.collect::<Vec<_>>().into_iter().map(|build| build.join()).collect();
        results.into_iter().try_for_each(|result| Ok(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?))
    })
}

/// A bar on a terminal; elsewhere, a line for each step and each tenth.
fn display<'a>(title: &'a str, bars: &'a MultiProgress) -> impl FnMut(Progress) + Send + 'a {
    let (mut bar, mut said) = (None, (String::new(), 0));
    let on_terminal = std::io::stderr().is_terminal();
    move |Progress { step, percent, .. }| {
        if on_terminal {
            let bar = bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template("{prefix:<18} [{bar:24}] {pos:>2}% {elapsed:>3} {msg}");
                let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
                let bar = bars.add(ProgressBar::new(100).with_style(style).with_finish(ProgressFinish::AndClear));
                bar.set_prefix(title.to_owned());
                bar.enable_steady_tick(std::time::Duration::from_secs(1));
                bar
            });
            bar.set_message(step.to_owned());
            bar.set_position(percent.into());
        } else if said.0 != step || said.1 != percent / 10 {
            said = (step.into(), percent / 10);
            say(format_args!("{title}: {step} ({percent}%)"));
        }
    }
}

impl From<skep_assets::Error> for Error {
    fn from(error: skep_assets::Error) -> Self {
        match error {
            skep_assets::Error::UnknownImage { .. }
            | skep_assets::Error::UnknownAgent { .. }
            | skep_assets::Error::ScratchSize(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
