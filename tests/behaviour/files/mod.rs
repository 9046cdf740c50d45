//! Loading and exporting files.

pub mod dialects;
mod folders;
mod formats;
mod large_loads;
mod loads;
mod output_files;
mod producers;
mod readings;
