//! The `ferryline` command: a thin front over the library.

mod cli;

/// glibc keeps what each of many threads has once used, which would outgrow the memory budget.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
