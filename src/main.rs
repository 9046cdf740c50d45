//! The `ferryline` command: a thin front over the library.

/// glibc keeps what each of many threads has once used, which would outgrow the memory budget.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ferryline::run_command(std::env::args_os().collect())
}
