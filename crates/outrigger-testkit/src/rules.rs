//! The names of the rewrites and of the refusals.

use std::collections::BTreeMap;

use outrigger::Report;
use outrigger_backend::rules::{Refusal, Rewrite};

pub type Counts = BTreeMap<&'static str, u64>;

pub(crate) fn count(counts: &mut Counts, report: &Report) {
    report.remarks().iter().for_each(|remark| *counts.entry(remark.rule()).or_default() += 1);
}

pub fn rewrites() -> impl Iterator<Item = &'static str> {
    outrigger::rewrite_names().chain(Rewrite::ALL.iter().map(|rewrite| rewrite.name()))
}

pub fn all() -> impl Iterator<Item = &'static str> {
    rewrites().chain(Refusal::ALL.iter().map(|refusal| refusal.name()))
}

/// A fallback hides a fault from the oracles, so it is a finding itself.
pub(crate) fn ensure_no_fallback(report: &Report) -> anyhow::Result<()> {
    anyhow::ensure!(report.remarks().iter().all(|remark| remark.rule() != "broken-pass"), "{report}");
    Ok(())
}
