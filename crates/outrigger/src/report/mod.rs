//! What the passes did to a function, and what they refused to do.

use std::fmt;

use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{Function, Inst, SourceLoc};

use crate::cost::Cycles;
pub(crate) use outrigger_backend::rules::{Refusal, Rewrite};

/// The rewrites and refusals of one function, in the order the passes met them. It prints the
/// [tiers](crate::tiers) that are in, and then one remark per line.
#[derive(Clone, Debug, Default)]
pub struct Report {
    remarks: Vec<Remark>,
}

impl Report {
    /// Every rewrite and every refusal.
    pub fn remarks(&self) -> &[Remark] {
        &self.remarks
    }

    pub(crate) fn add(&mut self, func: &Function, pass: &'static str, inst: Inst, outcome: Outcome) {
        let subject = match (func.dfg.inst_results(inst), func.layout.inst_block(inst)) {
            ([result, ..], _) => AnyEntity::from(*result),
            ([], Some(block)) => block.into(),
            ([], None) => inst.into(),
        };
        self.remarks.push(Remark { pass, subject, srcloc: func.srcloc(inst), outcome });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "tiers: {}", crate::tiers().join(", "))?;
        self.remarks.iter().try_for_each(|remark| writeln!(f, "{remark}"))
    }
}

/// One rewrite or refusal.
#[derive(Clone, Debug)]
pub struct Remark {
    pass: &'static str,
    subject: AnyEntity,
    srcloc: SourceLoc,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Rewrote(Rewrite, Cycles),
    Refused(Refusal),
}

impl Remark {
    /// The pass's name, as a SPEC spells it.
    pub fn pass(&self) -> &'static str {
        self.pass
    }

    /// The short name of the rewrite, or of the reason for refusing, such as `split-chain` or `would-spill`.
    pub fn rule(&self) -> &'static str {
        match self.outcome {
            Outcome::Rewrote(rewrite, _) => rewrite.name(),
            Outcome::Refused(refusal) => refusal.name(),
        }
    }

    /// The estimated cycles that a rewrite saves each time its code runs. `None` for a refusal.
    pub fn gain(&self) -> Option<f64> {
        match self.outcome {
            Outcome::Rewrote(_, gain) => Some(gain),
            Outcome::Refused(_) => None,
        }
    }

    /// The source location of the instruction concerned: under Wasmtime, an offset in the module.
    pub fn srcloc(&self) -> SourceLoc {
        self.srcloc
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}: ", self.pass, self.subject)?;
        match self.outcome {
            Outcome::Rewrote(rewrite, gain) => write!(f, "{}: {} ({gain:.1} cycles)", rewrite.name(), rewrite.text()),
            Outcome::Refused(refusal) => write!(f, "refused {}: {}", refusal.name(), refusal.text()),
        }
    }
}
