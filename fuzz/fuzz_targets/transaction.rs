#![no_main]

libfuzzer_sys::fuzz_target!(init: quorate::fuzz::seed_corpus("transaction"), |bytes: &[u8]| quorate::fuzz::transaction(bytes));
