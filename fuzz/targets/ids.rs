//! Runs [`ferryline_fuzz::ids`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::ids(input);
});
