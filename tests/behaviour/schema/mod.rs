//! Changing a schema.

pub mod changes;
mod columns;
mod races;
mod rules;
