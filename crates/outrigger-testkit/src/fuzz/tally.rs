//! How often each rule fired, summed over the processes of a campaign.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, process};

use anyhow::Result;
use outrigger_exec::Machine;

use super::{Fuzzer, Target};
use crate::machine_code::isa_with;
use crate::rules;

/// Names the folder in which each process keeps its counts.
const VARIABLE: &str = "OUTRIGGER_FUZZ_COUNTS";

/// The keys under which a process counts the functions that it has compared, and the modules that it could not.
const FUNCTIONS: &str = "functions";
const SKIPPED: &str = "skipped";

/// The counts are written once in this many calls, so a campaign's totals fall short by a few.
const INTERVAL: u32 = 32;

pub(super) fn record(target: Target, fuzzer: &Fuzzer) -> Result<()> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let is_due = fuzzer.functions > 0 && CALLS.fetch_add(1, Ordering::Relaxed).is_multiple_of(INTERVAL);
    let Some(folder) = env::var_os(VARIABLE).filter(|_| is_due) else { return Ok(()) };
    let counts = fuzzer.rules().into_iter().chain([(FUNCTIONS, fuzzer.functions), (SKIPPED, fuzzer.skipped)]);
    let text: String = counts.map(|(rule, count)| format!("{rule} {count}\n")).collect();
    Ok(fs::write(Path::new(&folder).join(format!("{target:?}-{}", process::id())), text)?)
}

/// A line for each rule, and the rewrites that could have fired here and never did.
pub fn table(folder: &Path) -> Result<(String, Vec<&'static str>)> {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        for (rule, count) in fs::read_to_string(entry?.path())?.lines().filter_map(|line| line.split_once(' ')) {
            *counts.entry(rule.into()).or_default() += count.parse::<u64>()?;
        }
    }
    let host = Machine::host();
    let lacks_avx512 = !host.is_x64() || host.missing_feature(&*isa_with(&host, &[], &["x86-64-v4"]))?.is_some();
    let excuse = |rule: &str| match rule {
        "ternary-logic" | "mask-register" if lacks_avx512 => "  (needs a CPU with AVX-512)",
        "private-convention" | "table-call" => "  (made only inside Wasmtime, where nothing is counted)",
        _ => "",
    };
    let mut table = String::new();
    for rule in rules::all() {
        let kind = if rules::rewrites().any(|rewrite| rewrite == rule) { "rewrite" } else { "refusal" };
        let note = excuse(rule);
        writeln!(table, "{kind}  {rule:26} {:>10}{note}", counts.get(rule).unwrap_or(&0))?;
    }
    let [functions, skipped] = [FUNCTIONS, SKIPPED].map(|key| counts.get(key).unwrap_or(&0));
    writeln!(table, "{functions} functions were compared, and {skipped} modules skipped")?;
    Ok((
        table,
        rules::rewrites().filter(|&rewrite| excuse(rewrite).is_empty() && !counts.contains_key(rewrite)).collect(),
    ))
}
