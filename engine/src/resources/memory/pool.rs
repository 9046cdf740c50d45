//! A number of bytes that work takes shares of, and gives back.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferryline_protocol::{Error, ErrorCode, Result};
use futures::future::select_all;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::telemetry::MEMORY_REFUSALS;

/// A holder of no more than this may use a pool's headroom.
const SMALL: usize = 1 << 20;
/// So little is not worth failing for, where there is no way to wait.
const TINY: usize = 256 << 10;
/// Memory that work could do without is given only until this share of a pool is in use.
const SHARE_OF_SPARE: usize = 4;
/// Whoever waits holds a share already, so waiting longer could only keep others waiting too.
const PATIENCE: Duration = Duration::from_secs(2);
/// Work that has not begun is in nobody's way, and an answer under way cannot be refused cleanly.
const LONG_PATIENCE: Duration = Duration::from_secs(15);

/// A limit on the bytes that its holders have together.
pub struct Pool {
    /// The setting that makes it larger.
    setting: &'static str,
    limit: usize,
    /// The part of the limit that large holders leave to small ones.
    headroom: usize,
    used: AtomicUsize,
    gauge: metrics::Gauge,
    parent: Option<Arc<Pool>>,
    freed: Notify,
    waiters: watch::Sender<usize>,
}

/// A share of a pool, until it is dropped.
pub struct Held {
    pool: Arc<Pool>,
    bytes: AtomicUsize,
    /// What it has of a second pool, which serves while the first is full.
    reserve: OnceLock<Box<Held>>,
}

impl Pool {
    /// A pool with no headroom and no parent. `gauge` shows what is in use.
    pub fn new(setting: &'static str, limit: usize, gauge: metrics::Gauge) -> Self {
        Self {
            setting,
            limit,
            headroom: 0,
            used: AtomicUsize::new(0),
            gauge,
            parent: None,
            freed: Notify::new(),
            waiters: watch::Sender::new(0),
        }
    }

    /// What is taken from this pool counts in `parent` too.
    pub fn within(self, parent: &Arc<Self>) -> Self {
        let parent = Some(parent.clone());
        Self { parent, ..self }
    }

    pub(super) fn with_headroom(self, headroom: usize) -> Self {
        Self { headroom, ..self }
    }

    /// An empty share.
    pub fn hold(self: &Arc<Self>) -> Held {
        Held {
            pool: self.clone(),
            bytes: AtomicUsize::new(0),
            reserve: OnceLock::new(),
        }
    }

    /// Resolves while somebody waits for room here, or in a parent.
    pub async fn crowded(&self) {
        let crowded = async |mut waiters: watch::Receiver<usize>| {
            waiters.wait_for(|count| *count > 0).await.ok();
        };
        select_all(
            self.chain()
                .map(|pool| Box::pin(crowded(pool.waiters.subscribe()))),
        )
        .await;
    }

    /// Resolves once no more is in use than the limit, which only [`Held::overdraw`] can pass.
    pub async fn within_limit(&self) {
        self.falls_to(self.limit).await;
    }

    async fn falls_to(&self, bytes: usize) {
        while self.used.load(SeqCst) > bytes {
            let freed = self.freed.notified();
            if self.used.load(SeqCst) > bytes {
                freed.await;
            }
        }
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |pool| pool.parent.as_deref())
    }

    /// The most that may be in use once a holder has grown to `total`.
    fn ceiling(&self, total: usize) -> usize {
        self.limit - if total > SMALL { self.headroom } else { 0 }
    }

    /// Fails with the pool that has no room.
    fn try_add(&self, bytes: usize, total: usize) -> Result<(), &Self> {
        let fits = |used: usize| {
            used.checked_add(bytes)
                .filter(|sum| *sum <= self.ceiling(total))
        };
        self.used
            .fetch_update(SeqCst, SeqCst, fits)
            .map_err(|_| self)?;
        if let Some(Err(full)) = self
            .parent
            .as_ref()
            .map(|parent| parent.try_add(bytes, total))
        {
            self.used.fetch_sub(bytes, SeqCst);
            return Err(full);
        }
        self.gauge.increment(bytes as f64);
        Ok(())
    }

    /// Fails if a holder could not have `total` even with the pools to itself.
    fn require_possible(&self, total: usize) -> Result<()> {
        let Some(pool) = self.chain().find(|pool| total > pool.ceiling(total)) else {
            return Ok(());
        };
        let message = format!(
            "the work needs over {} bytes of memory",
            pool.ceiling(total)
        );
        let hint = format!(
            "work on fewer rows or smaller values, or raise {}",
            pool.setting
        );
        Err(Error::new(ErrorCode::TooLarge, message).with_hint(hint))
    }

    fn overloaded(&self) -> Error {
        metrics::counter!(MEMORY_REFUSALS).increment(1);
        let message = format!("other work holds the memory that {} allows", self.setting);
        Error::new(ErrorCode::Overloaded, message)
    }
}

/// Counts as a waiter of a pool while it lives.
struct Waiter<'a>(&'a Pool);

impl<'a> Waiter<'a> {
    fn of(pool: &'a Pool) -> Self {
        pool.waiters.send_modify(|count| *count += 1);
        Self(pool)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiters.send_modify(|count| *count -= 1);
    }
}

impl Held {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst) + self.reserve.get().map_or(0, |reserve| reserve.bytes())
    }

    /// From now on it takes from `reserve` what its own pool has no room for.
    pub fn fall_back_on(&self, reserve: &Arc<Pool>) {
        self.reserve.get_or_init(|| Box::new(reserve.hold()));
    }

    /// Grows at once, or fails: with `too_large` if it could never fit, and else with `overloaded`.
    pub fn try_grow(&self, bytes: usize) -> Result<()> {
        match self.attempt(bytes)? {
            Err(_) if self.bytes() + bytes <= TINY => self.overdraw(bytes),
            attempt => attempt.map_err(Pool::overloaded)?,
        }
        Ok(())
    }

    /// The same, after a short wait for room.
    pub async fn grow(&self, bytes: usize) -> Result<()> {
        let patience = self.reserve.get().map_or(PATIENCE, |_| LONG_PATIENCE);
        let deadline = Instant::now() + patience;
        while let Err(full) = self.attempt(bytes)? {
            let (_waiter, freed) = (Waiter::of(full), pin!(full.freed.notified()));
            if self.attempt(bytes)?.is_ok() {
                break;
            }
            if timeout_at(deadline, freed).await.is_err() || Instant::now() >= deadline {
                return self.attempt(bytes)?.map_err(Pool::overloaded);
            }
        }
        Ok(())
    }

    /// The same for work that is about to begin, and may grow further. If it is large, it waits
    /// until half the pool is free, so that newcomers do not take what running work will need.
    pub async fn admit(&self, bytes: usize) -> Result<()> {
        let (pool, total) = (&*self.pool, self.bytes().saturating_add(bytes));
        pool.require_possible(total)?;
        if self.bytes() <= SMALL && total > SMALL {
            let room = pool.falls_to(pool.limit / 2);
            (timeout(LONG_PATIENCE, room).await).map_err(|_| pool.overloaded())?;
        }
        self.grow(bytes).await
    }

    /// Grows by up to `bytes` that would only make the work faster, while the pool is mostly
    /// free. Returns how many it got.
    pub fn take_spare(&self, bytes: usize) -> usize {
        let spare = (self.pool.limit / SHARE_OF_SPARE).saturating_sub(self.pool.used.load(SeqCst));
        let bytes = bytes.min(spare);
        match self.attempt(bytes) {
            Ok(Ok(())) => bytes,
            _ => 0,
        }
    }

    /// Grows to a size, unless it has that already.
    pub async fn reach(&self, bytes: usize) -> Result<()> {
        self.grow(bytes.saturating_sub(self.bytes())).await
    }

    /// Shrinks or [grows](Self::grow) to a size.
    pub async fn resize(&self, bytes: usize) -> Result<()> {
        let held = self.bytes();
        self.shrink(held.saturating_sub(bytes));
        self.grow(bytes.saturating_sub(held)).await
    }

    /// Grows whatever the limit, by memory that is allocated already.
    pub fn overdraw(&self, bytes: usize) {
        for pool in self.pool.chain() {
            pool.used.fetch_add(bytes, SeqCst);
            pool.gauge.increment(bytes as f64);
        }
        self.bytes.fetch_add(bytes, SeqCst);
    }

    /// Gives back some of what it holds.
    pub fn shrink(&self, bytes: usize) {
        let repaid = self
            .reserve
            .get()
            .map_or(0, |reserve| reserve.release(bytes));
        self.release(bytes - repaid);
    }

    /// Gives back at most `bytes` to its own pool, and returns how many.
    fn release(&self, bytes: usize) -> usize {
        let less = |held: usize| Some(held.saturating_sub(bytes));
        let bytes = bytes.min(self.bytes.fetch_update(SeqCst, SeqCst, less).unwrap_or(0));
        if bytes == 0 {
            return 0;
        }
        for pool in self.pool.chain() {
            pool.used.fetch_sub(bytes, SeqCst);
            pool.gauge.decrement(bytes as f64);
            pool.freed.notify_waiters();
        }
        bytes
    }

    fn attempt(&self, bytes: usize) -> Result<Result<(), &Pool>> {
        if bytes == 0 {
            return Ok(Ok(()));
        }
        let total = self.bytes().saturating_add(bytes);
        self.pool.require_possible(total)?;
        let added = self.pool.try_add(bytes, total);
        let added = added.map(|()| _ = self.bytes.fetch_add(bytes, SeqCst));
        let lends = |reserve: &Held| matches!(reserve.attempt(bytes), Ok(Ok(())));
        Ok(added.or_else(|full| match self.reserve.get() {
            Some(reserve) if lends(reserve) => Ok(()),
            _ => Err(full),
        }))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.shrink(self.bytes());
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {}", self.bytes(), self.pool.setting)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn pool(setting: &'static str, mebibytes: usize) -> Pool {
        Pool::new(setting, mebibytes << 20, metrics::Gauge::noop())
    }

    fn refusal(held: &Held, mebibytes: usize) -> Option<ErrorCode> {
        held.try_grow(mebibytes << 20)
            .err()
            .map(|error| error.code())
    }

    #[test]
    fn what_could_never_fit_is_too_large_and_a_small_holder_gets_the_headroom() {
        let parent = Arc::new(pool("parent", 16).with_headroom(2 << 20));
        let child = Arc::new(pool("child", 8).within(&parent));
        let (large, other, small) = (parent.hold(), child.hold(), child.hold());
        assert_eq!(refusal(&other, 9), Some(ErrorCode::TooLarge));
        assert_eq!(refusal(&large, 15), Some(ErrorCode::TooLarge));
        assert_eq!(refusal(&large, 14), None);
        assert_eq!(refusal(&other, 2), Some(ErrorCode::Overloaded));
        assert_eq!(refusal(&small, 1), None);
        drop((large, small));
        assert_eq!(refusal(&other, 8), None);
    }

    #[test]
    fn spare_memory_is_given_only_while_the_pool_is_mostly_free_and_its_parent_has_room() {
        let parent = Arc::new(pool("parent", 16));
        let child = Arc::new(pool("child", 16).within(&parent));
        let (first, second, other) = (child.hold(), child.hold(), parent.hold());
        assert_eq!(first.take_spare(3 << 20), 3 << 20);
        assert_eq!(second.take_spare(3 << 20), 1 << 20);
        assert_eq!(second.take_spare(3 << 20), 0);
        drop(first);
        other.overdraw(14 << 20);
        assert_eq!((second.take_spare(3 << 20), second.bytes()), (0, 1 << 20));
    }

    #[tokio::test(start_paused = true)]
    async fn large_work_begins_only_while_half_is_free_and_running_work_takes_the_rest() {
        let pool = Arc::new(pool("pool", 16));
        let (running, late) = (pool.hold(), pool.hold());
        running.admit(9 << 20).await.unwrap();
        assert_eq!(
            late.admit(2 << 20).await.unwrap_err().code(),
            ErrorCode::Overloaded
        );
        late.admit(1 << 20).await.unwrap();
        running.admit(6 << 20).await.unwrap();
        tokio::join!(late.admit(2 << 20), async { drop(running) })
            .0
            .unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_has_a_reserve_outlasts_a_holder_that_others_give_up_on() {
        let (pool, reserve) = (Arc::new(pool("pool", 4)), Arc::new(pool("reserve", 1)));
        let (holder, hasty, patient) = (pool.hold(), pool.hold(), pool.hold());
        patient.fall_back_on(&reserve);
        holder.overdraw(4 << 20);
        let give_up = hasty.reach(2 << 20).inspect(|_| drop(holder));
        let (hasty, patient) = tokio::join!(give_up, patient.reach(2 << 20));
        assert_eq!(hasty.unwrap_err().code(), ErrorCode::Overloaded);
        patient.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_is_seen_from_below_and_gets_what_is_given_back() {
        let parent = Arc::new(pool("parent", 4));
        let child = pool("child", 4).within(&parent);
        let (holder, waiter) = (parent.hold(), parent.hold());
        holder.overdraw(5 << 20);
        assert!(child.crowded().now_or_never().is_none());
        assert!(parent.within_limit().now_or_never().is_none());
        assert_eq!(
            waiter.grow(1).await.unwrap_err().code(),
            ErrorCode::Overloaded
        );
        let give_way = child.crowded().map(|()| drop(holder));
        tokio::join!(waiter.grow(4 << 20), give_way, parent.within_limit())
            .0
            .unwrap();
    }
}
