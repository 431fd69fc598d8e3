//! Two neighbouring 64-bit loads as one `ldp`, which Cranelift emits for a load of an `i128`.

use cranelift_codegen::ir::{Function, InstBuilder, Opcode, types};
use smallvec::smallvec;

use super::PAIR_LOADS;
use crate::analysis::sequence::Sequence;
use crate::edit::load_group::LoadGroup;
use crate::edit::{self, Editor};
use crate::model::memory::{self as cost, Encoding, Pointer};

/// Caps how many effects a load moves up, and so how much longer it holds a register.
const REACH: usize = 6;

pub(super) fn pair(cx: &mut Editor, sequence: &mut Sequence) {
    for first in 0..sequence.entries.len() {
        let func = cx.func();
        let word = |position: usize| {
            let inst = sequence.entries[position].inst;
            let load = sequence.load(position).filter(|_| func.dfg.insts[inst].opcode() == Opcode::Load)?;
            (func.dfg.value_type(func.dfg.first_result(inst)) == types::I64).then_some(load.address)
        };
        let Some(address) = word(first) else { continue };
        let neighbour = |position| {
            word(position).filter(|other| other.base == address.base && other.offset.abs_diff(address.offset) == 8)
        };
        let mut later = (first + 1..sequence.entries.len()).take(REACH);
        let Some((second, other)) = later.find_map(|position| Some((position, neighbour(position)?))) else { continue };
        let start = address.offset.min(other.offset);
        let inst = sequence.entries[first].inst;
        match LoadGroup::plan(func, sequence, smallvec![first, second], start..start + 16) {
            Some(Ok(group)) => {
                let cost = |encoding, offset: i32| cost::offset(cx.target, Pointer::Register, encoding, offset.into());
                let (offset, single) = (group.place.offset, Encoding::Single { bytes: 8 });
                let saved = 1.0 + cost(single, offset) + cost(single, offset + 8) - cost(Encoding::Pair, offset);
                let members = if start == address.offset { [first, second] } else { [second, first] };
                cx.rewrite(inst, PAIR_LOADS, saved * cx.target.cpu.issue_slot(), |func| {
                    apply(func, sequence, &group, members)
                });
            }
            Some(Err(refusal)) => cx.refuse(inst, refusal),
            None => {}
        }
    }
}

fn apply(func: &mut Function, sequence: &mut Sequence, group: &LoadGroup, [low, high]: [usize; 2]) {
    let (first, place) = (sequence.entries[group.members[0]].inst, group.place);
    let mut at = edit::cursor(func, first, first);
    let both = at.ins().load(types::I128, place.flags, place.pointer, place.offset);
    let (low_half, high_half) = at.ins().isplit(both);
    for (member, half) in [(low, low_half), (high, high_half)] {
        edit::alias(func, sequence.entries[member].inst, half);
        sequence.clear(member);
    }
    sequence.set(func, group.members[0], func.dfg.value_def(both).unwrap_inst());
}
