//! `skep setup`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::thread;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use skep_assets::{Assets, BASE_IMAGE, Progress, Recipe};

use crate::error::{Error, Result};
use crate::folders::Folders;
use crate::text::say;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Build this image too
    #[arg(long, value_name = "NAME")]
    image: Vec<String>,
    /// Fetch this agent too: claude or codex
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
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
    let mut recipes = vec![Recipe::kernel(), Recipe::image(BASE_IMAGE)?];
    for name in args.image.iter().filter(|name| *name != BASE_IMAGE) {
        recipes.push(Recipe::image(name)?);
    }
    for name in &args.agent {
        recipes.push(Recipe::agent(&name.to_lowercase())?);
    }
    if args.lab || skep_vmm::check_kvm().is_err() {
        recipes.push(Recipe::lab_kernel());
    }
    let folders = Folders::from_env()?;
    build(&folders, &recipes, args.rebuild)?;
    if let Some(folder) = &args.export {
        Assets::new(&folders.cache).export(&recipes, folder)?;
    }
    let titles: Vec<_> = recipes.iter().map(Recipe::title).collect();
    say(format_args!("ready: {}", titles.join(", ")));
    Ok(0)
}

/// Builds those of `recipes` that are missing or damaged, and shows how far each has come.
pub(crate) fn ensure(folders: &Folders, recipes: &[Recipe]) -> Result<()> {
    build(folders, recipes, false)
}

fn build(folders: &Folders, recipes: &[Recipe], again: bool) -> Result<()> {
    let (assets, bars) = (&Assets::new(&folders.cache), &MultiProgress::new());
    // A missing program should not come to light only when the kernel is done.
    for recipe in recipes {
        recipe.check_host().or_else(|lack| if again || assets.verify(recipe).is_err() { Err(lack) } else { Ok(()) })?;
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
