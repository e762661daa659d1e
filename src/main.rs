use std::process::ExitCode;

// The system allocator hands read buffers back to the kernel, and pays page faults to get them again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    boostermq::cli::main()
}
