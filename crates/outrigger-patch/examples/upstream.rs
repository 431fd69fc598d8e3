//! `cargo xtask check-upstream`: checks a release of Wasmtime and Cranelift against the code that we mirror.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Error, Result, bail};
use outrigger_patch::{Release, review};

const REVIEWED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/upstream/reviewed.txt");

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [release] => check(release.parse().map_err(Error::msg)?, false),
        [release, option] if option == "--accept" => check(release.parse().map_err(Error::msg)?, true),
        _ => bail!("usage: upstream RELEASE [--accept]"),
    }
}

fn check(release: Release, accepts: bool) -> Result<()> {
    let differences = review(tempfile::tempdir()?.path(), release)?;
    if differences.is_empty() {
        println!("Every edit fits {release}, and all that we mirror is as in a reviewed release");
        return Ok(());
    }
    let mut reason = "";
    for (package, difference) in &differences {
        if difference.reason != reason {
            reason = difference.reason;
            println!("\n{reason}");
        }
        let place = difference.line.map_or(" no longer has".into(), |line| format!(":{line}"));
        println!("    {package}/{}{place} {}", difference.file, difference.item);
    }
    if !accepts {
        bail!("read these, adapt our code, and then follow docs/versions.md");
    }
    let mut records: BTreeSet<String> = fs::read_to_string(REVIEWED)?.lines().map(String::from).collect();
    records.extend(differences.into_iter().map(|(_, difference)| difference.record));
    Ok(fs::write(REVIEWED, records.into_iter().map(|record| record + "\n").collect::<String>())?)
}
