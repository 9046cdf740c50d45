//! A branch at one commit: its catalog, and the open store that it is read through.

pub mod catalog;
pub mod commits;
pub mod engine;
pub mod snapshot;
