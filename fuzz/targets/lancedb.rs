//! Runs [`ferryline_fuzz::lancedb`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::lancedb(input);
});
