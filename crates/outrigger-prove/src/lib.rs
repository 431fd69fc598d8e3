//! Proves with z3 that two CLIF functions compute the same. It serves `outrigger prove`, and is not a stable interface.
//!
//! Both functions are translated as they stand, and nothing here knows what a pass meant to do. A proof covers results,
//! explicit traps, calls and memory, in runs where no access faults and alias regions are kept apart. The payload of a
//! NaN is not covered.

mod execute;
mod memory;
mod operations;
mod solver;
mod terms;
mod walks;

use std::fmt;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{Function, Opcode};
use outrigger::{Outrigger, Report};

use crate::solver::Answer;
pub use crate::solver::Solver;
use crate::terms::{Precision, Terms};
use crate::walks::Walk;

const GAVE_UP: &str = "the solver gave up";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Proved,
    /// With an input on which the two differ.
    Refuted(String),
    /// With the reason.
    Unknown(String),
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Proved => f.write_str("proved"),
            Self::Refuted(input) => write!(f, "refuted by {input}"),
            Self::Unknown(reason) => write!(f, "unknown: {reason}"),
        }
    }
}

/// One pass's change to a function.
pub struct Step {
    pub pass: &'static str,
    pub rewrites: Vec<&'static str>,
    pub verdict: Verdict,
}

impl Solver {
    /// Optimises `func`, and compares it before and after each pass that changes it.
    pub fn prove_passes(&self, outrigger: &Outrigger, func: &Function) -> Result<Vec<Step>> {
        let mut report = Report::with_stages();
        outrigger.compile_by(
            &mut Context::for_function(func.clone()),
            outrigger::Request::reporting(&mut report),
            |_, _| anyhow::Ok(()),
        )??;
        let steps = report.stages().windows(2).map(|stages| {
            let remarks = report.remarks()[stages[1].remarks.clone()].iter();
            let mut rewrites: Vec<_> = remarks.filter_map(|remark| remark.gain().map(|_| remark.rule())).collect();
            rewrites.sort_unstable();
            rewrites.dedup();
            Ok(Step { pass: stages[1].pass, rewrites, verdict: self.prove(&stages[0].func, &stages[1].func)? })
        });
        steps.collect()
    }

    /// The two must have one signature, and mean the same by each `fn`, `gv` and `region`.
    pub fn prove(&self, before: &Function, after: &Function) -> Result<Verdict> {
        let mut reason = String::new();
        let walks: &[Walk] = if before.layout.blocks().count() > 1 || walks::has_barrier(before) {
            &[Walk::EachBlock, Walk::Unrolled]
        } else {
            &[Walk::Unrolled]
        };
        let precisions = precisions(after);
        for (&walk, &precision) in
            walks.iter().flat_map(|walk| precisions.iter().map(move |precision| (walk, precision)))
        {
            let mut terms = Terms::new(precision);
            let query = match walk.compare(&mut terms, before, after) {
                Ok(query) => query,
                Err(unsupported) => {
                    reason = unsupported;
                    continue;
                }
            };
            let can_refute = walk == Walk::Unrolled && !terms.is_loose;
            reason = match self.satisfy(&terms, query.differs, if can_refute { &query.inputs } else { &[] })? {
                Answer::Never if self.satisfy(&terms, query.unfinished, &[])? == Answer::Never => {
                    return Ok(Verdict::Proved);
                }
                Answer::Never => {
                    return Ok(Verdict::Unknown(format!("the same for {} turns of its loops", walks::MAX_TURNS)));
                }
                Answer::With(input) if can_refute => return Ok(Verdict::Refuted(input)),
                _ if precision != Precision::Exact => continue,
                Answer::With(_) => "it depends on floats, or on other operations that are not modelled".into(),
                Answer::GaveUp => GAVE_UP.into(),
            };
        }
        if reason == GAVE_UP {
            let mut terms = Terms::new(Precision::Narrow);
            if let Ok(query) = Walk::Unrolled.compare(&mut terms, before, after)
                && self.satisfy(&terms, query.differs, &[])? == Answer::Never
            {
                reason += ", but it holds for every input at a quarter of the width";
            }
        }
        Ok(Verdict::Unknown(reason))
    }
}

/// In the order in which they are likely to succeed.
fn precisions(func: &Function) -> &'static [Precision] {
    use Precision::*;
    let insts = || func.layout.blocks().flat_map(|block| func.layout.block_insts(block));
    let has = |opcodes: &[Opcode]| insts().any(|inst| opcodes.contains(&func.dfg.insts[inst].opcode()));
    if has(&[Opcode::Umulhi, Opcode::Smulhi, Opcode::Isplit]) {
        &[Numbers, Commuting, Exact]
    } else if has(&[Opcode::Imul]) {
        &[Commuting, Exact, Numbers]
    } else {
        &[Exact, Numbers]
    }
}
