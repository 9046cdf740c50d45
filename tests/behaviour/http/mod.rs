//! The real `ferryline serve`, over a real socket.

mod access;
pub mod client;
mod encodings;
mod errors;
mod files;
mod heavy_reads;
mod lancedb;
mod leaks;
mod lifecycle;
mod limits;
mod monitoring;
mod operating;
mod routes;
mod shortages;
mod soak;
