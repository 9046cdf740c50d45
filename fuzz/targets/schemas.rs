//! Runs [`ferryline_fuzz::schemas`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::schemas(input);
});
