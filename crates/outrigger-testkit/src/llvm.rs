//! LLVM 22's tools, as a second opinion and as the peer to compare with.

use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};
use outrigger_exec::Machine;

use crate::machine_code::Listing;

fn tool(name: &str, machine: &Machine, options: &[&str], input: &str) -> Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    let triple = format!("-{}triple={machine}-linux-gnu", if name == "llvm-mc-22" { "" } else { "m" });
    let output = Command::new(name).arg(triple).args(options).stdin(file).output();
    let output = output.with_context(|| format!("cannot run {name}; `cargo xtask test` installs it"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

fn features(machine: &Machine) -> &'static str {
    if machine.is_x64() { "-mattr=" } else { "-mattr=+dotprod" }
}

fn text_section(object: &[u8]) -> Result<Vec<u8>> {
    Ok(object::File::parse(object)?.section_by_name(".text").context("there is no code")?.data()?.into())
}

pub fn assemble(machine: &Machine, text: &str) -> Result<Vec<u8>> {
    text_section(&tool("llvm-mc-22", machine, &[features(machine), "-filetype=obj"], text)?)
}

/// One line for each instruction that LLVM can read.
pub fn disassemble(machine: &Machine, code: &[u8]) -> Result<Vec<String>> {
    let bytes: String = code.iter().map(|byte| format!("{byte:#x} ")).collect();
    let text = String::from_utf8(tool("llvm-mc-22", machine, &[features(machine), "-disassemble"], &bytes)?)?;
    Ok(text.lines().map(|line| line.trim().replace('\t', " ")).collect())
}

/// `llc -O2`'s assembly text. x86_64 is always `x86-64-v3`.
pub fn compile(machine: &Machine, cpu: &str, module: &str) -> Result<String> {
    let cpu = format!("-mcpu={}", if machine.is_x64() { "x86-64-v3" } else { cpu });
    Ok(String::from_utf8(tool("llc-22", machine, &[&cpu, "-O2", "-asm-verbose=false"], module)?)?)
}

pub fn combine_instructions(machine: &Machine, module: &str) -> Result<String> {
    Ok(String::from_utf8(tool("opt-22", machine, &["-passes=instcombine", "-S"], module)?)?)
}

/// What `llvm-mca` expects of a listing, in cycles.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// From the first instruction to the last result, divided by the runs. Each run is fed the registers of the last.
    pub latency: f64,
    /// Per run, were many independent runs to overlap.
    pub throughput: f64,
}

/// One estimate for each listing, from one run of `llvm-mca`. An empty listing costs nothing.
pub fn estimate(machine: &Machine, cpu: &str, runs: u32, listings: &[Listing]) -> Result<Vec<Estimate>> {
    let regions = listings.iter().filter(|listing| !listing.0.is_empty());
    let comment = if machine.is_x64() { "#" } else { "//" };
    let source: String =
        regions.map(|listing| format!("{comment} LLVM-MCA-BEGIN\n{listing}{comment} LLVM-MCA-END\n")).collect();
    let options = [
        &format!("-mcpu={cpu}"),
        &format!("-iterations={runs}"),
        "-instruction-info=false",
        "-resource-pressure=false",
    ];
    let text = String::from_utf8(tool("llvm-mca-22", machine, &options, &source)?)?;
    let figures = |label| text.lines().filter_map(move |line| line.strip_prefix(label)?.trim().parse::<f64>().ok());
    let mut estimates = figures("Total Cycles:").zip(figures("Block RThroughput:"));
    let per_listing = listings.iter().map(|listing| {
        let (latency, throughput) = if listing.0.is_empty() { Default::default() } else { estimates.next()? };
        Some(Estimate { latency: latency / f64::from(runs), throughput })
    });
    per_listing.collect::<Option<_>>().context("llvm-mca left out a region")
}
