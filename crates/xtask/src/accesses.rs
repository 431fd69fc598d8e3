//! Counts the loads and stores in the CLIF that Wasmtime lowers, without the memory pass and with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::commands::{run, target_dir};

pub(crate) fn print_table(wasmtime: &Path, modules: &[PathBuf]) -> Result<()> {
    println!(
        "| Module | Loads | Stores | x86_64: loads removed | stores removed | aarch64: loads removed | stores removed |"
    );
    println!("|---|---|---|---|---|---|---|");
    for module in modules {
        let mut columns = Vec::new();
        for target in ["x86_64", "aarch64"] {
            let (before, after) = (
                count(wasmtime, module, target, "on+no-backend+no-memory")?,
                count(wasmtime, module, target, "on+no-backend")?,
            );
            columns.extend(before.into_iter().filter(|_| target == "x86_64"));
            columns.extend([before[0] - after[0], before[1] - after[1]]);
        }
        let columns: Vec<String> = columns.iter().map(i64::to_string).collect();
        println!("| {} | {} |", module.file_stem().unwrap_or_default().display(), columns.join(" | "));
    }
    Ok(())
}

/// Loads, then stores, in the module's own functions.
fn count(wasmtime: &Path, module: &Path, target: &str, spec: &str) -> Result<[i64; 2]> {
    let folder = target_dir().join("accesses");
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    let options = [format!("--target={target}-unknown-linux-gnu"), format!("-Ccranelift-outrigger={spec}")];
    let mut command = Command::new(wasmtime);
    command.arg("compile").args(options).arg("--emit-clif").arg(&folder).arg("-o").arg(folder.join("out.cwasm"));
    run(command.arg(module))?;
    let mut counts = [0; 2];
    for entry in fs::read_dir(&folder)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with("wasm[0]--function") {
            continue;
        }
        // Global values are written like loads, but only instructions carry a source location.
        for line in fs::read_to_string(entry.path())?.lines().filter(|line| line.starts_with('@')) {
            let opcode =
                line.split_once(" = ").filter(|(results, _)| !results.contains(';')).map_or(line, |(_, rest)| rest);
            let opcode = opcode.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or("");
            for (count, kind) in counts.iter_mut().zip(["load", "store"]) {
                *count += i64::from(opcode.contains(kind));
            }
        }
    }
    Ok(counts)
}
