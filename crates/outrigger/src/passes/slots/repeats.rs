//! Removes the read-only loads and the checks that repeat earlier ones, which shows only once their slots are promoted.
//!
//! ```text
//! v1 = load readonly base + v0           v1 = load readonly base + v0
//! trapnz v1 >> 30                        trapnz v1 >> 30
//! v2 = load readonly base + v0           v2 = v1
//! trapnz v2 >> 30
//! ```
//!
//! Wasmtime keeps a GC reference in a slot, and loads it for each use. So to Cranelift's optimiser no two uses are alike.
//!
//! Safe because: the earlier one dominates, has equal operands, and has not trapped.
//! Pays when: always. Cheap arithmetic is only numbered, since sharing it would lengthen live ranges.

use std::collections::HashMap;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value};
use cranelift_codegen::packed_option::PackedOption;

use super::REPEATED_AFTER_PROMOTION;
use crate::analysis::effects::Effect;
use crate::edit::{self, Editor};

pub(super) fn run(cx: &mut Editor) {
    if !cx.has_promoted_slots {
        return;
    }
    for (inst, earlier) in find(cx) {
        let gain = cx.target.cpu.issue_slot();
        cx.rewrite(inst, REPEATED_AFTER_PROMOTION, gain, |func| match func.dfg.inst_results(earlier) {
            &[value] => edit::alias(func, inst, value),
            _ => func.layout.remove_inst(inst),
        });
    }
}

/// Each repeat, with the instruction that it repeats.
fn find(cx: &Editor) -> Vec<(Inst, Inst)> {
    let (func, domtree, mut repeats) = (cx.func(), &cx.flow.domtree, Vec::new());
    // By value, an equal one that stands for it. By the instruction with such operands, the latest that is no repeat.
    let mut numbers = SecondaryMap::<Value, PackedOption<Value>>::new();
    let mut latest = HashMap::<(InstructionData, Type), Inst>::new();
    for inst in domtree.cfg_rpo().flat_map(|&block| func.layout.block_insts(block)) {
        let mut data = func.dfg.insts[inst];
        let is_arithmetic = match (data, Effect::of(func, inst)) {
            (InstructionData::Load { opcode: Opcode::Load, .. }, Effect::Load(load)) if load.flags.readonly() => {
                load.flags.can_move()
            }
            (InstructionData::CondTrap { .. } | InstructionData::IntAddTrap { .. }, _) => false,
            (InstructionData::Unary { .. } | InstructionData::UnaryImm { .. }, Effect::Pure) => true,
            (InstructionData::Binary { .. } | InstructionData::IntCompare { .. }, Effect::Pure) => true,
            _ => continue,
        };
        let results = func.dfg.inst_results(inst);
        if results.len() > 1 {
            continue;
        }
        // None of these formats has its operands in a list.
        for operand in data.arguments_mut(&mut Default::default()) {
            *operand = numbers[*operand].expand().unwrap_or(*operand);
        }
        let earlier = latest.entry((data, func.dfg.ctrl_typevar(inst))).or_insert(inst);
        if *earlier == inst {
            continue;
        } else if !is_arithmetic && !domtree.dominates(*earlier, inst, &func.layout) {
            *earlier = inst;
            continue;
        }
        if let &[result] = results {
            numbers[result] = func.dfg.first_result(*earlier).into();
        }
        if !is_arithmetic {
            repeats.push((inst, *earlier));
        }
    }
    repeats
}
