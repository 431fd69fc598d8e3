//! The names of the rewrites and of the refusals.

use std::collections::BTreeMap;

use cranelift_codegen::Context;
use outrigger::{Outrigger, Report};
use outrigger_backend::rules::Rewrite;

use crate::generate::Case;

pub type Counts = BTreeMap<&'static str, u64>;

/// Rewrites that a report lists when they are asked of the backend tier, which may then change nothing, with their passes.
pub(crate) const REQUESTS: [(&str, &str); 4] = [
    ("allocate-registers", "regalloc"),
    ("place-blocks", "layout"),
    ("wrap-frame", "frames"),
    ("peepholes", "peephole"),
];

/// Leaves out the `REQUESTS`.
pub(crate) fn count(counts: &mut Counts, report: &Report) {
    for rule in report.remarks().iter().map(|remark| remark.rule()) {
        if REQUESTS.iter().all(|request| request.0 != rule) {
            *counts.entry(rule).or_default() += 1;
        }
    }
}

/// Counts each of the `REQUESTS` that changes the case's machine code.
pub(crate) fn count_requests(counts: &mut Counts, case: &Case) -> anyhow::Result<()> {
    let code = |spec: String| -> anyhow::Result<Vec<u8>> {
        let mut ctx = Context::for_function(case.functions[0].clone());
        Ok(Outrigger::new(case.isa.clone(), spec.parse()?)?.compile(&mut ctx)?.code_buffer().into())
    };
    for (rule, pass) in REQUESTS {
        let others = REQUESTS.iter().filter(|other| other.1 != pass).map(|other| other.1);
        let without = Vec::from_iter(others).join("+");
        if code(format!("{without}+{pass}"))? != code(without)? {
            *counts.entry(rule).or_default() += 1;
        }
    }
    Ok(())
}

pub fn rewrites() -> impl Iterator<Item = &'static str> {
    outrigger::rewrite_names().chain(Rewrite::ALL.iter().map(|rewrite| rewrite.name()))
}

pub fn all() -> impl Iterator<Item = &'static str> {
    rewrites().chain(outrigger::refusal_names())
}

/// A fallback hides a fault from the oracles, so it is a finding itself.
pub(crate) fn ensure_no_fallback(report: &Report) -> anyhow::Result<()> {
    anyhow::ensure!(report.remarks().iter().all(|remark| remark.rule() != "broken-pass"), "{report}");
    Ok(())
}
