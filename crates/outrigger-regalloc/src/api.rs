//! What the allocator is given, and what it gives back.

use regalloc2::{Allocation, Block, Function, Inst, MachineEnv, Output, PRegSet, VReg};

use crate::check::{Fault, check};
use crate::colouring::Colours;
use crate::labels::{self, LabelRange};
use crate::liveness::Liveness;
use crate::program::Program;
use crate::ranges::Ranges;
use crate::registers::Registers;
use crate::scan::Scan;
use crate::webs::Webs;
use crate::{edges, output, recolouring};

/// What `regalloc2::Function` does not say.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub env: &'a MachineEnv,
    /// The registers that cost a save and a restore once the function uses them.
    pub callee_saved: PRegSet,
    /// Each of these has one value at most calls and returns, and keeps it across the calls. Only speed depends on it.
    pub homes: PRegSet,
    /// How often each block runs for one call. Only speed depends on it.
    pub frequencies: &'a [f32],
    /// By block, whether it could run before the frame is made, if it kept off the stack and off these registers. The
    /// list may be empty. Only speed depends on it.
    pub frameless: (&'a [bool], PRegSet),
    /// By block, whether an exception leads there. It has one predecessor, and finds in registers only the results of
    /// that one's last instruction. The list may be empty.
    pub handlers: &'a [bool],
    /// Whether an instruction, whose only operand is its result, may be run again anywhere with any register for it.
    pub can_rematerialize: &'a dyn Fn(Inst) -> bool,
    /// Whether an instruction can read the operand at this index from a spill slot, or from where a float constant is kept.
    pub can_fold: &'a dyn Fn(Inst, usize) -> bool,
    /// Whether the function hardly ever runs. Its loops are then walked once, and nothing is recoloured.
    pub is_cold: bool,
    /// Shrinks the limit on liveness, so that tests meet it with small functions.
    pub small_limits: bool,
}

impl Machine<'_> {
    pub(crate) fn is_handler(&self, block: Block) -> bool {
        self.handlers.get(block.index()) == Some(&true)
    }
}

/// Slots from `output.num_spillslots` on are not in the frame. The k-th, which is `REMATERIALIZED_STRIDE` words from the
/// next, stands for the k-th of `rematerialized`: a move from it runs that instruction again, and the instruction itself
/// is left out where it has that slot for its result.
#[derive(Clone)]
pub struct Allocated {
    pub output: Output,
    pub rematerialized: Vec<Inst>,
    /// Where values are said to be as each block starts. Block b's run from `claim_starts[b]` to the next's.
    pub claims: Vec<(VReg, Allocation)>,
    pub claim_starts: Vec<u32>,
    pub label_ranges: Vec<LabelRange>,
}

/// No value takes more words.
pub const REMATERIALIZED_STRIDE: usize = 4;

/// Why a function is left to regalloc2.
#[derive(Clone, Debug)]
pub enum Declined {
    /// Too many values are live across too many blocks for the work to be linear.
    TooLive,
    /// Cranelift asks for none of these on x86_64 or aarch64.
    Unsupported(&'static str),
    /// The allocation was wrong. This is a bug.
    Failed(Fault),
}

/// What the later steps read.
#[derive(Clone, Copy)]
pub(crate) struct Analyses<'a> {
    pub registers: &'a Registers,
    pub program: &'a Program,
    pub liveness: &'a Liveness,
    pub ranges: &'a Ranges,
    pub webs: &'a Webs,
}

/// Allocates registers, and checks the result. A block must come after its dominators.
pub fn allocate(code: &impl Function, machine: Machine) -> Result<Allocated, Declined> {
    let registers = Registers::new(machine)?;
    let program = Program::read(code, machine, &registers)?;
    let liveness = Liveness::compute(code, &program, machine.small_limits)?;
    let ranges = Ranges::compute(code, &program, &liveness);
    let webs = Webs::join(code, &program, &liveness, &ranges);
    let colours = Colours::choose(&registers, &program, &ranges, &webs);
    let analyses =
        Analyses { registers: &registers, program: &program, liveness: &liveness, ranges: &ranges, webs: &webs };
    let mut decisions = Scan::new(machine, analyses, &colours).run(code)?;
    let edges = edges::reconcile(code, analyses, &mut decisions);
    let mut allocated = output::write(code, analyses, &decisions, &edges)?;
    if !machine.is_cold && recolouring::is_worthwhile(analyses, &edges) {
        recolouring::run(code, analyses, &mut allocated);
    }
    check(code, machine, &allocated).map_err(Declined::Failed)?;
    allocated.label_ranges = labels::ranges(code, &program, &allocated);
    Ok(allocated)
}
