//! Puts an allocation to regalloc2's own checker, which trusts no claims and is far slower.
//!
//! That checker knows neither rematerialisation nor folded reloads. So it is shown each such constant as stored where it
//! is defined, in a slot that nothing else writes, and each folded operand as one that may be anywhere.

use regalloc2::checker::{Checker, CheckerErrors};
use regalloc2::{
    Allocation, Block, Edit, Function, Inst, InstRange, MachineEnv, Operand, OperandConstraint, PRegSet, ProgPoint,
    RegClass, SpillSlot, VReg,
};

use crate::api::{Allocated, REMATERIALIZED_STRIDE};

pub fn check(code: &impl Function, env: &MachineEnv, allocated: &Allocated) -> Result<(), CheckerErrors> {
    let mut output = allocated.output.clone();
    for (index, &inst) in allocated.rematerialized.iter().enumerate() {
        let to = Allocation::stack(SpillSlot::new(allocated.output.num_spillslots + REMATERIALIZED_STRIDE * index));
        let from = output.inst_allocs(inst)[0];
        if from.is_reg() {
            output.edits.push((ProgPoint::after(inst), Edit::Move { from, to }));
        }
    }
    output.edits.sort_by_key(|(point, _)| *point);
    let operands = (0..code.num_insts()).flat_map(|inst| code.inst_operands(Inst::new(inst)));
    let relaxed = operands.zip(&output.allocs).map(|(&operand, place)| match operand.constraint() {
        OperandConstraint::Reg if place.is_stack() => {
            Operand::new(operand.vreg(), OperandConstraint::Any, operand.kind(), operand.pos())
        }
        _ => operand,
    });
    let relaxed = Relaxed { code, starts: &output.inst_alloc_offsets, operands: relaxed.collect() };
    let mut checker = Checker::new(&relaxed, env);
    checker.prepare(&output);
    checker.run()
}

/// A function with other operands.
struct Relaxed<'a, F> {
    code: &'a F,
    starts: &'a [u32],
    operands: Vec<Operand>,
}

macro_rules! as_it_is {
    ($($method:ident($($argument:ident: $ty:ty),*) -> $result:ty;)*) => {
        $(fn $method(&self, $($argument: $ty),*) -> $result {
            self.code.$method($($argument),*)
        })*
    };
}

impl<F: Function> Function for Relaxed<'_, F> {
    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.starts[inst.index()] as usize..][..self.code.inst_operands(inst).len()]
    }

    as_it_is! {
        num_insts() -> usize;
        num_blocks() -> usize;
        num_vregs() -> usize;
        entry_block() -> Block;
        block_insns(block: Block) -> InstRange;
        block_succs(block: Block) -> &[Block];
        block_preds(block: Block) -> &[Block];
        block_params(block: Block) -> &[VReg];
        is_ret(inst: Inst) -> bool;
        is_branch(inst: Inst) -> bool;
        branch_blockparams(block: Block, inst: Inst, edge: usize) -> &[VReg];
        inst_clobbers(inst: Inst) -> PRegSet;
        spillslot_size(class: RegClass) -> usize;
        allow_multiple_vreg_defs() -> bool;
    }
}
