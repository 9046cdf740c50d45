//! Runs [`ferryline_fuzz::deltas`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::deltas(input);
});
