//! The VMM and the share server, as a program of their own. `skep` can be both, but this starts
//! sooner and takes a fraction of the memory, so `skep` uses it if the two lie side by side.

fn main() -> std::process::ExitCode {
    skep_vmm::run_helper_if_asked();
    eprintln!("skep starts this program itself; run `skep`");
    std::process::ExitCode::from(2)
}
