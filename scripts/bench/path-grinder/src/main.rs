//! Usage: path-grinder PREFIX BITS COUNT
//!
//! Prints the first COUNT numbers for which SHA-256 of the hex PREFIX and the number, as eight
//! little-endian bytes, starts with so many zero BITS. Python would take ten times as long.

use std::{env, error::Error};

use sha2::{Digest, Sha256};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [prefix, bits, count] = &arguments[..] else {
        return Err("usage: path-grinder PREFIX BITS COUNT".into());
    };
    let (prefix, bits): (_, u32) = (hex::decode(prefix)?, bits.parse()?);
    let mut key = [&prefix[..], &[0; 8]].concat();
    let is_crowded = |number: &u64| {
        key[prefix.len()..].copy_from_slice(&number.to_le_bytes());
        let path = Sha256::digest(&key);
        u32::from_be_bytes([path[0], path[1], path[2], path[3]]).leading_zeros() >= bits
    };
    for number in (0..).filter(is_crowded).take(count.parse()?) {
        println!("{number}");
    }
    Ok(())
}
