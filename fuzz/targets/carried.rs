//! Runs [`ferryline_fuzz::carried`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::carried(input);
});
