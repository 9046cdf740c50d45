//! Writers that keep a branch busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Handle, insert};

/// 64 closed-loop writers, each of which keeps inserting people.
pub struct Crowd {
    stop: Arc<AtomicBool>,
    writers: Vec<JoinHandle<u64>>,
    /// The first writer's count, which is at most the number of commits.
    rounds: watch::Receiver<u64>,
}

impl Crowd {
    pub async fn start(handle: &Handle) -> Self {
        let (stop, (counter, rounds)) = (Arc::new(AtomicBool::new(false)), watch::channel(0));
        let crowd: u32 = rand::random();
        let writer = |number| {
            let (main, stop, counter) = (handle.main.clone(), stop.clone(), counter.clone());
            tokio::spawn(async move {
                let mut written = 0;
                while !stop.load(Ordering::Relaxed) {
                    main.write(insert(format!("w{crowd}-{number}-{written}")))
                        .await
                        .unwrap();
                    written += 1;
                    counter.send_modify(|rounds| *rounds += u64::from(number == 0));
                }
                written
            })
        };
        let writers = (0..64).map(writer).collect();
        let mut crowd = Self {
            stop,
            writers,
            rounds,
        };
        crowd.write_on(3).await;
        crowd
    }

    pub async fn write_on(&mut self, rounds: u64) {
        let goal = *self.rounds.borrow() + rounds;
        self.rounds
            .wait_for(|rounds| *rounds >= goal)
            .await
            .unwrap();
    }

    /// How many people it has inserted.
    pub async fn stop(mut self) -> u64 {
        self.write_on(2).await;
        self.stop.store(true, Ordering::Relaxed);
        try_join_all(self.writers).await.unwrap().iter().sum()
    }
}
