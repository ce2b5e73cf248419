//! `npm ci` and `cargo build` in the workspace, beside the same on the guest's own disk.
//!
//! The tools are real. The projects are made here, with all their dependencies, so that no
//! registry is measured.

use std::fs;

use serde_json::json;
use skep_assets::Assets;

use crate::install::Install;
use crate::rig::{Rig, Samples, Turn, output, turn};
use crate::running::Running;
use crate::{Error, Measure, Options, Report};

const NPM_CI: Measure = Measure::lower("npm-ci", "ms");
const CARGO_BUILD: Measure = Measure::lower("cargo-build", "ms");

/// The built-in image that has cargo.
const CARGO_IMAGE: &str = "test-clients";
const FILES_PER_PACKAGE: usize = 50;
/// There is one crate for this many of `--files`.
const FILES_PER_CRATE: usize = 1000;
const FUNCTIONS_PER_FILE: usize = 16;

/// Times both from nothing built, with warm caches.
pub fn run(options: &Options, report: &mut Report) -> Result<(), Error> {
    let rig = &Rig::new(options)?;
    let has_cargo = Assets::new(&options.cache).image(CARGO_IMAGE).is_ok();
    let mut image = String::new();
    if has_cargo {
        image = format!("--image {CARGO_IMAGE}");
    } else {
        report.note(format!(
            "cargo-build is left out; run `skep setup --image {CARGO_IMAGE}`"
        ));
    }

    options.progress("making the projects");
    write_npm_project(rig, options.files.div_ceil(FILES_PER_PACKAGE))?;
    write_cargo_project(rig, options.files.div_ceil(FILES_PER_CRATE))?;
    rig.commit_all("project")?;

    let installs = Install::all(rig)?;
    let places = installs.iter().map(|skep| (skep.subject, skep, ":"));
    let own_disk = (
        "guest-disk",
        &installs[0],
        "cp -r . /tmp/copy; cd /tmp/copy",
    );
    let mut turns: Vec<Turn> = Vec::new();
    for (subject, skep, enter) in places.chain([own_disk]) {
        let mut colony = skep.run(&format!("--repo project {image} -- sh -e"));
        let mut shell = Running::start(&mut colony)?;
        shell.time(enter)?;
        turns.push(turn(subject, move || build(&mut shell, has_cargo)));
    }
    rig.rounds("builds", report, turns)
}

fn build(shell: &mut Running, has_cargo: bool) -> Samples {
    shell.time("rm -rf node_modules target; sync")?;
    let install = "npm ci --offline --no-audit --no-fund --no-update-notifier; \
                   test -s node_modules/package-0/lib/0.js";
    let mut samples = vec![(NPM_CI, shell.time(install)?)];
    if has_cargo {
        samples.push((CARGO_BUILD, shell.time("cargo build --offline --quiet")?));
    }
    Ok(samples)
}

/// A project that depends on `count` tarballs, with its lock file.
fn write_npm_project(rig: &Rig, count: usize) -> Result<(), Error> {
    fs::create_dir_all(rig.path("package/lib"))?;
    fs::create_dir_all(rig.path("project/vendor"))?;
    for file in 0..FILES_PER_PACKAGE - 1 {
        let text = functions(|n| format!("exports.step{n} = (value) => value * {n} + {file};\n"));
        fs::write(rig.path(&format!("package/lib/{file}.js")), text)?;
    }

    let mut dependencies = json!({});
    let mut packages = json!({});
    for number in 0..count {
        let name = format!("package-{number}");
        let manifest = json!({ "name": name, "version": "1.0.0" });
        fs::write(rig.path("package/package.json"), manifest.to_string())?;
        output(&mut rig.command("tar", &format!("-czf project/vendor/{name}.tgz package")))?;

        let tarball = format!("file:vendor/{name}.tgz");
        packages[format!("node_modules/{name}")] =
            json!({ "version": "1.0.0", "resolved": tarball });
        dependencies[name] = tarball.into();
    }

    let manifest = json!({ "name": "project", "dependencies": dependencies });
    fs::write(rig.path("project/package.json"), manifest.to_string())?;
    packages[""] = manifest;
    let lock = json!({ "name": "project", "lockfileVersion": 3, "packages": packages });
    fs::write(rig.path("project/package-lock.json"), lock.to_string())?;
    Ok(())
}

/// A program that calls `count` libraries.
fn write_cargo_project(rig: &Rig, count: usize) -> Result<(), Error> {
    let write_crate = |folder: &str, manifest: String, file: &str, source: String| {
        let folder = rig.path("project").join(folder);
        fs::create_dir_all(folder.join("src"))?;
        fs::write(folder.join("Cargo.toml"), manifest)?;
        fs::write(folder.join("src").join(file), source)
    };
    let package =
        |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");

    let mut manifest = package("program") + "[dependencies]\n";
    let mut calls = String::new();
    for number in 0..count {
        let name = format!("part{number}");
        let source =
            functions(|n| format!("pub fn step{n}(value: u64) -> u64 {{ value + {n} }}\n"));
        write_crate(&name, package(&name), "lib.rs", source)?;
        manifest += &format!("{name} = {{ path = '{name}' }}\n");
        calls += &format!("println!(\"{{}}\", {name}::step1(1));\n");
    }
    write_crate(
        "",
        manifest,
        "main.rs",
        format!("fn main() {{\n{calls}}}\n"),
    )?;
    Ok(())
}

fn functions(write: impl Fn(usize) -> String) -> String {
    (0..FUNCTIONS_PER_FILE).map(write).collect()
}
