//! Runs [`ferryline_fuzz::requests`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::requests(input);
});
