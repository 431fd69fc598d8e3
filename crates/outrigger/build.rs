//! Hashes this crate's sources for `Outrigger::fingerprint`, and lists them for the `sources` feature.

use std::fmt::Write;
use std::hash::Hasher;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let mut files = vec![String::from("build.rs")];
    let mut folders = vec![String::from("src")];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let path = format!("{folder}/{}", entry?.file_name().display());
            if Path::new(&path).is_dir() {
                folders.push(path);
            } else if path.ends_with(".rs") || path.ends_with(".txt") {
                files.push(path);
            }
        }
    }
    files.sort();

    // The standard library's hashers may change between Rust releases, and fingerprints must not.
    let mut hasher = fnv::FnvHasher::default();
    let mut list = String::from("&[\n");
    for file in &files {
        hasher.write(file.as_bytes());
        hasher.write(&fs::read(file)?);
        writeln!(list, r#"({file:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?}))),"#).unwrap();
    }
    list.push(']');

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("sources.rs"), list)?;
    println!("cargo::rustc-env=OUTRIGGER_SOURCE_HASH={:016x}", hasher.finish());
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
