//! The `ferryline` command.

mod commands;
mod refs;
mod terminal;
