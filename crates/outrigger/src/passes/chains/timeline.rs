//! When each value is ready, on a core that issues in order and executes as soon as operands allow.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, Value};
use cranelift_codegen::loop_analysis::Loop;
use cranelift_codegen::packed_option::PackedOption;

use crate::analysis::induction::Induction;
use crate::analysis::lowering::Lowering;
use crate::analysis::pattern;
use crate::edit::Editor;
use crate::model::Cycles;

/// Caps the work of telling a loop's counters from its accumulators, for headers with very many edges.
const MAX_HEADER_EDGES: usize = 8;

/// Ordered by what matters most: a loop overlaps its iterations, except along what it carries round.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Ready {
    /// Cycles after the loop's carried values, or minus infinity for a value that needs none of them.
    pub carried: Cycles,
    /// Cycles after the function's start, were every loop to run once.
    pub clock: Cycles,
}

impl Default for Ready {
    fn default() -> Self {
        Self::at(Cycles::ZERO)
    }
}

impl Ready {
    pub(super) fn at(clock: Cycles) -> Self {
        Self { carried: Cycles(f64::NEG_INFINITY), clock }
    }

    pub(super) fn is_carried(self) -> bool {
        self.carried >= Cycles::ZERO
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self { carried: self.carried.max(other.carried), clock: self.clock.max(other.clock) }
    }

    pub(super) fn after(self, cycles: Cycles) -> Self {
        Self { carried: self.carried + cycles, clock: self.clock + cycles }
    }

    pub(super) fn total_cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.carried.total_cmp(&other.carried).then(self.clock.total_cmp(&other.clock))
    }
}

pub(super) struct Timeline {
    /// With the innermost loop that computed the value.
    ready: SecondaryMap<Value, (Ready, PackedOption<Loop>)>,
    current_loop: PackedOption<Loop>,
    clock: Cycles,
    /// When each instruction of the current block is issued, so far.
    issued: Vec<Cycles>,
}

impl Timeline {
    pub(super) fn new(func: &Function) -> Self {
        let ready = SecondaryMap::with_capacity(func.dfg.num_values());
        Self { ready, current_loop: None.into(), clock: Cycles::ZERO, issued: Vec::new() }
    }

    /// Blocks must be entered in reverse postorder.
    pub(super) fn enter(&mut self, func: &Function, cx: &Editor, block: Block) {
        self.current_loop = cx.flow.loops.innermost_loop(block).into();
        self.issued.clear();
        let params = func.dfg.block_params(block);
        for &param in params.iter() {
            self.set_ready(param, Ready::at(self.clock));
        }
        let is_header = cx.flow.loops.is_loop_header(block).is_some();
        for &param in params {
            for (branch, argument) in cx.incoming().of(&func.dfg, param).take(MAX_HEADER_EDGES) {
                let Some(argument) = argument else { continue };
                let goes_back =
                    || func.layout.inst_block(branch).is_some_and(|from| cx.flow.domtree.block_dominates(block, from));
                if !is_header {
                    self.set_ready(param, self.ready(param).and(self.ready(argument)));
                } else if goes_back() && !is_counter(func, param, argument) {
                    self.set_ready(param, Ready { carried: Cycles::ZERO, clock: self.clock });
                }
            }
        }
    }

    pub(super) fn advance(&mut self, func: &Function, cx: &Editor, lowering: &Lowering, inst: Inst) {
        self.issued.push(self.clock);
        let issued = if lowering.is_emitted(inst) { self.clock } else { Cycles::ZERO };
        let start = func.dfg.inst_args(inst).iter().fold(Ready::at(issued), |start, &arg| start.and(self.ready(arg)));
        let finish = start.after(cx.target.cpu.latency(&func.dfg, inst));
        for &result in func.dfg.inst_results(inst).iter() {
            self.set_ready(result, finish);
        }
        if lowering.is_emitted(inst) {
            self.clock += cx.target.cpu.issue_slot();
        }
    }

    /// What another loop computed was ready long ago.
    pub(super) fn ready(&self, value: Value) -> Ready {
        let (ready, home) = self.ready[value];
        if home == self.current_loop { ready } else { Ready::default() }
    }

    pub(super) fn set_ready(&mut self, value: Value, ready: Ready) {
        self.ready[value] = (ready, self.current_loop);
    }

    pub(super) fn issued(&self, position: u32) -> Ready {
        Ready::at(self.issued[position as usize])
    }
}

/// Whether a loop only steps `param` by an amount that it does not compute, so that the core can run ahead on it.
fn is_counter(func: &Function, param: Value, next: Value) -> bool {
    let is_fixed = |amount| {
        let is_computed =
            pattern::def(&func.dfg, amount).is_some() && pattern::home(func, amount) == pattern::home(func, next);
        pattern::signed(&func.dfg, amount).is_some() || !is_computed
    };
    next == param || Induction::of(&func.dfg, param, next).is_some_and(|induction| is_fixed(induction.amount))
}
