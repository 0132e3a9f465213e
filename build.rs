//! Records where a prebuilt RocksDB lives, so that the binary runs with no environment variable set.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(folder) = std::env::var("ROCKSDB_LIB_DIR") {
        // scripts/install puts a copy in the first place.
        println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib/quorate:{folder}");
    }
}
