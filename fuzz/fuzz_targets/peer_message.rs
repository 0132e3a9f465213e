#![no_main]

libfuzzer_sys::fuzz_target!(init: quorate::fuzz::seed_corpus("peer_message"), |bytes: &[u8]| quorate::fuzz::peer_message(bytes));
