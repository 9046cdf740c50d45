//! Runs [`ferryline_fuzz::cursors`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::cursors(input);
});
