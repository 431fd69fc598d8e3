//! Spells a load that only becomes a vector as the backend tier wants it.
//!
//! ```text
//! v1 = load.i64 v0                    v3 = load.f64 v0
//! v2 = scalar_to_vector.i64x2 v1      v4 = scalar_to_vector.f64x2 v3     ; no instruction
//!                                     v2 = bitcast.i64x2 v4
//! ```
//!
//! Safe because: a float load moves the same bytes, in the same place, and changes no bit of them.
//! Pays when: the load has no other user.

use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, types};

use crate::analysis::index::Kinds;
use crate::analysis::pattern;
use crate::edit::{self, Editor, Pass, Scope};
use crate::model::rules::rewrites;

rewrites! {
    LOAD_VECTOR: Values = "load-vector", "loaded a vector's first lane straight into a vector register";
}

const FROM_SCALARS: Kinds = Kinds::vectors(&[Opcode::ScalarToVector]);

pub(crate) const PASS: Pass = Pass {
    name: "load-vectors",
    word: "backend",
    scope: Scope::HotBlocks,
    needs: FROM_SCALARS,
    run,
    rewrites: REWRITES,
};

fn run(cx: &mut Editor) {
    let uses = cx.uses();
    for inst in cx.target.backend.map_or(Vec::new(), |_| cx.candidates(&FROM_SCALARS)) {
        let func = cx.func();
        if let Some(load) = loaded_integer(func, inst).filter(|&load| uses.count(func.dfg.first_result(load)) == 1) {
            cx.rewrite(load, LOAD_VECTOR, cx.target.cpu.issue_slot(), |func| apply(func, inst, load));
        }
    }
}

fn apply(func: &mut Function, inst: Inst, load: Inst) {
    let (integer, ty) = (func.dfg.first_result(load), func.dfg.value_type(func.dfg.first_result(inst)));
    let floats = if ty == types::I32X4 { types::F32X4 } else { types::F64X2 };
    let float = func.dfg.replace_result(integer, floats.lane_type());
    let mut at = edit::cursor(func, inst, inst);
    let vector = at.ins().scalar_to_vector(floats, float);
    let value = edit::convert(&mut at, ty, vector);
    edit::alias(func, inst, value);
}

/// The 32- or 64-bit load that `inst` makes a vector of.
fn loaded_integer(func: &Function, inst: Inst) -> Option<Inst> {
    let InstructionData::Unary { opcode: Opcode::ScalarToVector, arg } = func.dfg.insts[inst] else { return None };
    let is_wanted = matches!(func.dfg.value_type(func.dfg.first_result(inst)), types::I32X4 | types::I64X2);
    pattern::def(&func.dfg, arg).filter(|&load| is_wanted && func.dfg.insts[load].opcode() == Opcode::Load)
}
