//! Reading rows by key, and through stock Lance.

mod large_tables;
mod lookups;
pub mod stock_lance;
