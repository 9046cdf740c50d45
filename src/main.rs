//! The `ferryline` command: a thin front over the library.

mod cli;

/// glibc keeps what each of many threads has once used, which would outgrow the memory budget.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    return_freed_memory_soon();
    cli::main()
}

/// By default mimalloc keeps freed memory for a second, which under load is hundreds of MiB.
#[allow(unsafe_code)]
fn return_freed_memory_soon() {
    /// `mi_option_purge_delay`, which the pinned binding does not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    const MILLISECONDS: std::ffi::c_long = 10;
    // SAFETY: the option exists, and no other thread is running yet.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, MILLISECONDS) }
}
