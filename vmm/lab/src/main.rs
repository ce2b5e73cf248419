//! `skep-lab`: gives the project's tests a KVM, without depending on the `skep` binary that they test.
//!
//! - `skep-lab run CMD…` runs CMD where KVM works: here, in the lab that `SKEP_LAB_SOCKET` names, or in a new lab.
//! - `skep-lab around CMD…` runs CMD here, with `SKEP_LAB_SOCKET` naming one lab for all of it if this host needs one.
//! - `skep-lab assets [IMAGE…]` builds the kernels, the base image and the images named.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use skep_assets::{Assets, BASE_IMAGE, Recipe};
use skep_lab::{Job, Lab, LabSpec};

const SOCKET_VARIABLE: &str = "SKEP_LAB_SOCKET";

type Outcome = Result<u8, Box<dyn Error>>;

fn main() -> ExitCode {
    skep_lab::run_helper_if_asked();
    ExitCode::from(dispatch(&Vec::from_iter(env::args_os().skip(1))).unwrap_or_else(|error| {
        eprintln!("skep-lab: {error}");
        125
    }))
}

fn dispatch(args: &[OsString]) -> Outcome {
    let cache = PathBuf::from(env::var_os("SKEP_CACHE").ok_or("SKEP_CACHE must name the cache folder")?);
    let start = || LabSpec::new(&cache).writable(&cache).start();
    match args {
        [verb, images @ ..] if verb == "assets" => build_assets(&cache, images),
        [verb, program, args @ ..] if (verb == "run" || verb == "around") && skep_vmm::check_kvm().is_ok() => {
            run_here(Command::new(program).args(args))
        }
        [verb, program, args @ ..] if verb == "around" => {
            let lab = start()?;
            run_here(Command::new(program).args(args).env(SOCKET_VARIABLE, lab.socket()))
        }
        [verb, program, args @ ..] if verb == "run" => {
            let lab = match env::var_os(SOCKET_VARIABLE) {
                Some(socket) => Lab::join(socket.as_ref())?.ok_or("the lab died before this test")?,
                None => start()?,
            };
            // The caller's own home is read-only there.
            let fresh_home = ["-c", r#"HOME=$(mktemp -d) exec "$@""#, "sh"].map(OsString::from);
            Ok(lab.run(&Job::new("sh").args(fresh_home).args([program]).args(args))?)
        }
        _ => Err("usage: skep-lab run CMD… | around CMD… | assets [IMAGE…]".into()),
    }
}

fn run_here(command: &mut Command) -> Outcome {
    Ok(command.status()?.code().map_or(125, |code| code as u8))
}

fn build_assets(cache: &Path, images: &[OsString]) -> Outcome {
    let mut recipes = vec![Recipe::lab_kernel(), Recipe::image(BASE_IMAGE)?, Recipe::kernel()];
    for name in images {
        recipes.push(Recipe::image(&name.to_string_lossy())?);
    }
    for recipe in recipes {
        let mut shown = String::new();
        Assets::new(cache).ensure(&recipe, |progress| {
            if shown != progress.step {
                progress.step.clone_into(&mut shown);
                eprintln!("skep-lab: {}: {shown}", recipe.title());
            }
        })?;
    }
    Ok(0)
}
