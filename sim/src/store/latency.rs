//! A fixed delay on every request.

use std::time::Duration;

use async_trait::async_trait;
use object_store::Result;

use super::{Interceptor, Request};

/// Adds this much to each round trip. Timers round it up to the next millisecond.
#[derive(Debug, Clone, Copy)]
pub struct Latency(pub Duration);

#[async_trait]
impl Interceptor for Latency {
    // All of the delay comes first. Two half delays would be rounded up twice.
    async fn before(&self, _: &Request) -> Result<()> {
        if !self.0.is_zero() {
            tokio::time::sleep(self.0).await;
        }
        Ok(())
    }

    async fn after(&self, _: &Request) -> Result<()> {
        Ok(())
    }
}
