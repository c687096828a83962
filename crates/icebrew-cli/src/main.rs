use std::process::ExitCode;

/// Parsing allocates on every core at once, which the system's allocator serves more slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    icebrew_cli::main_with(Default::default())
}
