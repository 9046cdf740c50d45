//! Each kind of store, how it is configured, and what real ones do wrong.

mod conformance;
mod credentials;
mod faults;
mod twins;

use std::io;

use crate::support::wire::Exchange;

fn pass(mut exchange: Exchange, upstream: &str) -> io::Result<()> {
    let response = exchange.forward(upstream)?;
    exchange.send(&response)
}

/// Text that no file format makes smaller.
fn noise(bytes: usize) -> String {
    let letter = |_| char::from(rand::random_range(b'0'..=b'z'));
    (0..bytes).map(letter).collect()
}
