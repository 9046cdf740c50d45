//! Runs [`ferryline_fuzz::envelopes`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ferryline_fuzz::envelopes(input);
});
