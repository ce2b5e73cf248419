//! Boots a VM, shares the current folder, runs a command and reads its output: `boot KERNEL IMAGE`.

use skep_guest::{AGENT_PORT, BOOT_PORT, Boot, Command};
use skep_vmm::{Share, VmSpec};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    skep_vmm::run_helper_if_asked();
    let [_, kernel, image] = &Vec::from_iter(std::env::args())[..] else { return Err("give KERNEL IMAGE".into()) };

    let spec = VmSpec::new(kernel, image).initramfs(skep_guest::initramfs()).listen(BOOT_PORT);
    let mut vm = spec.share(Share::read_only("here", ".")).start()?;
    let parked = vm.take_listener(BOOT_PORT).ok_or("no listener")?.accept()?;
    let guest = Boot::new().mount_read_only("here", "/src").send(parked, std::time::Duration::from_secs(300))?;

    let output = guest.output(vm.connect(AGENT_PORT)?, &Command::new("ls").args(["-m", "/src"]))?;
    println!("ls {}: {}", output.outcome, output.stdout.trim_ascii().escape_ascii());
    Ok(()) // Dropping `vm` stops and reaps it.
}
