//! Values that are put together from narrow loads, or from their own bytes reversed.

use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, Opcode, types};

use super::data::{self, Found, Source};
use super::{BYTE_SWAP, MERGE_LANE_LOADS, MERGE_LOADS};
use crate::analysis::bytes::{self, Byte};
use crate::analysis::index::Kinds;
use crate::analysis::sequence::Sequence;
use crate::analysis::trace::Cone;
use crate::edit::{self, Editor, Known};
use crate::model::rules::Refusal;

struct Plan {
    found: Found,
    /// The zero bytes below the data.
    shift: usize,
}

/// The instructions that can put a value together.
pub(super) const JOINS: Kinds =
    Kinds::any(&[Opcode::Bor, Opcode::Bxor, Opcode::Iadd, Opcode::Rotl, Opcode::Rotr, Opcode::Insertlane]);

/// Those that only move bytes. Users go first, so that the widest value is tried before its parts.
pub(super) fn roots(func: &Function, known: &Known, block: Block) -> Vec<Inst> {
    let is_traced = |&inst: &Inst| JOINS.has(&func.dfg, inst) && known.facts.depth(func.dfg.first_result(inst)) > 0;
    func.layout.block_insts(block).rev().filter(is_traced).collect()
}

pub(super) fn combine(cx: &mut Editor, known: &mut Known, sequence: &mut Sequence, roots: Vec<Inst>) {
    for root in roots {
        if known.uses.is_dead(&cx.func().dfg, root) {
            continue;
        }
        match plan(cx.func(), cx, known, sequence, root) {
            Ok(plan) => {
                let rewrite = match plan.found.data.source {
                    Source::Loads(_) if plan.found.data.bytes == 16 => MERGE_LANE_LOADS,
                    Source::Loads(_) => MERGE_LOADS,
                    _ => BYTE_SWAP,
                };
                let gain = (plan.found.gain - f64::from(plan.shift > 0)) * cx.target.cpu.issue_slot();
                cx.rewrite(root, rewrite, gain, |func| apply(func, known, sequence, root, plan));
            }
            Err(Some(refusal)) => cx.refuse(root, refusal),
            Err(None) => {}
        }
    }
}

fn plan(func: &Function, cx: &Editor, known: &Known, sequence: &Sequence, root: Inst) -> Result<Plan, Option<Refusal>> {
    let (tracer, value) = (known.tracer(func), func.dfg.first_result(root));
    let ty = func.dfg.value_type(value);
    let cone = Cone::of(tracer, value, bytes::all_of(ty)).ok_or(None)?;
    let is_data = |byte: &Byte| *byte != Byte::ZERO && *byte != Byte::Any;
    let (start, last) = cone.bytes.iter().position(is_data).zip(cone.bytes.iter().rposition(is_data)).ok_or(None)?;
    let size = last + 1 - start;
    let is_whole = if ty.is_vector() { size == 16 } else { ty.is_int() && matches!(size, 2 | 4 | 8) };
    if !is_whole {
        return Err(None);
    }
    let found = data::find(func, tracer, cx.target, sequence, cone, start..last + 1)?;
    // The e-graph's own rotates and masks are as good as anything that we would write.
    let is_new = matches!(found.data.source, Source::Loads(_)) || (found.data.reversed && size > 2);
    if is_new { Ok(Plan { found, shift: start }) } else { Err(None) }
}

fn apply(func: &mut Function, known: &mut Known, sequence: &mut Sequence, root: Inst, Plan { found, shift }: Plan) {
    let (first_new, ty) = (func.dfg.num_insts(), func.dfg.value_type(func.dfg.first_result(root)));
    let extend_to = if ty == types::I128 { types::I64 } else { ty };
    let data = found.data.emit(func, sequence, root, extend_to);
    let mut at = edit::cursor(func, root, root);
    let mut value = edit::convert(&mut at, ty, data);
    if shift > 0 {
        let amount = edit::constant(&mut at, types::I32, 8 * shift as u64);
        value = at.ins().ishl(value, amount);
    }
    known.replace(func, root, value, first_new);
    found.data.retire(func, &mut known.uses, sequence, first_new);
}
