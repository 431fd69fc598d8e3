//! The build script that Outrigger's libraries share. Not a stable interface.
//!
//! | It gives a library | Meaning |
//! |---|---|
//! | `OUT_DIR/sources.rs` | `SOURCES`, for the patcher to write out, and `SOURCE_HASH`, for fingerprints |
//! | `cfg(cranelift_N)` | The series is 0.N or later. A package names it in its version, as in `0.1.0+cranelift.136` |
//! | `cfg(patched)` | `outrigger patch` has opened the Cranelift that it depends on |
//! | `cfg(patched_x64)`, `cfg(patched_aarch64)` | That Cranelift has this target |

use std::fmt::Write;
use std::hash::Hasher;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The minor versions of Cranelift that the libraries build with. The first is the default.
pub const SERIES: RangeInclusive<u32> = 135..=139;

/// The series of Wasmtime that the patches fit. Those of Cranelift have run in step with them.
pub const WASMTIME: [u32; 3] = [48, 51, 52];
pub const CRANELIFT_AHEAD_BY: u32 = 87;

/// This crate's files, as `(path, text)`, for the patcher to write out.
pub static SOURCES: &[(&str, &str)] = &[("src/lib.rs", include_str!("lib.rs"))];

pub fn run() -> io::Result<()> {
    let version = env::var("CARGO_PKG_VERSION").expect("cargo sets the version");
    let series = match version.split_once("+cranelift.") {
        Some((_, minor)) => minor.parse().map_err(io::Error::other)?,
        None => *SERIES.start(),
    };
    println!("cargo::rustc-env=OUTRIGGER_SERIES=0.{series}.");
    for minor in SERIES {
        configure(&format!("cranelift_{minor}"), series >= minor);
    }

    // A patched Cranelift's build script lists its targets for the crates that depend on it.
    let targets = env::var("DEP_OUTRIGGER_DOORS_TARGETS").unwrap_or_default();
    let (has_x64, has_aarch64) = (targets.contains("x86"), targets.contains("arm64"));
    configure("patched", has_x64 || has_aarch64);
    configure("patched_x64", has_x64);
    configure("patched_aarch64", has_aarch64);
    list_sources()
}

fn configure(name: &str, is_set: bool) {
    println!("cargo::rustc-check-cfg=cfg({name})");
    if is_set {
        println!("cargo::rustc-cfg={name}");
    }
}

fn list_sources() -> io::Result<()> {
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
    let mut code = String::from("#[doc(hidden)]\npub static SOURCES: &[(&str, &str)] = &[\n");
    for file in &files {
        hasher.write(file.as_bytes());
        hasher.write(&fs::read(file)?);
        writeln!(code, r#"({file:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {file:?}))),"#).unwrap();
    }
    writeln!(code, "];\n#[doc(hidden)]\npub const SOURCE_HASH: u64 = {:#x};", hasher.finish()).unwrap();

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("sources.rs"), code)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
