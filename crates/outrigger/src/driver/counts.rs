//! A JIT's own profile of one function.

use cranelift_codegen::ir::{Function, Inst};

use super::envelope;
use crate::analysis::measured::Measured;
use crate::model::notes::{Notes, Runs};

/// How often a function's branches went each way, as a JIT's interpreter or first tier counted. The passes, the layout
/// and the register allocator then go by these counts in place of estimates. Wrong counts can only cost speed.
///
/// ```
#[doc = include_str!("../example.txt")]
/// let mut counts = outrigger::BranchCounts::new(10);
/// for block in ctx.func.layout.blocks() {
///     counts.set(ctx.func.layout.last_inst(block).unwrap(), [990, 10]);
/// }
/// counts.attach(&mut ctx.func);
/// assert!(outrigger.compile(&mut ctx).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct BranchCounts {
    calls: u64,
    branches: Vec<(Inst, Vec<u64>)>,
}

impl BranchCounts {
    /// For a function that was called `calls` times while it was counted.
    ///
    /// ```
    /// let counts = outrigger::BranchCounts::new(1000);
    /// ```
    pub fn new(calls: u64) -> Self {
        Self { calls, branches: Vec::new() }
    }

    /// Gives a count for each edge of a branch: for `brif` the taken edge and then the other, and for `br_table` the
    /// default and then the entries. A branch with no counts, or with too few, keeps its estimate.
    ///
    /// ```
    /// # let branch = outrigger::cranelift_codegen::ir::Inst::from_u32(0);
    /// outrigger::BranchCounts::new(1000).set(branch, [999, 1]);
    /// ```
    pub fn set(&mut self, branch: Inst, counts: impl IntoIterator<Item = u64>) {
        self.branches.push((branch, counts.into_iter().collect()));
    }

    /// Puts the counts in the finished function, where they stay until it is cleared.
    ///
    /// ```
    #[doc = include_str!("../example.txt")]
    /// outrigger::BranchCounts::new(1000).attach(&mut ctx.func);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn attach(&self, func: &mut Function) {
        let mut measured = Measured { calls: Some(self.calls as f32), ..Measured::default() };
        for (branch, counts) in self.branches.iter().filter(|(branch, _)| func.dfg.inst_is_valid(*branch)) {
            measured.insts.insert(*branch, Runs::of(func, *branch, counts.iter().map(|&count| count as f32)));
        }
        let notes = Notes { counts: measured.by_block(func), ..envelope::read(func) };
        envelope::put(func, &notes);
    }
}
