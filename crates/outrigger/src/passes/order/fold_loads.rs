//! Spells loads so that x64 can make them memory operands at no cost.
//!
//! ```text
//! v3 = iadd v1, v2
//! v4 = iadd v3, 16               v3 = iadd v1, v2
//! v5 = load.i8x16 v4             v6 = load.i32x4 v3+16
//! v6 = bitcast.i32x4 little v5
//! ```
//!
//! Lowering sees no load through a cast, and wasm casts every vector that it loads. And of a memory operand's address
//! it opens only one addition, so that the other would take an instruction.

use cranelift_codegen::ir::{Block, Endianness, Function, Inst, InstructionData, Opcode, Value, types};

use crate::analysis::lowering::is_read_modify_write;
use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::pipeline::Cx;
use crate::report::Rewrite;

pub(super) fn prepare(func: &mut Function, cx: &mut Cx, blocks: &[Block]) {
    if !cx.target.is_x64() {
        return;
    }
    let (mut casts, mut displaced) = (Vec::new(), Vec::new());
    for inst in blocks.iter().flat_map(|&block| func.layout.block_insts(block)) {
        casts.extend(cast_load(func, inst).filter(|_| cx.target.avx).map(|load| (inst, load)));
        displaced.extend(displacement(func, inst).map(|place| (inst, place)));
    }
    if casts.is_empty() && displaced.is_empty() {
        return;
    }
    let (uses, gain) = (Uses::compute(func), cx.target.cpu.issue_slot());
    // A sum that other accesses share is worth its instruction, since an indexed operand costs some cores more.
    for (load, (sum, total)) in displaced.into_iter().filter(|(_, (sum, _))| uses.count(*sum) == 1) {
        // A read-modify-write is one instruction only while its load and its store spell the address alike.
        let is_operand = uses.sole_user(func.dfg.first_result(load)).is_some_and(|user| {
            !func.dfg.insts[user].opcode().can_store() && !is_read_modify_write(&func.dfg, &uses, user)
        });
        if is_operand
            && cx.accept(func, load, Rewrite::FoldLoad, gain)
            && let InstructionData::Load { arg, offset, .. } = &mut func.dfg.insts[load]
        {
            (*arg, *offset) = (sum, total.into());
        }
    }
    for (cast, load) in casts {
        if uses.sole_user(func.dfg.first_result(load)) == Some(cast) && cx.accept(func, load, Rewrite::FoldLoad, gain) {
            let result = func.dfg.first_result(cast);
            let ty = func.dfg.value_type(result);
            func.layout.remove_inst(cast);
            func.dfg.clear_results(cast);
            func.dfg.clear_results(load);
            func.dfg.make_inst_results_reusing(load, ty, [Some(result)].into_iter());
        }
    }
}

/// For a load from `base + index + constant`, the first sum and the whole offset from it.
fn displacement(func: &Function, load: Inst) -> Option<(Value, i32)> {
    let dfg = &func.dfg;
    let InstructionData::Load { opcode: Opcode::Load, arg, offset, .. } = dfg.insts[load] else { return None };
    let (sum, constant) = pattern::displaced(dfg, pattern::operands(dfg, arg, Opcode::Iadd)?)?;
    let total = constant.checked_add(offset.into())?;
    // An `i128` is loaded in halves, the second at a further offset.
    let is_single = dfg.value_type(dfg.first_result(load)) != types::I128;
    (is_single && pattern::opcode(dfg, sum) == Some(Opcode::Iadd)).then_some((sum, total))
}

/// The load that `cast` reinterprets, if loading the cast's type would give the same lanes.
fn cast_load(func: &Function, cast: Inst) -> Option<Inst> {
    let dfg = &func.dfg;
    let InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } = dfg.insts[cast] else { return None };
    let load = pattern::def(dfg, arg).filter(|&load| dfg.insts[load].opcode() == Opcode::Load)?;
    let is_little_vector = |inst: Inst| {
        let ty = dfg.value_type(dfg.first_result(inst));
        let endianness = dfg.insts[inst].memflags_data(dfg).and_then(|flags| flags.explicit_endianness());
        ty.is_vector() && ty.bits() == 128 && ty.lane_bits() <= 64 && endianness != Some(Endianness::Big)
    };
    (is_little_vector(load) && is_little_vector(cast)).then_some(load)
}
