//! Gives webs their slots, keeps the stores that each needs, and writes the allocation as regalloc2 would.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use regalloc2::{Allocation, Block, Edit, Function, Inst, OperandKind, Output, ProgPoint, RegClass, SpillSlot, VReg};

use crate::api::{Allocated, Analyses, Declined, REMATERIALIZED_STRIDE};
use crate::moves::{Move, Place, When, sequence};
use crate::program::{NONE, Origin, Program, Value};
use crate::registers::{bit, narrow, physical};
use crate::scan::{Decisions, Spilling};
use crate::webs::{Web, Webs};

/// Each web's slot, and the frame's words. Webs whose spans are apart share one.
fn assign_slots(program: &Program, webs: &Webs, decisions: &Decisions, float_words: u32) -> (Vec<u32>, u32) {
    let needs_slot = |&web: &Web| decisions.spilling[web as usize].has_slot && !program.is_constant(web);
    let mut spilled: Vec<Web> = (0..program.values.len() as Web).filter(needs_slot).collect();
    spilled.sort_unstable_by_key(|&web| (webs.spans[web as usize].0, web));
    let (mut slots, mut words) = (vec![NONE; program.values.len()], 0u32);
    // For each class, its slots by when they fall free.
    let mut used: [BinaryHeap<Reverse<(u32, u32)>>; 2] = Default::default();
    for web in spilled {
        let ((from, to), is_float) = (webs.spans[web as usize], program.facts(web).is_float);
        let (used, size) = (&mut used[usize::from(is_float)], if is_float { float_words } else { 1 });
        let slot = match used.peek() {
            Some(&Reverse((free_from, slot))) if free_from <= from => {
                used.pop();
                slot
            }
            _ => {
                words = words.next_multiple_of(size) + size;
                words - size
            }
        };
        used.push(Reverse((to, slot)));
        slots[web as usize] = slot;
    }
    (slots, words)
}

/// The scan's moves and the edges', with the stores of each web where they cost least.
fn moves_in_order(
    code: &impl Function,
    analyses: Analyses,
    decisions: &Decisions,
    edges: &[Move],
) -> Vec<(ProgPoint, Place, Place)> {
    let Analyses { registers, program, ranges, webs, .. } = analyses;
    let is_made = |one: &&Move| match (one.to, one.when) {
        (Place::Slot(web), when) => {
            let spilling = &decisions.spilling[web as usize];
            spilling.has_slot
                && (when == When::Always || (when == When::StoredAtDefinition) == spilling.is_at_definition())
        }
        _ => true,
    };
    let mut moves: Vec<(ProgPoint, Place, Place)> = Vec::with_capacity(decisions.moves.len() + edges.len());
    let (mut within, mut on_edges) =
        (decisions.moves.iter().filter(is_made).peekable(), edges.iter().filter(is_made).peekable());
    let stores_at_definitions = decisions.spilling.iter().any(Spilling::is_at_definition);
    let mut parallel: [Vec<(Place, Place)>; 2] = Default::default();
    for (index, facts) in program.blocks.iter().enumerate() {
        for inst in facts.insts.clone() {
            let before = ProgPoint::before(Inst::new(inst as usize));
            while let Some(one) = within.next_if(|one| one.inst == inst) {
                moves.push((before, one.from, one.to));
            }
            if !stores_at_definitions {
                continue;
            }
            let start = program.operand_starts[inst as usize] as usize;
            for (operand, at) in code.inst_operands(before.inst()).iter().zip(start..) {
                if let (OperandKind::Def, value, place @ Place::Register(_)) =
                    (operand.kind(), program.operands[at], decisions.places[at])
                    && decisions.spilling[webs.of(value) as usize].is_at_definition()
                    && program.facts(value).origin == Origin::Result
                    && ranges.next_uses[at] != NONE
                {
                    moves.push((ProgPoint::after(before.inst()), place, Place::Slot(webs.of(value))));
                }
            }
        }
        while let Some(one) = on_edges.next_if(|one| one.inst < facts.insts.end) {
            parallel[usize::from(one.is_float)].push((one.from, one.to));
        }
        for (class, parallel) in parallel.iter_mut().enumerate().filter(|(_, parallel)| !parallel.is_empty()) {
            let (join, point) =
                (code.block_succs(Block::new(index))[0], ProgPoint::before(Inst::new(facts.insts.end as usize - 1)));
            let kept = decisions.at_entry(join).iter().fold(0, |mask, held| mask | bit(held.register));
            let usable = narrow(registers.class(class == 1), [decisions.paid | !registers.callee_saved]);
            sequence(parallel, kept, usable, |from, to| moves.push((point, from, to)));
            parallel.clear();
        }
    }
    moves
}

pub(crate) fn write(
    code: &impl Function,
    analyses: Analyses,
    decisions: &Decisions,
    edges: &[Move],
) -> Result<Allocated, Declined> {
    let Analyses { program, liveness, webs, .. } = analyses;
    let [int_words, float_words] = [RegClass::Int, RegClass::Float].map(|class| code.spillslot_size(class) as u32);
    if int_words != 1 || float_words as usize > REMATERIALIZED_STRIDE {
        return Err(Declined::Unsupported("registers of other sizes"));
    }
    let moves = moves_in_order(code, analyses, decisions, edges);
    let (mut slots, mut words) = assign_slots(program, webs, decisions, float_words);
    let edge_slots = words.next_multiple_of(float_words);
    if moves.iter().any(|one| matches!(one.2, Place::Spare | Place::Borrowed)) {
        words = edge_slots + 2 * float_words;
    }
    let mut rematerialized = Vec::new();
    for (web, facts) in program.values.iter().enumerate() {
        if let (Origin::Constant(inst), true) = (facts.origin, decisions.spilling[web].has_slot) {
            slots[web] = words + (REMATERIALIZED_STRIDE * rematerialized.len()) as u32;
            rematerialized.push(inst);
        }
    }
    if words as usize + REMATERIALIZED_STRIDE * rematerialized.len() > SpillSlot::MAX / 2 {
        return Err(Declined::TooLive);
    }
    let stack = |slot: u32| Allocation::stack(SpillSlot::new(slot as usize));
    let allocation = |place: Place| match place {
        Place::Register(register) => Allocation::reg(physical(register)),
        Place::Slot(web) => stack(slots[web as usize]),
        Place::Spare => stack(edge_slots),
        Place::Borrowed => stack(edge_slots + float_words),
        Place::Fixed => Allocation::none(),
    };
    let mut allocs: Vec<Allocation> = decisions.places.iter().map(|&place| allocation(place)).collect();
    for (position, allocation) in allocs.iter_mut().enumerate().filter(|(_, allocation)| allocation.is_none()) {
        let inst = program.operand_starts.partition_point(|&start| start as usize <= position) - 1;
        let operand = code.inst_operands(Inst::new(inst))[position - program.operand_starts[inst] as usize];
        *allocation = operand.as_fixed_nonallocatable().map_or(*allocation, Allocation::reg);
    }
    let output = Output {
        num_spillslots: words as usize,
        edits: moves
            .into_iter()
            .map(|(point, from, to)| (point, Edit::Move { from: allocation(from), to: allocation(to) }))
            .collect(),
        allocs,
        inst_alloc_offsets: program.operand_starts[..code.num_insts()].to_vec(),
        ..Output::default()
    };

    let (mut claims, mut claim_starts) =
        (Vec::with_capacity(8 * program.blocks.len()), Vec::with_capacity(program.blocks.len() + 1));
    let name = |value: Value| {
        VReg::new(value as usize, if program.facts(value).is_float { RegClass::Float } else { RegClass::Int })
    };
    let mut unstored_in = vec![NONE; program.values.len()];
    for block in (0..program.blocks.len()).map(Block::new) {
        claim_starts.push(claims.len() as u32);
        for held in decisions.at_entry(block) {
            claims.push((name(held.value), allocation(Place::Register(held.register))));
            unstored_in[held.value as usize] = if held.is_stored { NONE } else { block.index() as u32 };
        }
        for value in liveness.live_in(block).iter().map(|live| live.value) {
            let slot = slots[webs.of(value) as usize];
            if slot < words
                && (unstored_in[value as usize] != block.index() as u32
                    || decisions.spilling[webs.of(value) as usize].is_at_definition())
            {
                claims.push((name(value), stack(slot)));
            }
        }
    }
    claim_starts.push(claims.len() as u32);
    Ok(Allocated { output, rematerialized, claims, claim_starts, label_ranges: Vec::new() })
}
