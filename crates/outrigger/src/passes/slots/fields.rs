//! Finds the stack slots that are only loaded and stored, a whole field at a time.

use std::collections::BTreeMap;

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Endianness, Function, Inst, InstructionData, Opcode, StackSlot, Type, Value, types};
use outrigger_ir::flags::are_known;
use outrigger_ir::refusal::MAY_ALIAS;

use super::ESCAPES;
use crate::analysis::pattern;
use crate::model::rules::Refusal;

pub(super) struct Field {
    pub ty: Type,
    /// Its loads and stores, in reverse postorder.
    pub accesses: Vec<Inst>,
}

/// By offset and size.
type Fields = BTreeMap<(i64, u32), Field>;

/// For each slot, the first instruction that takes its address, and its fields.
pub(super) fn survey(func: &Function, domtree: &DominatorTree) -> Vec<(Inst, Result<Vec<Field>, Refusal>)> {
    let (dfg, mut slots) = (&func.dfg, BTreeMap::new());
    let address = |value| match dfg.insts[pattern::def(dfg, value)?] {
        InstructionData::StackAddr { stack_slot, offset, .. } => Some((stack_slot, i64::from(offset))),
        _ => None,
    };
    let (mut is_known, mut is_exposed) = (SecondaryMap::<StackSlot, bool>::new(), false);
    for inst in domtree.cfg_rpo().flat_map(|&block| func.layout.block_insts(block)) {
        for entry in dfg.user_stack_map_entries(inst).into_iter().flatten() {
            is_known[entry.slot] = true;
        }
        // A debugger's tags may name any slot, and a switch of stacks may come back to any place.
        is_exposed |= func.debug_tags.has(inst) || dfg.insts[inst].opcode() == Opcode::StackSwitch;
        pattern::for_each_operand(dfg, inst, |value| {
            let Some((slot, start)) = address(value) else { return };
            let (_, verdict) = slots.entry(slot).or_insert((dfg.value_def(value).unwrap_inst(), Ok(Fields::new())));
            let Ok(fields) = verdict else { return };
            match accessed(func, inst, value) {
                Some((offset, ty)) => {
                    let new = Field { ty, accesses: Vec::new() };
                    let field = fields.entry((start + offset, ty.bytes())).or_insert(new);
                    field.accesses.push(inst);
                    if field.ty.is_vector() != ty.is_vector() {
                        *verdict = Err(MAY_ALIAS);
                    }
                }
                None => *verdict = Err(ESCAPES),
            }
        });
    }
    for (&slot, (_, verdict)) in &mut slots {
        let data = &func.sized_stack_slots[slot];
        let Ok(fields) = verdict else { continue };
        let mut end = 0;
        let are_apart =
            fields.keys().all(|&(offset, bytes)| offset >= std::mem::replace(&mut end, offset + i64::from(bytes)));
        if is_known[slot] || data.key.is_some() || is_exposed {
            *verdict = Err(ESCAPES);
        } else if !are_apart || end > data.size.into() {
            *verdict = Err(MAY_ALIAS);
        }
    }
    slots.into_values().map(|(first, verdict)| (first, verdict.map(|fields| fields.into_values().collect()))).collect()
}

/// The offset and the type, if `inst` only loads or stores through `pointer`.
fn accessed(func: &Function, inst: Inst, pointer: Value) -> Option<(i64, Type)> {
    let (data, flags, offset) = match func.dfg.insts[inst] {
        InstructionData::Load { opcode: Opcode::Load, flags, offset, .. } => {
            (func.dfg.first_result(inst), flags, offset)
        }
        InstructionData::Store { opcode: Opcode::Store, args: [data, _], flags, offset } if data != pointer => {
            (data, flags, offset)
        }
        _ => return None,
    };
    let ty = func.dfg.value_type(data);
    let is_plain = pattern::is_vector(ty)
        || matches!(ty, types::I8 | types::I16 | types::I32 | types::I64 | types::F32 | types::F64);
    let flags = func.dfg.mem_flags[flags];
    (is_plain && are_known(flags) && flags.explicit_endianness() != Some(Endianness::Big))
        .then_some((offset.into(), ty))
}
