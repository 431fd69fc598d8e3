//! Loads a vector in the type that it is used in, so that x64 can make it a memory operand.
//!
//! ```text
//! v1 = load.i8x16 p              v2 = load.i32x4 p
//! v2 = bitcast.i32x4 little v1
//! ```
//!
//! Lowering sees no load through a cast, and wasm casts every vector that it loads.

use cranelift_codegen::ir::{Block, Endianness, Function, Inst, InstructionData, Opcode};

use crate::analysis::pattern;
use crate::analysis::uses::Uses;
use crate::pipeline::Cx;
use crate::report::Rewrite;

/// Gives each vector load whose only user is a cast that cast's type.
pub(super) fn retype(func: &mut Function, cx: &mut Cx, blocks: &[Block]) {
    if !cx.target.avx {
        return;
    }
    let insts = blocks.iter().flat_map(|&block| func.layout.block_insts(block));
    let casts: Vec<(Inst, Inst)> = insts.filter_map(|cast| Some((cast, cast_load(func, cast)?))).collect();
    if casts.is_empty() {
        return;
    }
    let uses = Uses::compute(func);
    for (cast, load) in casts {
        let is_only_user = uses.sole_user(func.dfg.first_result(load)) == Some(cast);
        if is_only_user && cx.accept(func, load, Rewrite::FoldLoad, cx.target.cpu.issue_slot()) {
            let result = func.dfg.first_result(cast);
            let ty = func.dfg.value_type(result);
            func.layout.remove_inst(cast);
            func.dfg.clear_results(cast);
            func.dfg.clear_results(load);
            func.dfg.make_inst_results_reusing(load, ty, [Some(result)].into_iter());
        }
    }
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
