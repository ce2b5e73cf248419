//! The `skep` command.

fn main() -> std::process::ExitCode {
    skep::main()
}
