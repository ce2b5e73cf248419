//! Builds the kernel, pulls an OCI image, boots that and forks the VM: `oci CACHE IMAGE`.

use std::path::Path;
use std::time::Duration;

use skep_assets::{Assets, Recipe};
use skep_guest::{AGENT_PORT, BOOT_PORT, Boot, Command};
use skep_image::{Cache, Registry};
use skep_vmm::{Vm, VmSpec};

/// The most that the image may unpack to.
const MAX_SIZE: u64 = 8 << 30;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    skep_vmm::run_helper_if_asked();
    let [_, cache, name] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give CACHE IMAGE".into());
    };

    // Each of these is done once, and then found in the cache.
    let assets = Assets::new(cache);
    assets.ensure(&Recipe::kernel(), |now| {
        eprintln!("{}% {}", now.percent, now.step)
    })?;
    let kernel = assets.kernel()?;
    let registry = Registry::new(&name.parse()?, || Ok(None))?;
    let images = Cache::new(Path::new(cache).join("images"));
    let image = images.add(&registry, MAX_SIZE, &mut |_, _| ())?;

    let spec = || VmSpec::new(&kernel, &image.file).initramfs(skep_guest::initramfs());
    let mut parent = spec().allow_snapshots().listen(BOOT_PORT).start()?;
    let listener = parent.take_listener(BOOT_PORT).ok_or("no listener")?;
    let guest = Boot::new().send(listener.accept()?, Duration::from_secs(300))?;
    let run = |vm: &Vm, script: &str| -> Result<(), Box<dyn std::error::Error>> {
        let mut command = Command::new("sh").args(["-c", script]);
        for (name, value) in &image.environment {
            command = command.env(name, value);
        }
        let output = guest.output(vm.connect(AGENT_PORT)?, &command)?;
        println!("{}", output.stdout.trim_ascii().escape_ascii());
        Ok(())
    };

    run(&parent, "echo booted with $PATH; echo before > /tmp/seen")?;
    let child = parent.fork(spec())?;
    run(
        &child,
        "echo after >> /tmp/seen; echo child: $(cat /tmp/seen)",
    )?;
    run(&parent, "echo parent: $(cat /tmp/seen)")
}
