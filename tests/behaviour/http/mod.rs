//! The real `ferryline serve`, over a real socket.

mod access;
pub mod client;
mod errors;
mod files;
mod leaks;
mod lifecycle;
mod limits;
mod monitoring;
mod routes;
