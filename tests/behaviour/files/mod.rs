//! Loading and exporting files.

pub mod dialects;
mod formats;
mod loads;
mod output_files;
mod readings;
