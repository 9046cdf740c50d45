//! Changing a schema.

pub mod changes;
mod columns;
mod edits;
mod races;
mod rules;
