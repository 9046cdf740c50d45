//! What the process has to share out: memory, threads and time.

pub mod cache;
pub mod clock;
pub mod memory;
pub mod pacing;
pub mod result_size;
pub mod runtimes;
pub mod virtual_time;
