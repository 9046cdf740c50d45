//! The one thread and the virtual clock of a simulation that replays.

use actix::System;
use ferryline_protocol::{Error, Result};
use tokio::sync::oneshot;

use crate::runtime::threads::no_threads;

/// What a main thread has.
const SIMULATION_STACK_BYTES: usize = 8 << 20;

/// Runs a simulation on a thread of its own, whose clock jumps whenever every task waits.
pub async fn simulate<T: Send + 'static, F: Future<Output = Result<T>>>(
    simulation: impl FnOnce() -> F + Send + 'static,
) -> Result<T> {
    let (mut sender, ended) = oneshot::channel();
    let run = move || {
        ferryline_engine::use_virtual_time_on_this_thread();
        let runner = System::with_tokio_rt(|| {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder
                .enable_time()
                .start_paused(true)
                .build()
                .expect("it needs nothing of the system")
        });
        let ending = runner.block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => None,
                result = Box::pin(simulation()) => Some(result),
            }
        });
        drop(runner);
        ending.map(|result| sender.send(result))
    };
    let thread = std::thread::Builder::new().name("ferryline-sim".to_owned());
    thread
        .stack_size(SIMULATION_STACK_BYTES)
        .spawn(run)
        .map_err(no_threads)?;
    ended.await.map_err(Error::internal)?
}
