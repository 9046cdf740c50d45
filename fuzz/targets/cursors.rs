//! Runs [`ferryline_fuzz::cursors`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| _ = ferryline_fuzz::cursors(input));
