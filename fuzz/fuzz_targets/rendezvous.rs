//! What ranks tell each other at start-up.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| uet::fuzz_rendezvous(bytes));
