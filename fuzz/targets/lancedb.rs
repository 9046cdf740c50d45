//! Runs [`ferryline_fuzz::lancedb`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(init: ferryline_fuzz::allow_caught_panics(), |input: &[u8]| {
    ferryline_fuzz::lancedb(input);
});
