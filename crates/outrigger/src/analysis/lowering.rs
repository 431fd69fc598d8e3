//! A forecast of Cranelift's lowering: which instructions it will emit, and which registers each will read.
//!
//! Lowering folds constants, addresses, comparisons and more into their users. What is folded holds no register, and
//! keeps its own operands alive instead. The forecast only steers costs, so an error in it is never a miscompile.

use std::rc::Rc;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, DataFlowGraph, Function, Inst, InstructionData, Opcode, Type, Value, types};
use cranelift_codegen::loop_analysis::LoopAnalysis;
use outrigger_backend::matcher::Matcher;

use super::effects::is_removable;
use super::pattern;
use super::uses::Uses;
use crate::model::target::Target;
use crate::model::timing::renamed_operand;

/// Caps the casts followed to find a value's register.
const MAX_RENAMES: usize = 8;

#[derive(Clone)]
pub(crate) struct Lowering {
    emitted: EntitySet<Inst>,
    /// The register values that each emitted instruction reads, as a range of `read_list`.
    reads: SecondaryMap<Inst, (u32, u32)>,
    read_list: Vec<Value>,
    /// Values that Cranelift counts as used more than once, which includes all that such a value is computed from.
    shared: EntitySet<Value>,
    /// Blocks in reverse postorder, from 1.
    rank: SecondaryMap<Block, u32>,
    last_reading_rank: SecondaryMap<Value, u32>,
    /// Counted only for the backend tier, whose choices depend on them.
    uses: Option<Rc<Uses>>,
}

impl Lowering {
    /// A block that is not `wanted` gets no forecast: each of its instructions is taken to read all its operands.
    pub(crate) fn compute(
        func: &Function,
        domtree: &DominatorTree,
        target: &Target,
        uses: &Rc<Uses>,
        wanted: impl Fn(Block) -> bool,
    ) -> Self {
        let dfg = &func.dfg;
        let mut this = Self {
            emitted: EntitySet::with_capacity(dfg.num_insts()),
            reads: SecondaryMap::with_capacity(dfg.num_insts()),
            read_list: Vec::with_capacity(dfg.num_insts()),
            shared: EntitySet::with_capacity(dfg.num_values()),
            rank: SecondaryMap::with_capacity(dfg.num_blocks()),
            last_reading_rank: SecondaryMap::with_capacity(dfg.num_values()),
            uses: target.backend.map(|_| uses.clone()),
        };
        let mut used = EntitySet::with_capacity(dfg.num_values());
        let postorder = domtree.cfg_postorder();
        for (&block, rank) in postorder.iter().zip((1..=postorder.len() as u32).rev()) {
            this.rank[block] = rank;
            let is_wanted = wanted(block);
            for inst in func.layout.block_insts(block).rev() {
                let passes_sharing = matches!(dfg.inst_results(inst), [result] if this.shared.contains(*result));
                pattern::for_each_operand(dfg, inst, |value| {
                    if !used.insert(value) || passes_sharing {
                        this.shared.insert(value);
                    }
                });
                if is_wanted {
                    this.forecast(func, target, inst, rank);
                } else {
                    let start = this.read_list.len();
                    pattern::for_each_operand(dfg, inst, |value| this.read_list.push(value));
                    this.record(inst, start, rank);
                }
            }
        }
        this
    }

    /// Forecasts a block again, after changes that left the values that enter and leave it the same.
    pub(crate) fn refresh(&mut self, func: &Function, target: &Target, block: Block) {
        for inst in func.layout.block_insts(block).rev() {
            self.forecast(func, target, inst, self.rank[block]);
        }
    }

    /// The users of `inst` must have been forecast already.
    fn forecast(&mut self, func: &Function, target: &Target, inst: Inst, rank: u32) {
        let dfg = &func.dfg;
        if dfg.inst_results(inst).iter().all(|&result| self.last_reading_rank[result] == 0) && is_removable(dfg, inst) {
            return;
        }
        let start = self.read_list.len();
        let selected =
            target.backend.zip(self.matcher(func)).and_then(|(backend, matcher)| backend.select(matcher, inst));
        let mut reader = Reader { dfg, target, reads: &mut self.read_list };
        match selected {
            Some((_, sources)) => sources.into_iter().for_each(|source| reader.register(source)),
            None => reader.instruction(inst),
        }
        self.record(inst, start, rank);
    }

    /// Notes that `inst` is emitted, and reads what `read_list` has from `start` on.
    fn record(&mut self, inst: Inst, start: usize, rank: u32) {
        self.emitted.insert(inst);
        for &value in &self.read_list[start..] {
            self.last_reading_rank[value] = self.last_reading_rank[value].max(rank);
        }
        self.reads[inst] = (start as u32, self.read_list.len() as u32);
    }

    /// `None` without the backend tier.
    pub(crate) fn matcher<'a>(&'a self, func: &'a Function) -> Option<Matcher<'a>> {
        self.uses.as_ref().map(|uses| Matcher { func, uses })
    }

    pub(crate) fn is_emitted(&self, inst: Inst) -> bool {
        self.emitted.contains(inst)
    }

    pub(crate) fn reads(&self, inst: Inst) -> &[Value] {
        let (start, end) = self.reads[inst];
        &self.read_list[start as usize..end as usize]
    }

    /// Whether `value`, which `block` defines or reads, may be read after it. Exact liveness would not be linear.
    pub(crate) fn outlives(&self, func: &Function, loops: &LoopAnalysis, value: Value, block: Block) -> bool {
        let home = pattern::home(func, value);
        let invariant = |lp| home.is_some_and(|home| self.rank[home] < self.rank[loops.loop_header(lp)]);
        self.last_reading_rank[value] > self.rank[block] || loops.innermost_loop(block).is_some_and(invariant)
    }

    /// Whether `value` is a load that x64 can make a memory operand, if no other effect comes before its user.
    pub(crate) fn is_foldable_load(&self, dfg: &DataFlowGraph, target: &Target, value: Value) -> bool {
        let ty = dfg.value_type(value);
        let is_shared = match &self.uses {
            Some(uses) if ty.is_vector() => uses.count(value) > 1,
            _ => self.shared.contains(value),
        };
        target.machine.has_memory_operands
            && pattern::opcode(dfg, value) == Some(Opcode::Load)
            && !is_shared
            && (ty.bits() == 32 || ty.bits() == 64 || (ty.is_vector() && target.avx))
    }
}

/// The value that holds `value`'s register.
pub(crate) fn register_of(dfg: &DataFlowGraph, mut value: Value) -> Value {
    for _ in 0..MAX_RENAMES {
        match pattern::def(dfg, value).and_then(|inst| renamed_operand(dfg, inst)) {
            Some(operand) => value = operand,
            None => break,
        }
    }
    value
}

/// The operands of `term` if an `opcode` of type `ty` computes it at no cost, as `madd` does a product.
pub(crate) fn absorbed_operands<'a>(
    dfg: &'a DataFlowGraph,
    target: &Target,
    opcode: Opcode,
    ty: Type,
    term: Value,
) -> Option<&'a [Value]> {
    use Opcode::*;
    let inst = pattern::def(dfg, term)?;
    let args = dfg.inst_args(inst);
    let scalar = ty.is_int() && ty != types::I128;
    let modifies = target.machine.has_modified_operands;
    let absorbed = match (opcode, dfg.insts[inst].opcode()) {
        (Iadd | Isub | Band | Bor | Bxor, Ishl) => modifies && scalar && pattern::signed(dfg, args[1]).is_some(),
        (Imul, Uextend | Sextend) | (Iadd | Isub, Iconcat | Uextend) if ty == types::I128 => true,
        (Iadd | Isub, Imul | Uextend | Sextend) => modifies && scalar,
        (Band, Bnot) => modifies || ty.is_vector() || target.bmi1,
        (Bor | Bxor, Bnot) => modifies && scalar,
        (Imul | IaddPairwise, widening) => pattern::is_widening(widening) && (modifies || ty.lane_bits() > 16),
        _ => false,
    };
    absorbed.then_some(args)
}

/// Whether `inst` is the operation of `*p = *p op x`, which x64 does in one instruction.
pub(crate) fn is_read_modify_write(dfg: &DataFlowGraph, uses: &Uses, inst: Inst) -> bool {
    let &[result] = dfg.inst_results(inst) else { return false };
    let user = uses.sole_user(result).map(|user| dfg.insts[user]);
    let Some(InstructionData::Store { args: [_, pointer], offset, .. }) = user else { return false };
    let reads_it = |load| matches!(dfg.insts[load], InstructionData::Load { arg, offset: at, .. } if arg == pointer && at == offset);
    let mut operands = dfg.inst_args(inst).iter().filter_map(|&operand| pattern::def(dfg, operand));
    dfg.value_type(result).is_int() && operands.any(reads_it)
}

/// Lists the registers that one instruction reads.
struct Reader<'a> {
    dfg: &'a DataFlowGraph,
    target: &'a Target,
    reads: &'a mut Vec<Value>,
}

impl Reader<'_> {
    fn instruction(&mut self, inst: Inst) {
        use Opcode::*;
        let dfg = self.dfg;
        match dfg.insts[inst] {
            InstructionData::Load { arg, .. } => self.address(arg),
            InstructionData::Store { args: [data, pointer], .. } => {
                if self.target.machine.has_memory_operands {
                    self.operand(data)
                } else {
                    self.register(data)
                }
                self.address(pointer);
            }
            InstructionData::Binary { opcode, args: [left, right] } => {
                let ty = dfg.value_type(dfg.first_result(inst));
                if opcode == Iadd && self.target.machine.adds_by_address && (ty == types::I32 || ty == types::I64) {
                    return self.sum(left, right);
                }
                let both = matches!(opcode, Imul | IaddPairwise) || ty == types::I128;
                let absorbed = |term| absorbed_operands(dfg, self.target, opcode, ty, term);
                let right_parts = absorbed(right);
                let left_parts = absorbed(left).filter(|_| both || (opcode != Isub && right_parts.is_none()));
                let (left, right) = ([left], [right]);
                let parts = left_parts.unwrap_or(&left).iter().chain(right_parts.unwrap_or(&right));
                for &part in parts {
                    self.operand(part);
                }
            }
            InstructionData::IntCompare { args, .. } => args.into_iter().for_each(|arg| self.operand(arg)),
            data if matches!(data.opcode(), Brif | Select | SelectSpectreGuard | Trapz | Trapnz) => {
                let mut values = dfg.inst_values(inst);
                self.condition(values.next().expect("these take a condition first"));
                for value in values {
                    self.register(value);
                }
            }
            _ => pattern::for_each_operand(dfg, inst, |value| self.register(value)),
        }
    }

    fn register(&mut self, value: Value) {
        self.reads.push(register_of(self.dfg, value));
    }

    /// A register, unless the value fits an immediate.
    fn operand(&mut self, value: Value) {
        if pattern::signed(self.dfg, value).is_none_or(|bits| !self.target.machine.immediates.contains(&bits)) {
            self.register(value);
        }
    }

    fn condition(&mut self, value: Value) {
        let value = pattern::operands(self.dfg, value, Opcode::Uextend).map_or(value, |[narrow]| narrow);
        match pattern::operands::<2>(self.dfg, value, Opcode::Icmp).or(pattern::operands(self.dfg, value, Opcode::Fcmp))
        {
            Some(compared) => compared.into_iter().for_each(|operand| self.operand(operand)),
            None => self.register(value),
        }
    }

    fn address(&mut self, pointer: Value) {
        match pattern::operands(self.dfg, pointer, Opcode::Iadd) {
            Some([left, right]) => self.sum(left, right),
            None if pattern::opcode(self.dfg, pointer) == Some(Opcode::StackAddr) => {}
            None => self.register(pointer),
        }
    }

    /// `left + right` as an addressing mode, which is also how x64 adds.
    fn sum(&mut self, left: Value, right: Value) {
        let dfg = self.dfg;
        let displaced = |addends| pattern::displaced(dfg, addends).map(|(rest, _)| rest);
        let addends = |value| pattern::operands::<2>(dfg, value, Opcode::Iadd);
        let [base, index] = match displaced([left, right]) {
            Some(rest) => match addends(rest) {
                Some(addends) => addends,
                None => return self.register(rest),
            },
            None if !self.target.machine.adds_by_address => [left, right],
            None => match (addends(left).and_then(displaced), addends(right).and_then(displaced)) {
                (_, Some(right)) => [left, right],
                (Some(left), None) => [left, right],
                (None, None) => [left, right],
            },
        };
        let unscaled = |value| {
            let scaled = pattern::shift(dfg, value, Opcode::Ishl).filter(|(_, amount)| *amount <= 3).map(|(x, _)| x);
            let extended = pattern::operands(dfg, value, Opcode::Uextend).map(|[narrow]| narrow);
            scaled.or(extended.filter(|_| self.target.machine.has_modified_operands))
        };
        let registers = match (unscaled(base), unscaled(index)) {
            (_, Some(index)) => [base, index],
            (base_part, None) => [base_part.unwrap_or(base), index],
        };
        for value in registers {
            self.register(value);
        }
    }
}
