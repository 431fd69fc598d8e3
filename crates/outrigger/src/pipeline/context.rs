//! What a pass is given, and the one place where a rewrite is decided and recorded.

use std::hash::Hasher;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::{Block, Function, Inst};
use cranelift_codegen::loop_analysis::LoopAnalysis;

use crate::analysis::census::Census;
use crate::analysis::lowering::Lowering;
use crate::analysis::traps::StoreRules;
use crate::cost::Cycles;
use crate::report::{Outcome, Refusal, Rewrite};
use crate::stable_hash::StableHasher;
use crate::target::Target;
use crate::{Report, Spec, edit};

/// What every pass is given. No pass changes the control-flow graph, so its analyses hold throughout.
pub(crate) struct Cx<'a> {
    pub target: &'a Target,
    pub spec: &'a Spec,
    pub census: Census,
    pub cfg: &'a ControlFlowGraph,
    pub domtree: &'a DominatorTree,
    pub loops: &'a LoopAnalysis,
    /// Instructions numbered below this are the embedder's, and their numbers give the order it wrote them in.
    pub source_insts: usize,
    /// Instructions numbered from here on are ours.
    pub plugin_insts: usize,
    /// Blocks that have not changed since the ordering pass saw them.
    pub ordered: EntitySet<Block>,
    /// The ordering pass's forecast. From there on, a pass that changes what a block computes refreshes it.
    pub lowering: Option<Lowering>,
    /// Whether there may be aliases or dead code, which would count as users.
    pub is_untidy: bool,
    pub(super) pass: &'static str,
    pub(super) report: Option<&'a mut Report>,
    /// What `stop-after` still allows.
    pub(super) steps_left: u32,
}

impl Cx<'_> {
    /// Decides on a legal rewrite of `at`, and records the decision. A pass applies it if and only if this is true.
    pub(crate) fn accept(&mut self, func: &Function, at: Inst, rewrite: Rewrite, gain: Cycles) -> bool {
        let chaos = self.spec.chaos;
        let outcome = match chaos {
            0 if gain <= 0.0 && !self.spec.stress => Outcome::Refused(Refusal::NoGain),
            seed if (seed != 0 && is_heads(seed, at)) || !self.take_step() => Outcome::Refused(Refusal::Withheld),
            _ => Outcome::Rewrote(rewrite, gain),
        };
        let accepted = matches!(outcome, Outcome::Rewrote(..));
        self.is_untidy |= accepted;
        self.note(func, at, outcome);
        accepted
    }

    /// Counts one change that bisection can tell from the others, if there may be another.
    pub(crate) fn take_step(&mut self) -> bool {
        let Some(left) = self.steps_left.checked_sub(1) else { return false };
        self.steps_left = left;
        if let Some(report) = &mut self.report {
            report.steps += 1;
        }
        true
    }

    pub(crate) fn refuse(&mut self, func: &Function, at: Inst, refusal: Refusal) {
        self.note(func, at, Outcome::Refused(refusal));
    }

    pub(crate) fn store_rules(&self) -> StoreRules {
        let Spec { linear_memory, relaxed_traps, .. } = *self.spec;
        StoreRules { linear_memory, relaxed_traps, may_tear: !self.target.is_x64() }
    }

    /// Resolves aliases and removes dead code, if a rewrite may have left any.
    pub(crate) fn tidy(&mut self, func: &mut Function) {
        if std::mem::take(&mut self.is_untidy) {
            edit::remove_dead_code(func, self.domtree);
        }
    }

    /// The forecast of lowering, which the caller hands back for later passes.
    pub(crate) fn take_lowering(&mut self, func: &Function) -> Lowering {
        self.lowering.take().unwrap_or_else(|| Lowering::compute(func, self.domtree, self.target))
    }

    fn note(&mut self, func: &Function, at: Inst, outcome: Outcome) {
        if let Some(report) = &mut self.report {
            report.add(func, self.pass, at, outcome);
        }
    }
}

fn is_heads(seed: u32, at: Inst) -> bool {
    let mut hasher = StableHasher::default();
    hasher.write(&[seed, at.as_u32()].map(u32::to_le_bytes).concat());
    hasher.finish().count_ones().is_multiple_of(2)
}
