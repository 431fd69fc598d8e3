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

use cranelift_codegen::ir::{Endianness, Function, Inst, InstructionData, Opcode, Value, types};

use crate::analysis::index::Kinds;
use crate::analysis::lowering::is_read_modify_write;
use crate::analysis::pattern;
use crate::edit::{Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    FOLD_LOAD: Values = "fold-load", "let a load fold into the instruction that uses it";
}

const LOADS_AND_CASTS: Kinds = Kinds::any(&[Opcode::Load]).or(Kinds::vectors(&[Opcode::Bitcast]));

pub(crate) const PASS: Pass = Pass {
    name: "fold-loads",
    word: "order",
    scope: Scope::HotBlocks,
    needs: Kinds::any(&[Opcode::Load]),
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    if !cx.target.machine.has_memory_operands {
        return;
    }
    let (func, uses, gain) = (cx.func(), cx.uses(), cx.target.cpu.issue_slot());
    let (mut casts, mut displaced) = (Vec::new(), Vec::new());
    for inst in cx.candidates(&LOADS_AND_CASTS) {
        let is_own = |&load: &Inst| cx.target.avx && uses.sole_user(func.dfg.first_result(load)) == Some(inst);
        casts.extend(cast_load(func, inst).filter(is_own).map(|load| (inst, load)));
        // A sum that other accesses share is worth its instruction, since an indexed operand costs some cores more. And
        // a read-modify-write is one instruction only while its load and its store spell the address alike.
        let takes_operand =
            |user: Inst| !func.dfg.insts[user].opcode().can_store() && !is_read_modify_write(&func.dfg, &uses, user);
        let pays = |&(sum, _): &(Value, i32)| {
            uses.count(sum) == 1 && uses.sole_user(func.dfg.first_result(inst)).is_some_and(takes_operand)
        };
        displaced.extend(displacement(func, inst).filter(pays).map(|place| (inst, place)));
    }
    for (load, (sum, total)) in displaced {
        cx.rewrite(load, FOLD_LOAD, gain, |func| {
            if let InstructionData::Load { arg, offset, .. } = &mut func.dfg.insts[load] {
                (*arg, *offset) = (sum, total.into());
            }
        });
    }
    for (cast, load) in casts {
        cx.rewrite(load, FOLD_LOAD, gain, |func| {
            let result = func.dfg.first_result(cast);
            let ty = func.dfg.value_type(result);
            func.layout.remove_inst(cast);
            func.dfg.clear_results(cast);
            func.dfg.clear_results(load);
            func.dfg.make_inst_results_reusing(load, ty, [Some(result)].into_iter());
        });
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
