//! Gives accesses whose offsets do not fit aarch64's immediates one nearby address to share.
//!
//! ```text
//!                          v3 = isub p, -40001
//! v1 = load.i32 p+40001    v1 = load.i32 v3
//! v2 = load.i32 p+40009    v2 = load.i32 v3+8
//! ```
//!
//! The anchor is a subtraction because lowering would fold an addition back into each access.

use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, Value, types};

use super::SHARE_ANCHOR;
use crate::analysis::address::peel;
use crate::analysis::effects::Effect;
use crate::analysis::pattern;
use crate::analysis::sequence::Sequence;
use crate::edit::{self, Editor};
use crate::model::memory::{self as cost, Encoding, Pointer};

/// An access that needs instructions of its own for its offset.
struct Misfit {
    pointer: Value,
    offset: i64,
    position: usize,
    inst: Inst,
    encoding: Encoding,
    cost: f64,
}

pub(super) fn anchor(cx: &mut Editor, sequence: &Sequence) {
    for window in sequence.windows() {
        let mut misfits: Vec<Misfit> =
            window.filter_map(|position| misfit(cx.func(), cx, sequence, position)).collect();
        misfits.sort_by_key(|misfit| (misfit.pointer, misfit.offset));
        while let Some(&Misfit { pointer, offset, .. }) = misfits.first() {
            let fits = |other: &Misfit| {
                other.pointer == pointer
                    && cost::offset(cx.target, Pointer::Register, other.encoding, other.offset - offset) == 0.0
            };
            let sharing: Vec<Misfit> = misfits.extract_if(.., |other| fits(other)).collect();
            // A sum that each access would have folded must now be computed.
            let making = cost::addition(cx.target, offset) + f64::from(kind(cx.func(), pointer) == Pointer::Sum);
            let saved = sharing.iter().map(|misfit| misfit.cost).sum::<f64>() - making;
            let first =
                sharing.iter().min_by_key(|misfit| misfit.position).expect("an access fits its own anchor").inst;
            if sharing.len() > 1 {
                cx.rewrite(first, SHARE_ANCHOR, saved * cx.target.cpu.issue_slot(), |func| {
                    apply(func, first, &sharing)
                });
            }
        }
    }
}

fn kind(func: &Function, pointer: Value) -> Pointer {
    if pattern::opcode(&func.dfg, pointer) == Some(Opcode::Iadd) { Pointer::Sum } else { Pointer::Register }
}

fn misfit(func: &Function, cx: &Editor, sequence: &Sequence, position: usize) -> Option<Misfit> {
    let (inst, dfg) = (sequence.entries[position].inst, &func.dfg);
    let (Effect::Load(access) | Effect::Store(access)) = sequence.entries[position].effect else { return None };
    let value = dfg.inst_results(inst).first().unwrap_or(&dfg.inst_args(inst)[0]);
    let encoding = if dfg.value_type(*value) == types::I128 && access.bytes == 16 {
        Encoding::Pair
    } else {
        Encoding::Single { bytes: access.bytes }
    };
    let (pointer, offset) = peel(func, inst);
    let cost = cost::offset(cx.target, kind(func, pointer), encoding, offset);
    // A stack slot's offset is not known until the frame is laid out.
    let is_slot = pattern::opcode(dfg, pointer) == Some(Opcode::StackAddr);
    (cost > 0.0 && !is_slot).then_some(Misfit { pointer, offset, position, inst, encoding, cost })
}

/// The anchor is the address of the first of `sharing`.
fn apply(func: &mut Function, first: Inst, sharing: &[Misfit]) {
    let mut at = edit::cursor(func, first, first);
    let negated = edit::constant(&mut at, types::I64, -sharing[0].offset as u64);
    let anchor = at.ins().isub(sharing[0].pointer, negated);
    for misfit in sharing {
        if let InstructionData::Load { arg, offset, .. } | InstructionData::Store { args: [_, arg], offset, .. } =
            &mut func.dfg.insts[misfit.inst]
        {
            (*arg, *offset) = (anchor, ((misfit.offset - sharing[0].offset) as i32).into());
        }
    }
}
