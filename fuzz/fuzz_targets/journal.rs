#![no_main]

libfuzzer_sys::fuzz_target!(init: quorate::fuzz::seed_corpus("journal"), |bytes: &[u8]| quorate::fuzz::journal(bytes));
